//! What a tier states about itself to run every family's portable vector body.

use super::{Integers, Isa, Simd, Vector};

/// The narrowest integers that a tier multiplies and adds up in one instruction.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "no architecture has all three")]
pub(crate) enum Multiplier {
    /// Two words by two words into a lane, as [`Integers::dot_words`] does.
    WordPairs,
    /// Two unsigned bytes by two signed bytes into a word, as [`Integers::dot_bytes`] does.
    BytePairs,
    /// Four unsigned bytes by four signed bytes, added to a lane, as [`Portable::add_byte_dots`] does.
    ByteFours,
}

/// A tier that runs the portable bodies. Two tiers may have one register and different multipliers.
pub(crate) trait Portable: Isa {
    const MULTIPLIER: Multiplier;
    /// The tier, at or below this one, that works on groups of 32 values. Those are too short to gain
    /// from registers of more than 256 bits.
    type Narrow: Portable + Simd;

    /// Adds to each lane of `sums` the dot product of its four bytes of `unsigned` and of `signed`.
    /// Unless the multiplier is [`Multiplier::ByteFours`], each two products have to fit in a word.
    #[inline(always)]
    fn add_byte_dots(self, sums: Self::Register, [unsigned, signed]: Two<Self>) -> Self::Register {
        sums.add_bits(unsigned.dot_bytes(signed).sum_word_pairs())
    }

    /// Adds [`Integers::dot_words`] of the two to `sums`.
    #[inline(always)]
    fn add_word_dots(self, sums: Self::Register, [a, b]: Two<Self>) -> Self::Register {
        sums.add_bits(a.dot_words(b))
    }
}

pub(super) type Two<I> = [<I as Isa>::Register; 2];

/// The floats that the f16s in the high word of each lane stand for, where no instruction converts. The
/// low words are zero. It takes 11 operations, none of which sees a subnormal float, as those are slow.
#[inline(always)]
pub(super) fn from_f16<V: Integers>(halves: V) -> V {
    const LEAST_NORMAL: f32 = 1.0 / 16_384.0;
    let magnitude = halves.abs();
    let normal = magnitude.shift_right(3).add_bits(halves.all_bits((127 - 15) << 23));
    // That has given a subnormal a leading one that it lacks, and half its scale. Undoing both makes
    // only those numbers smaller.
    let finite = normal.add(normal).sub(halves.all(LEAST_NORMAL)).min_f32(normal);
    let not_finite =
        halves.all(65_504.0).if_less(normal, halves.all(f32::INFINITY), halves.all(0.0));
    finite.or_bits(not_finite).or_bits(halves.xor(magnitude))
}

/// The nearest f16 to each float, ties to even, in the first four words of each quad.
#[inline(always)]
pub(super) fn to_f16<V: Integers>(values: V) -> V {
    const LOW_WORDS: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 0, 0, 0, 0, 0, 0, 0, 0];
    let (magnitude, half) = (values.abs(), values.all(0.5));
    // The last bit of 0.5 is worth one step of the subnormal f16s, so adding it rounds to those.
    let subnormal = magnitude.add(half).sub_i32(half);
    // Adding just under half a step, and the step's own bit, sends ties to even.
    let odd = magnitude.shift_right(13).and_bits(values.all_bits(1));
    let rebiased = magnitude.add_bits(values.all_i32(0xfff - ((127 - 15) << 23)));
    let normal = rebiased.add_bits(odd).shift_right(13);
    let (infinity, nan) = (values.all_bits(0x7c00), values.all_bits(0x7e00));
    let large = values.all(0.0).if_less(magnitude, infinity, nan);
    let finite = magnitude.if_less(values.all(1.0 / 16_384.0), subnormal, normal);
    let unsigned = magnitude.if_less(values.all(65_520.0), finite, large);
    // SAFETY: `values` proves the CPU, and the array has 16 bytes.
    let low_words = unsafe { V::splat_quad(LOW_WORDS.as_ptr()) };
    unsigned.or_bits(values.xor(magnitude).shift_right(16)).look_up(low_words)
}
