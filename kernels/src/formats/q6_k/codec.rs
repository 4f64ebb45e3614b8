//! Q6_K: 256 weights in 210 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..128 | The codes' low nibbles: weight `128 * h + 64 * p + i` is nibble `p` of byte `64 * h + i` |
//! | 128..192 | Their high two bits, which lie as Q2_K's codes do |
//! | 192..208 | An int8 scale `s` for each 16 weights |
//! | 208..210 | The unit `d`, a little-endian f16 |
//!
//! Code `c` means `d * s * (c - 32)`.

use crate::formats::quantize;
use crate::matmul::dot::Scheme;
use crate::matmul::dot::reference::{Block, bits, f16_at};

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 210;

    fn units(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 208), 0.0)
    }

    #[inline]
    fn scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (block[192 + column / 16].cast_signed().into(), 0)
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        let low = bits(block[column / 128 * 64 + column % 64], column / 64 % 2 * 4, 4);
        low + 16 * bits(block[128 + column / 128 * 32 + column % 32], column / 32 % 4 * 2, 2) - 32
    }
}

pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    quantize::search(&Codec::SHAPE, values, block);
}
