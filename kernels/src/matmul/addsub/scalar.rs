//! `q1_0.addsub` without vector instructions: eight columns at a time in a 64-bit word.

use super::BLOCK_BYTES;
use crate::matmul::backend::{Backend, Raw, RowPointers, Task, loops};
use crate::matmul::dot::rounding::{Group, prepare_groups};
use crate::simd::{Scalar, f16_to_f32};

const ROWS: usize = 4;

/// The activations stay in their order, as four groups for each block.
pub(super) static BACKEND: Backend = super::backend::<[Group; 4]>(
    prepare_groups::<Scalar, Group, false>,
    Raw { rows: ROWS, mul: loops!(raw<>, up to 4) },
);

/// For each byte of signs, the bits that [`signed_sum`] flips in its eight quants.
static FLIPS: [u64; 256] = {
    let mut masks = [0x8080_8080_8080_8080; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (signs, bit) = (index / 8, index % 8);
        if signs >> bit & 1 == 0 {
            masks[signs] ^= 0xff << (8 * bit);
        }
        index += 1;
    }
    masks
};

/// The sum of the activations whose bit is set, less the sum of the others.
///
/// Flipping a quant's top bit makes it the unsigned byte `128 + quant`, and flipping the others `127 − quant`.
/// Each 16-bit field of the word sums 8 bytes, and all four together at most 32 × 255.
#[inline]
fn signed_sum(signs: [u8; 4], group: &Group) -> i32 {
    const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    let mut fields = 0;
    for (signs, activations) in signs.into_iter().zip(group.quants.as_chunks::<8>().0) {
        let bytes =
            u64::from_le_bytes(activations.map(i8::cast_unsigned)) ^ FLIPS[usize::from(signs)];
        fields += (bytes & EVEN_BYTES) + (bytes >> 8 & EVEN_BYTES);
    }
    let halves = (fields + (fields >> 32)) as u32;
    let sum = (halves & 0xffff) + (halves >> 16);
    sum.cast_signed() - 128 * 32 + u32::from_le_bytes(signs).count_zeros().cast_signed()
}

unsafe fn raw<const TOKENS: usize>(task: &Task<RowPointers>) {
    for (row, start) in task.weights[..ROWS].iter().enumerate() {
        let mut totals = [[0.0; 4]; TOKENS];
        for index in 0..task.blocks {
            // SAFETY: each of the task's rows has `blocks` blocks.
            let block = unsafe { &*start.cast::<[u8; BLOCK_BYTES]>().add(index) };
            let (scale, signs) =
                (f16_to_f32(u16::from_le_bytes([block[0], block[1]])), block[2..].as_chunks().0);
            for (token, totals) in totals.iter_mut().enumerate() {
                // SAFETY: preparing wrote four groups for each block of each token.
                let groups = unsafe { &*task.token::<[Group; 4]>(token).add(index) };
                for ((total, &signs), group) in totals.iter_mut().zip(signs).zip(groups) {
                    *total += (signed_sum(signs, group) as f32 * scale) * group.scale;
                }
            }
        }
        for (token, [a, b, c, d]) in totals.into_iter().enumerate() {
            // SAFETY: the task's output has `ROWS` values for each token.
            unsafe { task.output(token).add(row).write((a + b) + (c + d)) };
        }
    }
}
