//! `q5_k.dot`: where the dot family finds the numbers of a block.

use super::codec::Codec;
use crate::formats::q4_k::{self, dot::nibbles};
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::shape::{Bits, Shape, field};
use crate::matmul::dot::{self, Scheme};

pub(crate) static KERNEL: KernelSpec = dot::kernel::<Codec>("q5_k.dot", &super::FORMAT);

impl Scheme for Codec {
    const SHAPE: Shape = Shape {
        codes: field!(
            Unsigned,
            16,
            |run| nibbles(48, run),
            Bits::at(16 + run % 2 * 16, run / 2, 1)
        ),
        ..q4_k::codec::Codec::SHAPE
    };
}
