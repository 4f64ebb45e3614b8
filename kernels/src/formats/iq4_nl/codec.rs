//! IQ4_NL: 32 weights in 18 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The unit `d`, a little-endian f16 |
//! | 2..18 | Codes. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! Code `c` means `d * LEVELS[c]`.

use crate::formats::quantize;
use crate::matmul::dot::Scheme;
use crate::matmul::dot::reference::{Block, bits, f16_at};

pub(crate) const LEVELS: [i32; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 18;

    fn units(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        LEVELS[bits(block[2 + column % 16], column / 16 * 4, 4) as usize]
    }
}

pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    quantize::search(&Codec::SHAPE, values, block);
}
