//! IQ1_M: 256 weights in 56 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..32 | The low byte of an index for each 8 weights |
//! | 32..48 | A nibble for each index: its high 3 bits, and the sign of its shift |
//! | 48..56 | For each 64 weights, 16 bits: four scales `s` of 3 bits, then a nibble of the f16 `d`, its lowest first |
//!
//! A weight is `d / 8 * (2 * s + 1) * (level + shift)`, where the shift is 1 or -1.

use crate::formats::iq1_s::codec::GRID;
use crate::matmul::codebook::reference::{bits_at, sign};
use crate::matmul::dot::reference::Block;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 56;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        let bits: i32 = (0..4).map(|at| bits_at(block, 48 + 2 * at, 12, 4) << (4 * at)).sum();
        (half::f16::from_bits(bits as u16).to_f32() / 8.0, 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 48 + column / 64 * 2, column / 16 % 4 * 3, 3) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let nibble = bits_at(block, 32, column / 8 * 4, 4);
        GRID.level(i32::from(block[column / 8]) + 256 * (nibble % 8), 8, column) + sign(nibble / 8)
    }
}
