//! NVFP4: 64 weights in 36 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | A scale `s` for each 16 weights: an FP8 E4M3, whose sign is ignored and whose byte 0x7f means zero |
//! | 4..36 | For each 16 weights, 8 bytes of quants. Weight `i` is the low nibble of byte `i`, and `8 + i` the high one |
//!
//! A quant `q` is an E2M1 float, as in MXFP4, and means `s * q`. The scales are no integers, so this format has a
//! reference of its own.

use crate::formats::mxfp4::codec::twice;
use crate::matmul::dot::reference::{bits, floor, round};
use crate::matmul::reference::Input;

pub(super) const BLOCK_LEN: usize = 64;
pub(super) const BLOCK_BYTES: usize = 36;

/// Half of the scale of a column.
fn half_scale(block: &[u8], column: usize) -> f32 {
    let byte = block[column / 16];
    match (bits(byte, 3, 4), bits(byte, 0, 3)) {
        _ if byte == 0x7f => 0.0,
        (0, mantissa) => libm::ldexpf(mantissa as f32, -10),
        (exponent, mantissa) => libm::ldexpf((8 + mantissa) as f32, exponent - 11),
    }
}

fn quant(block: &[u8], column: usize) -> i32 {
    twice(bits(block[4 + column / 16 * 8 + column % 8], column / 8 % 2 * 4, 4))
}

pub(super) fn dequantize(block: &[u8], values: &mut [f32]) {
    for (first, values) in (0..).step_by(16).zip(values.chunks_mut(16)) {
        let scale = half_scale(block, first);
        (first..)
            .zip(values)
            .for_each(|(column, value)| *value = quant(block, column) as f32 * scale);
    }
}

/// Each output is the sum of one term for each 16 columns. The activations have a scale for each 32.
pub(super) fn multiply(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    let (mut values, mut rounded) = ([0.0; 32], [0; 32]);
    output.fill(0.0);
    for first in (0..input.cols()).step_by(32) {
        input.read(first, &mut values);
        let activation_scale = round(&values, floor(false), &mut rounded);
        for (row, total) in
            weights.chunks_exact(input.cols() / BLOCK_LEN * BLOCK_BYTES).zip(&mut *output)
        {
            let block = &row[first / BLOCK_LEN * BLOCK_BYTES..][..BLOCK_BYTES];
            for (start, activations) in (first % BLOCK_LEN..).step_by(16).zip(rounded.chunks(16)) {
                let sum: i32 =
                    (start..).zip(activations).map(|(column, a)| quant(block, column) * a).sum();
                *total += sum as f32 * half_scale(block, start) * activation_scale;
            }
        }
    }
}
