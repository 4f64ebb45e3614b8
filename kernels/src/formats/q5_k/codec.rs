//! Q5_K: 256 weights in 176 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..16 | The units, scales and mins, as in Q4_K |
//! | 16..48 | The codes' fifth bits: weight `32 * p + i` is bit `p` of byte `i` |
//! | 48..176 | Their other bits, which lie as Q4_K's codes do |
//!
//! Code `c` means `d * s * c - dmin * m`.

use crate::formats::{q4_k, quantize};
use crate::matmul::dot::Scheme;
use crate::matmul::dot::reference::{Block, bits, f16_at};

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 176;

    fn units(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), f16_at(block, 2))
    }

    #[inline]
    fn scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        q4_k::codec::Codec::scale_and_min(block, column)
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        let low = bits(block[48 + column / 64 * 32 + column % 32], column / 32 % 2 * 4, 4);
        low + 16 * bits(block[16 + column % 32], column / 32, 1)
    }
}

pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    quantize::search(&Codec::SHAPE, values, block);
}
