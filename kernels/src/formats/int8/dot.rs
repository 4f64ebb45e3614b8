//! `int8.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Field, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("int8.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 32,
        units: Units::F32(0),
        codes: field!(Signed, 2, |run| Bits::at(4 + 16 * run, 0, 8)),
        scales: Field::NONE,
        mins: Field::NONE,
    };
}
