//! `q5_1.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Field, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("q5_1.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 32,
        units: Units::F16AndMin(0),
        codes: field!(Unsigned, 2, |run| Bits::at(8, 4 * run, 4), Bits::string(4 + 2 * run)),
        scales: Field::NONE,
        mins: Field::NONE,
    };
}
