//! Q2_0: 64 weights in 18 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..18 | Four neighbouring 2-bit codes per byte, lowest bits first. Code `c` means `(c - 1) * d` |
//!
//! Code 3 means `2 * d`, though [`quantize`] never writes it.

use half::f16;

use crate::formats::quantize::Grid;

pub(crate) const BLOCK_LEN: usize = 64;
pub(crate) const BLOCK_BYTES: usize = 18;

/// The scale is the largest magnitude.
pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    let grid = Grid::spanning(values, 1.0);
    block[..2].copy_from_slice(&grid.scale_bytes());
    for (byte, four) in block[2..].iter_mut().zip(values.chunks_exact(4)) {
        let codes = four.iter().map(|&value| (grid.nearest(value) + 1).cast_unsigned());
        *byte = codes.rev().fold(0, |bits, code| bits << 2 | code);
    }
}

pub(crate) fn dequantize(block: &[u8], values: &mut [f32]) {
    let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
    for (byte, four) in block[2..].iter().zip(values.chunks_exact_mut(4)) {
        for (place, value) in four.iter_mut().enumerate() {
            *value = (f32::from(byte >> (2 * place) & 3) - 1.0) * scale;
        }
    }
}
