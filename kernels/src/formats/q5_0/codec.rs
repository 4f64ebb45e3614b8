//! Q5_0: 32 weights in 22 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The block scale `d`, a little-endian f16 |
//! | 2..6 | The quants' fifth bits: weight `8 * i + p` is bit `p` of byte `i` |
//! | 6..22 | Their other bits. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! A quant `q` means `d * (q - 16)`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 22;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        bits(block[6 + column % 16], column / 16 * 4, 4)
            + 16 * bits(block[2 + column / 8], column % 8, 1)
            - 16
    }
}
