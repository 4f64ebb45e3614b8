//! Q5_1: 32 weights in 24 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | The block scale `d` and the offset `m`, little-endian f16s |
//! | 4..8 | The quants' fifth bits: weight `8 * i + p` is bit `p` of byte `i` |
//! | 8..24 | Their other bits. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! A quant `q` means `d * q + m`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 24;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), -f16_at(block, 2))
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        bits(block[8 + column % 16], column / 16 * 4, 4)
            + 16 * bits(block[4 + column / 8], column % 8, 1)
    }
}
