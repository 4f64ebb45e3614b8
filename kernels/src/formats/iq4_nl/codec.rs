//! IQ4_NL: 32 weights in 18 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The block scale `d`, a little-endian f16 |
//! | 2..18 | Quants. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! A quant `q` means `d * VALUES[q]`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) const VALUES: [i32; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 18;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        VALUES[bits(block[2 + column % 16], column / 16 * 4, 4) as usize]
    }
}
