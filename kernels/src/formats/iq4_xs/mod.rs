//! IQ4_XS: IQ4_NL's levels under six-bit scales.

pub(crate) mod codec;

use super::iq4_nl::TABLE;
use crate::matmul::dot::shape::{Bits, BlockScale, Field, Shape, field};

super::dot_format!("iq4_xs", 23, search);

const SHAPE: Shape = Shape {
    block_len: 256,
    scale: BlockScale::f16(0),
    quants: field!(Table(&TABLE), 16, |run| Bits::at(8 + run / 2 * 16, run % 2 * 4, 4)),
    sub_scales: field!(
        Centred,
        8,
        |sub| Bits::at(4 + sub / 2, sub % 2 * 4, 4),
        Bits::at(2 + sub / 4, sub % 4 * 2, 2)
    ),
    sub_mins: Field::NONE,
};
