//! Q4_1: 32 weights in 20 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | The unit `d` and the offset `m`, little-endian f16s |
//! | 4..20 | Codes. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! Code `c` means `d * c + m`.

use crate::formats::quantize;
use crate::matmul::dot::Scheme;
use crate::matmul::dot::reference::{Block, bits, f16_at};

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 20;

    fn units(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), -f16_at(block, 2))
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        bits(block[4 + column % 16], column / 16 * 4, 4)
    }
}

pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    quantize::nearest(&Codec::SHAPE, values, block);
}
