//! int8: 32 weights in 36 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | The unit `d`, a little-endian f32. Below 2^-49 in magnitude it counts as zero |
//! | 4..36 | One int8 `q` per weight, meaning `q * d` |
//!
//! The least unit and the floor of the activations keep every sum above the subnormals.

use crate::formats::quantize::Grid;
use crate::matmul::dot::reference::Block;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 36;
    const FLOOR: f32 = 1.0 / (1u64 << 46) as f32;

    fn units(block: &[u8]) -> (f32, f32) {
        let unit = f32::from_le_bytes([block[0], block[1], block[2], block[3]]);
        (if unit.abs() < 1.0 / (1u64 << 49) as f32 { 0.0 } else { unit }, 0.0)
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        block[4 + column].cast_signed().into()
    }
}

/// The largest magnitude becomes ±127.
pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    let grid = Grid::spanning(values, 127.0);
    block[..4].copy_from_slice(&grid.step.to_le_bytes());
    for (byte, &value) in block[4..].iter_mut().zip(values) {
        *byte = grid.nearest(value).cast_unsigned();
    }
}
