//! Q5_K: 256 weights in 176 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..16 | The block scale and min, and the sub-block scales and mins, as in Q4_K |
//! | 16..48 | The quants' fifth bits: weight `32 * p + i` is bit `p` of byte `i` |
//! | 48..176 | Their other bits, which lie as Q4_K's quants do |
//!
//! A quant `q` means `d * s * q - dmin * m`.

use crate::formats::q4_k;
use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 176;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), f16_at(block, 2))
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        q4_k::codec::Codec::sub_scale_and_min(block, column)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let low = bits(block[48 + column / 64 * 32 + column % 32], column / 32 % 2 * 4, 4);
        low + 16 * bits(block[16 + column % 32], column / 32, 1)
    }
}
