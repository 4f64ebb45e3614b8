//! Q6_K, which most files use for their head.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Field, Shape, field};

super::dot_format!("q6_k", 14, search);

const SHAPE: Shape = Shape {
    block_len: 256,
    scale: BlockScale::f16(208),
    quants: field!(
        Centred,
        16,
        |run| Bits::at(run / 8 * 64 + run % 4 * 16, run / 4 % 2 * 4, 4),
        Bits::at(128 + run / 8 * 32 + run % 2 * 16, run / 2 % 4 * 2, 2)
    ),
    sub_scales: field!(Signed, 16, |sub| Bits::at(192 + sub, 0, 8)),
    sub_mins: Field::NONE,
};
