//! Q4_K: 256 weights in 144 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | The block scale `d` and the block min `dmin`, little-endian f16s |
//! | 4..16 | The eight sub-block scales `s` and mins `m`, of 6 bits each, as drawn below |
//! | 16..144 | Quants. Weight `64 * h + i` is the low nibble of byte `32 * h + i`, and the 32nd after it the high one |
//!
//! ```text
//! for i from 0 to 3          bits 7 6                 5 4 3 2 1 0
//! byte 4 + i      | the top two bits of s[4 + i] |       s[i]       |
//! byte 8 + i      | the top two bits of m[4 + i] |       m[i]       |
//! byte 12 + i     | the low nibble of m[4 + i] | that of s[4 + i]   |
//! ```
//!
//! A quant `q` means `d * s * q - dmin * m`.

use crate::matmul::dot::reference::{Block, bits};
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 144;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), f16_at(block, 2))
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        let six = |first: usize, nibble: usize| match column / 32 {
            sub @ ..4 => bits(block[first + sub], 0, 6),
            sub => bits(block[8 + sub], nibble, 4) + 16 * bits(block[first + sub - 4], 6, 2),
        };
        (six(4, 0), six(8, 4))
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        bits(block[16 + column / 64 * 32 + column % 32], column / 32 % 2 * 4, 4)
    }
}
