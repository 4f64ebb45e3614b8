//! Q5_K: Q4_K with a fifth bit.

pub(crate) mod codec;

use super::q4_k;
use crate::matmul::dot::shape::{Bits, Shape, field};

super::dot_format!("q5_k", 13, search);

const SHAPE: Shape = Shape {
    quants: field!(
        Unsigned,
        16,
        |run| q4_k::nibbles(48, run),
        Bits::at(16 + run % 2 * 16, run / 2, 1)
    ),
    ..q4_k::SHAPE
};
