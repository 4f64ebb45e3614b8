//! `q1_0.lut`: four sign bits index a table of the 16 signed sums of four activations.

use super::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::backend::KernelSpec;
use crate::matmul::lut::reference::{Rounded, sum_blocks};
use crate::matmul::lut::{self, Kind, Scheme};
use crate::matmul::reference::{Input, f16_at};

pub(crate) static LUT: KernelSpec = lut::kernel::<Q1_0>("q1_0.lut", &super::FORMAT, reference);

fn reference(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    let round = |values: &[f32]| Rounded::new(values, 4, 127.0, 256.0);
    sum_blocks(weights, input, output, (BLOCK_LEN, BLOCK_BYTES), round, |block, rounded| {
        let sign = |index: usize| if block[2 + index / 8] >> (index % 8) & 1 == 1 { 1 } else { -1 };
        rounded.sum_of_entries(0..BLOCK_LEN, sign) as f32 * f16_at(block, 0)
    });
}

struct Q1_0;

impl Scheme for Q1_0 {
    const KIND: Kind = Kind::Signs;
    const CODE_BYTES: usize = 16;
}
