//! IQ4_XS: 256 weights in 136 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The block scale `d`, a little-endian f16 |
//! | 2..4 | The high two bits of the eight sub-block scales `s`, from the lowest bits up |
//! | 4..8 | The scales' low nibbles, in the same order |
//! | 8..136 | For each 32 weights, 16 bytes of quants as in IQ4_NL |
//!
//! A quant `q` means `d * (s - 32) * VALUES[q]`.

use crate::formats::iq4_nl::codec::VALUES;
use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 136;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        let sub = column / 32;
        let high = bits(block[2 + sub / 4], sub % 4 * 2, 2);
        (bits(block[4 + sub / 2], sub % 2 * 4, 4) + 16 * high - 32, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        VALUES[bits(block[8 + column / 32 * 16 + column % 16], column / 16 % 2 * 4, 4) as usize]
    }
}
