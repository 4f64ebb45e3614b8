//! Q3_K: 256 weights in 110 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..32 | The quants' high bits: weight `32 * p + i` is bit `p` of byte `i` |
//! | 32..96 | Their low two bits, which lie as Q2_K's quants do |
//! | 96..104 | The low nibbles of the 16 sub-block scales `s`: scale `8 * p + i` is nibble `p` of byte `i` |
//! | 104..108 | The scales' high two bits: scale `4 * p + i` is bits `2p` and `2p + 1` of byte `i` |
//! | 108..110 | The block scale `d`, a little-endian f16 |
//!
//! A quant `q` means `d * (s - 32) * (q - 4)`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 110;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 108), 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        let sub = column / 16;
        let high = bits(block[104 + sub % 4], sub / 4 * 2, 2);
        (bits(block[96 + sub % 8], sub / 8 * 4, 4) + 16 * high - 32, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let low = bits(block[32 + column / 128 * 32 + column % 32], column / 32 % 4 * 2, 2);
        low + 4 * bits(block[column % 32], column / 32, 1) - 4
    }
}
