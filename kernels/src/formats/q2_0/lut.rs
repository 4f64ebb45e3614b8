//! `q2_0.lut`: two codes index a table of the 16 weighted sums of two activations.

use super::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::backend::KernelSpec;
use crate::matmul::lut::reference::{Rounded, sum_blocks};
use crate::matmul::lut::{self, Kind, Scheme};
use crate::matmul::reference::{Input, f16_at};

pub(crate) static LUT: KernelSpec = lut::kernel::<Q2_0>("q2_0.lut", &super::FORMAT, reference);

fn reference(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    let round = |values: &[f32]| Rounded::new(values, 2, 84.0, 256.0);
    sum_blocks(weights, input, output, (BLOCK_LEN, BLOCK_BYTES), round, |block, rounded| {
        let level = |index: usize| i32::from(block[2 + index / 4] >> (index % 4 * 2) & 3) - 1;
        rounded.sum_of_entries(0..BLOCK_LEN, level) as f32 * f16_at(block, 0)
    });
}

struct Q2_0;

impl Scheme for Q2_0 {
    const KIND: Kind = Kind::Ternary;
    const CODE_BYTES: usize = 16;
}
