//! `tq2_0.lut`: Q2_0's tables, over a block four times as long.

use super::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::formats::q2_k::codec::code_place;
use crate::matmul::backend::KernelSpec;
use crate::matmul::lut::reference::{Rounded, sum_blocks};
use crate::matmul::lut::{self, Kind, Scheme};
use crate::matmul::reference::{Input, f16_at};

pub(crate) static LUT: KernelSpec = lut::kernel::<Tq2_0>("tq2_0.lut", &super::FORMAT, reference);

fn reference(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    let round = |values: &[f32]| Rounded::new(values, 2, 84.0, 256.0);
    sum_blocks(weights, input, output, (BLOCK_LEN, BLOCK_BYTES), round, |block, rounded| {
        let level = |index| {
            let (byte, shift) = code_place(index);
            i32::from(block[byte] >> shift & 3) - 1
        };
        rounded.sum_of_entries(0..BLOCK_LEN, level) as f32 * f16_at(block, 64)
    });
}

struct Tq2_0;

impl Scheme for Tq2_0 {
    const KIND: Kind = Kind::Ternary;
    const CODE_BYTES: usize = 64;
    const RAW_CODES_AT: usize = 0;
    const RAW_SCALES_AT: usize = 64;
    const IN_PLANES: bool = true;
}
