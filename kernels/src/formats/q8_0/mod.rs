//! Q8_0, the 8-bit format.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};

super::dot_format!("q8_0", 8, bytes);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale::f16(0),
    field!(Signed, 2, |run| Bits::at(2 + 16 * run, 0, 8)),
);
