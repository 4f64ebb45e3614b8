//! Q4_0: 32 weights in 18 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The block scale `d`, a little-endian f16 |
//! | 2..18 | Quants. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! A quant `q` means `d * (q - 8)`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 18;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        bits(block[2 + column % 16], column / 16 * 4, 4) - 8
    }
}
