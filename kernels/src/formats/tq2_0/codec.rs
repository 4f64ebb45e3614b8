//! TQ2_0: 256 weights in 66 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..64 | 2-bit codes. Code `c` means `(c - 1) * d` |
//! | 64..66 | The scale `d`, a little-endian f16 |
//!
//! The codes lie as Q2_K's do: weight `128 * h + 32 * p + i` is bits `2p` and `2p + 1` of byte
//! `32 * h + i`. Code 3 means `2 * d`, though [`quantize`] never writes it.

use half::f16;

use crate::formats::q2_k::codec::code_place;
use crate::formats::quantize::Grid;

pub(crate) const BLOCK_LEN: usize = 256;
pub(crate) const BLOCK_BYTES: usize = 66;

/// The scale is the largest magnitude.
pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    let grid = Grid::spanning(values, 1.0);
    let (codes, scale) = block.split_at_mut(64);
    scale.copy_from_slice(&grid.scale_bytes());
    codes.fill(0);
    for (index, &value) in values.iter().enumerate() {
        let (byte, shift) = code_place(index);
        codes[byte] |= (grid.nearest(value) + 1).cast_unsigned() << shift;
    }
}

pub(crate) fn dequantize(block: &[u8], values: &mut [f32]) {
    let scale = f16::from_le_bytes([block[64], block[65]]).to_f32();
    for (index, value) in values.iter_mut().enumerate() {
        let (byte, shift) = code_place(index);
        *value = (f32::from(block[byte] >> shift & 3) - 1.0) * scale;
    }
}
