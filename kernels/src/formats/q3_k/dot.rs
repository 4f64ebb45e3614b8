//! `q3_k.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Field, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("q3_k.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 256,
        units: Units::F16(108),
        codes: field!(
            Centred,
            16,
            |run| Bits::at(32 + run / 8 * 32 + run % 2 * 16, run / 2 % 4 * 2, 2),
            Bits::at(run % 2 * 16, run / 2, 1)
        ),
        scales: field!(
            Centred,
            16,
            |sub| Bits::at(96 + sub % 8, sub / 8 * 4, 4),
            Bits::at(104 + sub % 4, sub / 4 * 2, 2)
        ),
        mins: Field::NONE,
    };
}
