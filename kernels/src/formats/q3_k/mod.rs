//! Q3_K, of which a default Q2_K file holds much.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Field, Shape, field};

super::dot_format!("q3_k", 11, search);

const SHAPE: Shape = Shape {
    block_len: 256,
    scale: BlockScale::f16(108),
    quants: field!(
        Centred,
        16,
        |run| Bits::at(32 + run / 8 * 32 + run % 2 * 16, run / 2 % 4 * 2, 2),
        Bits::at(run % 2 * 16, run / 2, 1)
    ),
    sub_scales: field!(
        Centred,
        16,
        |sub| Bits::at(96 + sub % 8, sub / 8 * 4, 4),
        Bits::at(104 + sub % 4, sub / 4 * 2, 2)
    ),
    sub_mins: Field::NONE,
};
