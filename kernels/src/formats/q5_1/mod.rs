//! Q5_1: five bits, with an offset for each block.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};

super::dot_format!("q5_1", 7, nearest);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale::f16_and_min(0),
    field!(Unsigned, 2, |run| Bits::at(8, 4 * run, 4), Bits::string(4 + 2 * run)),
);
