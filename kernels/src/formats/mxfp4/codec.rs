//! MXFP4: 32 weights in 17 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0 | The exponent `e` of the block scale |
//! | 1..17 | Quants. Weight `i` is the low nibble of byte `i`, and weight `16 + i` the high one |
//!
//! A quant `q` is a sign and a float of three bits. It means `2^(e - 128) * twice(q)`.
//!
//! In a product, a scale below 2^-49 counts as zero on every tier. That keeps all sums above the subnormals.

use crate::matmul::dot::reference::{Block, bits};

/// Twice the value of an E2M1 float.
pub(crate) fn twice(quant: i32) -> i32 {
    let magnitude = [0, 1, 2, 3, 4, 6, 8, 12][quant as usize % 8];
    if quant < 8 { magnitude } else { -magnitude }
}

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 17;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (libm::ldexpf(1.0, i32::from(block[0]) - 128), 0.0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        twice(bits(block[1 + column % 16], column / 16 * 4, 4))
    }
}
