//! Q4_1: four bits, with an offset for each block.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};

super::dot_format!("q4_1", 3, nearest);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale::f16_and_min(0),
    field!(Unsigned, 2, |run| Bits::at(4, 4 * run, 4)),
);
