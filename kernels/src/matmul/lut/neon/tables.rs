//! Building tables on AArch64. Each stage covers four to sixteen vectors, so that an in-order core never
//! waits for a result.

use core::arch::aarch64::*;
use core::mem::{MaybeUninit, transmute};

use super::Neon;
use crate::matmul::lut::assembly::{UNCENTRED_STARTS, expansion_constants};
use crate::matmul::lut::tables::Builder;
use crate::matmul::lut::{Kind, Scheme};
use crate::simd::aarch64::in_order::*;

impl Builder for Neon {
    #[inline(always)]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        let mut widest = [splat(0); 4];
        for values in block.as_chunks::<64>().0 {
            let values: [_; 16] = load_all(values);
            let twos: [_; 8] = each_pair(&each::<16>(|at| magnitude(values[at])), pairs_f32);
            let join = |a, b| if S::SIGNS { pairs_f32(a, b) } else { max_u32(a, b) };
            let widths: [_; 4] = each_pair(&twos, join);
            widest = each(|at| max_u32(widest[at], widths[at]));
        }
        let [a, b] = each_pair(&widest, max_u32);
        // SAFETY: the target has NEON.
        unsafe { vmaxvq_u32(vreinterpretq_u32_u8(max_u32(a, b))) }
    }

    #[inline(always)]
    unsafe fn round(block: &[f32], factor: f32, rounded: &mut [MaybeUninit<i16>]) {
        let factor = constant(factor.to_bits());
        for (values, rounded) in block.as_chunks::<32>().0.iter().zip(rounded.as_chunks_mut().0) {
            let values: [_; 8] = load_all(values);
            let scaled = each::<8>(|at| multiply_by_lane(values[at], factor, 0));
            *rounded = as_words(each_pair(&each::<8>(|at| to_i32(scaled[at])), all_even_words));
        }
    }

    #[inline(always)]
    unsafe fn centre(rounded: &[i16], starts: &mut [MaybeUninit<i16>]) -> i32 {
        let (mut total, uncentred, step) =
            (splat(0), constant(UNCENTRED_STARTS), constant(0x0100_0100));
        for (values, starts) in rounded.as_chunks::<64>().0.iter().zip(starts.as_chunks_mut().0) {
            let sums: [_; 4] = each_pair(&load_all::<_, 8>(values), word_pairs);
            let centres = each::<4>(|at| divide_by_512(sums[at]));
            let (copies, [a, b]) = (each::<4>(|_| copy(uncentred)), each_pair(&centres, add_i16));
            *starts = as_words(each(|at| multiply_subtract_i16(copies[at], centres[at], step)));
            total = add_i16(add_i16(total, a), b);
        }
        // SAFETY: the target has NEON.
        unsafe { vaddlvq_s16(vreinterpretq_s16_u8(total)) }
    }

    /// Four values add up to at most 21,504, so two of the four rounds of adds stay in 16 bits.
    #[inline(always)]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        let mut sums = [[splat(0); 2]; 2];
        for (sums, values) in sums.iter_mut().zip(rounded.as_chunks::<128>().0) {
            let twos: [_; 8] = each_pair(&load_all::<_, 16>(values), add_i16);
            let fours: [_; 4] = each_pair(&twos, word_pairs);
            *sums = each_pair(&each::<4>(|at| pairs_i16(fours[at])), pairs_i32);
        }
        // SAFETY: both types are 64 plain bytes.
        unsafe { transmute::<[[Register; 2]; 2], [i32; 16]>(sums) }
    }

    /// Eight tables at a time, by the formula of the portable tiers. A multiply takes its activation from a
    /// word of a vector, so a table costs 6 operations for two columns and 8 for four.
    #[inline(always)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        let [mut constant_terms, gain, weights @ ..]: [_; 6] = load_all(expansion_constants::<S>());
        for first in (0..S::TABLES).step_by(8) {
            let (mut even, mut rises) = ([splat(0); 8], [splat(0); 8]);
            // SAFETY: the loads are of these tables' values and starts, and the caller has aligned room for
            // the tables. The ARMv8.0 instructions touch only these registers.
            unsafe {
                if matches!(S::KIND, Kind::Ternary) {
                    constant_terms = load!(q, starts.as_ptr().add(first), 0);
                }
                let (from, mut values) = (rounded.as_ptr().add(first * S::GROUP), [splat(0); 4]);
                unroll!(AT in [0, 1, 2, 3] { if AT < S::GROUP { values[AT] = load!(q, from, 16 * AT) } });
                unroll!(T in [0, 1, 2, 3, 4, 5, 6, 7] { by_word!("dup {:v}.8h", lateout(vreg) even[T]; constant_terms, T) });
                unroll!(COLUMN in [0, 1, 2, 3] {
                    if const { COLUMN < S::GROUP } {
                        unroll!(T in [0, 1, 2, 3, 4, 5, 6, 7] {
                            by_word!("mla {:v}.8h, {:v}.8h", inlateout(vreg) even[T], in(vreg) weights[COLUMN];
                                values[T * S::GROUP / 8], (T * S::GROUP + COLUMN) % 8);
                        });
                    }
                });
                unroll!(T in [0, 1, 2, 3, 4, 5, 6, 7] {
                    by_word!("mul {:v}.8h, {:v}.8h", lateout(vreg) rises[T], in(vreg) gain;
                        values[T * S::GROUP / 8], T * S::GROUP % 8);
                });
                let odd = each::<8>(|table| add_i16(rises[table], even[table]));
                tables
                    .add(16 * first)
                    .cast::<[_; 8]>()
                    .write(each(|at| odd_bytes(even[at], odd[at])));
            }
        }
    }
}

#[inline(always)]
fn as_words(vectors: [Register; 4]) -> [MaybeUninit<i16>; 32] {
    // SAFETY: both types are 64 plain bytes.
    unsafe { transmute::<[Register; 4], [MaybeUninit<i16>; 32]>(vectors) }
}
