//! Q6_K: 256 weights in 210 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..128 | The quants' low nibbles: weight `128 * h + 64 * p + i` is nibble `p` of byte `64 * h + i` |
//! | 128..192 | Their high two bits, which lie as Q2_K's quants do |
//! | 192..208 | An int8 scale `s` for each 16 weights |
//! | 208..210 | The block scale `d`, a little-endian f16 |
//!
//! A quant `q` means `d * s * (q - 32)`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 210;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 208), 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (block[192 + column / 16].cast_signed().into(), 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let low = bits(block[column / 128 * 64 + column % 64], column / 64 % 2 * 4, 4);
        low + 16 * bits(block[128 + column / 128 * 32 + column % 32], column / 32 % 4 * 2, 2) - 32
    }
}
