//! `tq1_0.dot` in plain Rust.

use super::block::{BLOCK_BYTES, WORDS, column};
use crate::matmul::backend::Backend;
use crate::matmul::dot::rounding::{LongGroup, WideGroup};
use crate::matmul::dot::widened::{self, Widen};
use crate::simd::{f16_to_f32, unroll};

pub(super) static BACKEND: Backend = widened::backend::<Digits>();

struct Digits;

impl Widen for Digits {
    const BYTES: usize = BLOCK_BYTES;

    #[inline(never)]
    fn widen(block: &[u8], digits: &mut [i16; 256]) {
        let mut bytes = &block[..BLOCK_BYTES];
        unroll!(PART in [0, 1, 2] {
            let part = bytes.split_off(..4 * WORDS[PART]).unwrap_or_default();
            for (digit, power) in [1, 3, 9, 27, 81].into_iter().enumerate().take(if PART == 2 { 4 } else { 5 }) {
                for (byte, digit) in part.iter().zip(&mut digits[column(PART, digit)..]) {
                    *digit = (3 * ((i16::from(*byte) * power) & 255)) >> 8;
                }
            }
        });
    }

    #[inline(always)]
    fn term(block: &[u8], sum: i32, activations: &LongGroup<WideGroup>) -> f32 {
        (sum + activations.minus_sum) as f32
            * f16_to_f32(u16::from_le_bytes([block[52], block[53]]))
    }
}
