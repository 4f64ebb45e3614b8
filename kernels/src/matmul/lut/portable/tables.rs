//! Building tables on the portable tiers. Each quad of a register makes one table at a time.

use crate::matmul::lut::tables::{Builder, start, weights};
use crate::matmul::lut::{Kind, Scheme};
use crate::simd::{Integers, Multiplier, Portable, Vector, unroll};

/// Where table `table` of a block lies, in tables. The quads of a register hold tables that are eight
/// apart, and are stored as they are: with two quads the order is 0, 8, 1, 9 and so on.
#[inline(always)]
pub(super) const fn table_place(table: usize, quads: usize) -> usize {
    let (octet, within) = (table / 8, table % 8);
    octet / quads * 8 * quads + within * quads + octet % quads
}

impl<I: Portable> Builder for I {
    const SUB_SCALED_ZERO: i16 =
        if matches!(I::MULTIPLIER, Multiplier::ByteFours) { 0 } else { 128 };

    #[inline(always)]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        // SAFETY: the caller vouches for the tier, and each load is within one chunk.
        unsafe {
            let mut widest = I::Register::splat(0.0);
            for values in block.chunks_exact(4 * I::Register::LANES) {
                let [a, b, c, d] = <[I::Register; 4]>::load(values.as_ptr()).abs();
                let (first, second) = (a.sum_float_pairs(b), c.sum_float_pairs(d));
                widest = widest.max_u32(if S::SIGNS {
                    first.sum_float_pairs(second)
                } else {
                    first.max_u32(second)
                });
            }
            widest.largest_lane()
        }
    }

    /// A value is at most 84 × 128, so the sum of two fits in a word.
    #[inline(always)]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        let (mut sums, rounded) = ([0; 16], rounded[..256].as_ptr());
        for first in (0..16).step_by(I::Register::LANES) {
            // SAFETY: the caller vouches for the tier, and there are 16 sub-blocks of 16 values.
            unsafe {
                let mut fours = [I::Register::splat(0.0); 4];
                for (at, four) in fours.iter_mut().enumerate() {
                    let from = |quad, half: usize| {
                        rounded.add(16 * (first + 4 * quad + at) + 8 * half).cast()
                    };
                    let low = I::Register::load_quads(|quad| from(quad, 0));
                    *four =
                        low.add_i16(Integers::load_quads(|quad| from(quad, 1))).sum_word_pairs();
                }
                I::Register::sum_lanes(fours).store(sums.as_mut_ptr().add(first).cast());
            }
        }
        sums
    }

    /// The eight even entries of a table are a quad of words, and so are the odd ones:
    ///
    /// ```text
    /// even = start + Σ over the group's columns of  activation × its weight in the nibbles 0, 2, ... 14
    /// odd  = even + the first activation × what its weight gains when a nibble's low bit is set
    /// ```
    ///
    /// That is 8 to 15 operations for a table in each quad. Only a ternary sum can wrap, and its high byte
    /// is then right modulo 256, as is all that it needs.
    #[inline(always)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        let (group, quads) = (S::GROUP, I::Register::QUADS);
        let zero = if S::SIGNS { 128 } else { Self::SUB_SCALED_ZERO };
        for first in (0..S::TABLES).step_by(8 * quads) {
            // SAFETY: the caller vouches for the tier and the tables. A block has a multiple of 32, so every
            // quad's eight are within it.
            unsafe {
                let mut values = [I::Register::splat(0.0); 4];
                for (part, values) in values[..group].iter_mut().enumerate() {
                    *values = Integers::load_quads(|quad| {
                        rounded.as_ptr().add((first + 8 * quad) * group + 8 * part).cast()
                    });
                }
                let starts = match S::KIND {
                    Kind::Ternary => {
                        Integers::load_quads(|quad| starts.as_ptr().add(first + 8 * quad).cast())
                    }
                    _ => I::Register::splat_quad(
                        core::array::from_fn::<_, 8, _>(|table| start(table, zero)).as_ptr().cast(),
                    ),
                };
                unroll!(TABLE in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let (values, at) = (values[TABLE * group / 8], TABLE * group % 8);
                    let mut even = spread_word(starts, TABLE);
                    unroll!(COLUMN in [0, 1, 2, 3] {
                        if const { COLUMN < S::GROUP } {
                            let weights = Integers::splat_quad(const { &weights::<S>(0, COLUMN) }.as_ptr().cast());
                            even = even.add_i16(spread_word(values, at + COLUMN).mul_i16(weights));
                        }
                    });
                    let gain = values.all_i16(const { weights::<S>(1, 0)[0] - weights::<S>(0, 0)[0] });
                    let odd = even.add_i16(spread_word(values.mul_i16(gain), at));
                    let entries = even.shift_words_right(8).or_bits(odd.and_bits(odd.all_i16(-256)));
                    entries.store(tables.add(16 * table_place(first + TABLE, quads)).cast());
                });
            }
        }
    }
}

/// Fills each quad with its word `at`. The compiler would make two shuffles of this, if it saw the indices.
#[inline(always)]
fn spread_word<V: Integers>(words: V, at: usize) -> V {
    words.look_up(words.all_i16(0x0100 + 0x0202 * at as i16).opaque())
}
