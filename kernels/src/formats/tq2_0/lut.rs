//! `tq2_0.lut`: Q2_0's tables, over a block four times as long.

use super::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::formats::q2_k::codec::code_place;
use crate::formats::q2_k::lut::{to_column_order, to_stored_order};
use crate::matmul::backend::KernelSpec;
use crate::matmul::lut::reference::{Rounded, f16_at, sum_blocks};
use crate::matmul::lut::{self, Kind, Linear, Scheme};

pub(crate) static KERNEL: KernelSpec = KernelSpec {
    name: "tq2_0.lut",
    format: &super::FORMAT,
    max_error: 2.5e-4,
    reference,
    backend: lut::backend::<Tq2_0>,
};

fn reference(weights: &[u8], input: &[f32], output: &mut [f32]) {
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

    #[inline(always)]
    fn to_linear(block: &[u8], linear: &mut Linear) {
        to_column_order(&block[..64], &mut linear[..64]);
        linear[64..66].copy_from_slice(&block[64..]);
    }

    #[inline(always)]
    fn from_linear(linear: &Linear, block: &mut [u8]) {
        to_stored_order(&linear[..64], &mut block[..64]);
        block[64..].copy_from_slice(&linear[64..66]);
    }
}
