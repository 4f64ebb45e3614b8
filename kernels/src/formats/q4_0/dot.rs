//! `q4_0.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Field, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("q4_0.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 32,
        units: Units::F16(0),
        codes: field!(Centred, 2, |run| Bits::at(2, 4 * run, 4)),
        scales: Field::NONE,
        mins: Field::NONE,
    };
}
