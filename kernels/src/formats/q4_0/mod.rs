//! Q4_0, the plainest 4-bit format.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};

super::dot_format!("q4_0", 2, nearest);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale::f16(0),
    field!(Centred, 2, |run| Bits::at(2, 4 * run, 4)),
);
