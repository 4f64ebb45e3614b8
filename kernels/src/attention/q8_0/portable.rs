//! Integer sums on the portable tiers. The keys are transposed, so that no sum has to cross lanes:
//! lane `k` of vector `i` holds quants `4i` to `4i + 3` of key `k`.
//!
//! A tier that adds four products in one instruction wants the keys unsigned. Each gains 128, which the
//! sums start by taking off. The others take four operations for a vector, or more without a byte multiply.

use super::{Rounded, Sums};
use crate::simd::{Integers, Multiplier, Portable, Vector};

impl<I: Portable> Sums for I {
    type Floats = I::Register;
    type Keys = [I::Register; 8];

    #[inline(always)]
    unsafe fn keys(self, start: impl Fn(usize) -> *const u8) -> Self::Keys {
        let raise =
            self.zero().all_u8(if I::MULTIPLIER == Multiplier::ByteFours { 128 } else { 0 });
        let mut keys = [self.zero(); 8];
        for (half, four) in keys.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            for (key, vector) in four.iter_mut().enumerate() {
                let from = |quad: usize| start(4 * quad + key).wrapping_add(16 * half);
                // SAFETY: `self` proves the CPU, and the caller vouches for the bytes.
                *vector = unsafe { I::Register::load_quads(from) }.xor(raise);
            }
            *four = I::Register::transpose(*four);
        }
        keys
    }

    #[inline(always)]
    fn sums(self, keys: &Self::Keys, query: &Rounded) -> I::Register {
        let fours = I::MULTIPLIER == Multiplier::ByteFours;
        // Two chains hide the latency of the dot product.
        let mut sums = [self.zero().all_i32(if fours { -128 * query.sum } else { 0 }), self.zero()];
        for (index, (&keys, four)) in keys.iter().zip(query.quants.as_chunks().0).enumerate() {
            let sum = &mut sums[index % 2];
            let four = keys.all_bits(u32::from_ne_bytes(four.map(i8::cast_unsigned)));
            *sum = if fours {
                self.add_byte_dots(*sum, [keys, four])
            } else {
                sum.add_bits(keys.dot_signed_bytes(four).sum_word_pairs())
            };
        }
        sums[0].add_bits(sums[1]).to_f32()
    }
}
