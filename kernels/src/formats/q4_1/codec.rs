//! Q4_1: 32 weights in 20 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | The block scale `d` and the offset `m`, little-endian f16s |
//! | 4..20 | Quants. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! A quant `q` means `d * q + m`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 20;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), -f16_at(block, 2))
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        bits(block[4 + column % 16], column / 16 * 4, 4)
    }
}
