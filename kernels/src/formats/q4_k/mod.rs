//! Q4_K, the usual choice on old devices.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};

super::dot_format!("q4_k", 12, search);

pub(super) const SHAPE: Shape = Shape {
    block_len: 256,
    scale: BlockScale::f16_and_min(0),
    quants: field!(Unsigned, 16, |run| nibbles(16, run)),
    sub_scales: field!(Unsigned, 8, |sub| six_bits(4, sub).0, six_bits(4, sub).1),
    sub_mins: field!(Unsigned, 8, |sub| six_bits(8, sub).0, six_bits(8, sub).1),
};

/// A run's nibbles, among those that start at byte `first`.
pub(super) const fn nibbles(first: usize, run: usize) -> Bits {
    Bits::at(first + run / 4 * 32 + run % 2 * 16, run / 2 % 2 * 4, 4)
}

/// The low and high bits of a scale, if `first` is 4, or of a min, if it is 8.
const fn six_bits(first: usize, sub: usize) -> (Bits, Bits) {
    match sub {
        ..4 => (Bits::at(first + sub, 0, 6), Bits::NONE),
        _ => (Bits::at(8 + sub, first - 4, 4), Bits::at(first + sub - 4, 6, 2)),
    }
}
