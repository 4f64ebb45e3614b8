//! `iq4_xs.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Field, Shape, Units, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("iq4_xs.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        block_len: 256,
        units: Units::F16(0),
        codes: field!(Table, 16, |run| Bits::at(8 + run / 2 * 16, run % 2 * 4, 4)),
        scales: field!(
            Centred,
            8,
            |sub| Bits::at(4 + sub / 2, sub % 2 * 4, 4),
            Bits::at(2 + sub / 4, sub % 4 * 2, 2)
        ),
        mins: Field::NONE,
    };
}
