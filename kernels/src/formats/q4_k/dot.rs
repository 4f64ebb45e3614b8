//! `q4_k.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("q4_k.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 256,
        units: Units::F16AndMin(0),
        codes: field!(Unsigned, 16, |run| nibbles(16, run)),
        scales: field!(Unsigned, 8, |sub| side(4, sub).0, side(4, sub).1),
        mins: field!(Unsigned, 8, |sub| side(8, sub).0, side(8, sub).1),
    };
}

/// A run's nibbles, among those that start at byte `first`.
pub(crate) const fn nibbles(first: usize, run: usize) -> Bits {
    Bits::at(first + run / 4 * 32 + run % 2 * 16, run / 2 % 2 * 4, 4)
}

/// The low and high bits of a scale, if `first` is 4, or of a min, if it is 8.
const fn side(first: usize, sub: usize) -> (Bits, Bits) {
    match sub {
        ..4 => (Bits::at(first + sub, 0, 6), Bits::NONE),
        _ => (Bits::at(8 + sub, first - 4, 4), Bits::at(first + sub - 4, 6, 2)),
    }
}
