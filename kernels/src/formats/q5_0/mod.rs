//! Q5_0, which K-quantized files fall back on where a row is no multiple of 256.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};

super::dot_format!("q5_0", 6, nearest);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale::f16(0),
    field!(Centred, 2, |run| Bits::at(6, 4 * run, 4), Bits::string(2 + 2 * run)),
);
