//! `q2_k.lut`: pair tables over centred codes, with sub-block scales and mins applied to the sums.
//!
//! A weight is `d·s·(c - 1.5) + (1.5·d·s - dmin·m)`. The tables give the first term, whose levels
//! are as small as they can be. The second is the same for a whole sub-block, so it needs only the
//! sum of that sub-block's activations.

use core::array;

use super::codec::{BLOCK_BYTES, BLOCK_LEN, code_place};
use crate::matmul::backend::KernelSpec;
use crate::matmul::lut::reference::{Rounded, sum_blocks};
use crate::matmul::lut::{self, Kind, Scheme};
use crate::matmul::reference::{Input, f16_at};

pub(crate) static LUT: KernelSpec = lut::kernel::<Q2K>("q2_k.lut", &super::FORMAT, reference);

fn reference(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    // The levels are doubled to be whole numbers, so the activations are rounded at half size.
    let round = |values: &[f32]| Rounded::new(values, 2, 84.0, 128.0);
    sum_blocks(weights, input, output, (BLOCK_LEN, BLOCK_BYTES), round, |block, rounded| {
        let doubled_level = |index| {
            let (byte, shift) = code_place(index);
            2 * i32::from(block[16 + byte] >> shift & 3) - 3
        };
        let (mut scaled, mut mins) = (0, 0);
        for (sub, half_sum) in half_sums(rounded).into_iter().enumerate() {
            let entries = rounded.sum_of_entries(16 * sub..16 * (sub + 1), doubled_level);
            scaled += i32::from(block[sub] & 15) * (entries + 3 * half_sum);
            mins += i32::from(block[sub] >> 4) * 2 * half_sum;
        }
        scaled as f32 * f16_at(block, 80) - mins as f32 * f16_at(block, 82)
    });
}

/// Half the sum of each sub-block's activations, in table units. All are rounded to multiples of 1,
/// 2 or 4, the least of these that lets each multiple fit in a byte.
fn half_sums(rounded: &Rounded) -> [i32; 16] {
    let sums: [i32; 16] = array::from_fn(|sub| rounded.values[16 * sub..][..16].iter().sum());
    let fits = |step: &i32| sums.iter().all(|sum| sum.abs() <= 127 * 256 * step);
    let step = [1, 2].into_iter().find(fits).unwrap_or(4);
    sums.map(|sum| (sum + 128 * step).div_euclid(256 * step) * step)
}

struct Q2K;

impl Scheme for Q2K {
    const KIND: Kind = Kind::SubScaled;
    const CODE_BYTES: usize = 64;
    const RAW_CODES_AT: usize = 16;
    const RAW_SCALES_AT: usize = 80;
    const IN_PLANES: bool = true;
}
