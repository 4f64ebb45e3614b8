//! Q4_0: 32 weights in 18 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The unit `d`, a little-endian f16 |
//! | 2..18 | Codes. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! Code `c` means `d * (c - 8)`.

use crate::formats::quantize;
use crate::matmul::dot::Scheme;
use crate::matmul::dot::reference::{Block, bits, f16_at};

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 18;

    fn units(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        bits(block[2 + column % 16], column / 16 * 4, 4) - 8
    }
}

pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    quantize::nearest(&Codec::SHAPE, values, block);
}
