//! TQ1_0: 256 weights in 54 bytes, as digits in base three.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..32 | Digit `n` of byte `i` is weight `32 * n + i` |
//! | 32..48 | Digit `n` of byte `i` is weight `160 + 16 * n + i` |
//! | 48..52 | Digit `n` of byte `i`, of which only four count, is weight `240 + 4 * n + i` |
//! | 52..54 | The block scale `d`, a little-endian f16 |
//!
//! A byte is a fraction of 256, and its five digits are the first after the point. Digit `c` means
//! `(c - 1) * d`.

use crate::formats::quantize::Grid;
use crate::matmul::dot::reference::{self, Block};
use crate::matmul::reference::f16_at;

pub(crate) const BLOCK_LEN: usize = 256;
pub(crate) const BLOCK_BYTES: usize = 54;

pub(crate) struct Codec;

/// The byte that holds a column, and which digit it is.
fn place(column: usize) -> (usize, usize) {
    match column {
        ..160 => (column % 32, column / 32),
        160..240 => (32 + column % 16, (column - 160) / 16),
        _ => (48 + column % 4, (column - 240) / 4),
    }
}

impl Block for Codec {
    const LEN: usize = BLOCK_LEN;
    const BYTES: usize = BLOCK_BYTES;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 52), 0.0)
    }

    fn quant(block: &[u8], column: usize) -> i32 {
        let (byte, digit) = place(column);
        i32::from(block[byte]) * [3, 9, 27, 81, 243][digit] / 256 % 3 - 1
    }
}

/// The block scale is the largest magnitude.
pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    let (grid, mut numbers) = (Grid::spanning(values, 1.0), [0u16; 52]);
    for (column, &value) in values.iter().enumerate() {
        let (byte, digit) = place(column);
        numbers[byte] += (grid.nearest(value) + 1) as u16 * [81, 27, 9, 3, 1][digit];
    }
    block[..52].copy_from_slice(&numbers.map(|number| (number * 256).div_ceil(243) as u8));
    block[52..].copy_from_slice(&grid.scale_bytes());
}

pub(crate) fn dequantize(block: &[u8], values: &mut [f32]) {
    reference::dequantize::<Codec>(block, values);
}
