//! `q6_k.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Field, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("q6_k.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 256,
        units: Units::F16(208),
        codes: field!(
            Centred,
            16,
            |run| Bits::at(run / 8 * 64 + run % 4 * 16, run / 4 % 2 * 4, 4),
            Bits::at(128 + run / 8 * 32 + run % 2 * 16, run / 2 % 4 * 2, 2)
        ),
        scales: field!(Signed, 16, |sub| Bits::at(192 + sub, 0, 8)),
        mins: Field::NONE,
    };
}
