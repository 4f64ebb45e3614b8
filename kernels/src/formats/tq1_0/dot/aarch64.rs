//! `tq1_0.dot` on `neon` and `dotprod`. The five digits of a vector take 16 operations, which the
//! tokens share.

use core::arch::aarch64::{vld2q_dup_u16, vreinterpretq_u8_u16};
use core::mem::transmute;

use super::tile::{WORDS, levels_at, tiles};
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::aarch64::{Grid, PREFETCH_BYTES, add_terms, load_halves, over_tile};
use crate::matmul::dot::loops;
use crate::matmul::dot::rounding::{LongGroup, long_backend};
use crate::simd::Token;
use crate::simd::aarch64::in_order::*;
use crate::simd::aarch64::{Dotprod, Neon};

pub(super) static NEON: Backend =
    long_backend::<Neon>(tiles::<16, 2>(loops!(packed<Neon>, [1, 2, 3])));
pub(super) static DOTPROD: Backend =
    long_backend::<Neon>(tiles::<16, 4>(loops!(packed<Dotprod>, [1, 2, 3])));

/// The levels of the first and of the second of two digits.
// SAFETY: any 16 bytes are a vector.
const LEVELS: [Register; 2] = unsafe {
    transmute::<[[i8; 16]; 2], _>([
        [-1, -1, -1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0],
        [-1, 0, 1, -1, 0, 1, -1, 0, 1, 0, 0, 0, 0, 0, 0, 0],
    ])
};

trait Digits: Token {
    /// Adds the products of a word's four vectors with each token's four levels.
    unsafe fn add<const TOKENS: usize>(
        sums: &mut Grid<4, TOKENS>,
        digits: [Register; 4],
        levels: [*const u8; TOKENS],
    );
    fn to_lanes(sums: Register) -> Register;
}

/// A vector has two columns of eight rows. A 16-bit lane holds half of a block's products.
impl Digits for Neon {
    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(
        sums: &mut Grid<4, TOKENS>,
        digits: [Register; 4],
        levels: [*const u8; TOKENS],
    ) {
        // SAFETY: the caller vouches for four aligned bytes.
        let pairs = levels.map(|from| unsafe {
            let pairs = vld2q_dup_u16(from.cast());
            [vreinterpretq_u8_u16(pairs.0), vreinterpretq_u8_u16(pairs.1)]
        });
        unroll!(PAIR in [0, 1] {
            update(sums, |sum, token, v| match v % 2 {
                0 => multiply_add_low(sum, digits[2 * PAIR + v / 2], pairs[token][PAIR]),
                _ => multiply_add_high(sum, digits[2 * PAIR + v / 2], pairs[token][PAIR]),
            });
        });
    }

    #[inline(always)]
    fn to_lanes(sums: Register) -> Register {
        pairs_i16(sums)
    }
}

impl Digits for Dotprod {
    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(
        sums: &mut Grid<4, TOKENS>,
        digits: [Register; 4],
        levels: [*const u8; TOKENS],
    ) {
        for (sums, from) in sums.iter_mut().zip(levels) {
            // SAFETY: the caller vouches for the tier and for four aligned bytes.
            unsafe {
                let four = transmute::<[u32; 4], Register>([from.cast::<u32>().read(), 0, 0, 0]);
                for (sum, digits) in sums.iter_mut().zip(digits) {
                    *sum = dot_by_lane(*sum, digits, four, 0);
                }
            }
        }
    }

    #[inline(always)]
    fn to_lanes(sums: Register) -> Register {
        sums
    }
}

unsafe fn packed<D: Digits, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of a tile and for as many groups of
    // each token.
    unsafe {
        D::of(task.cpu).enter(
            #[inline(always)]
            || {
                over_tile::<4, TOKENS>(
                    task,
                    #[inline(always)]
                    |totals, _, [from], groups| {
                        let mut sums = [[splat(0); 4]; TOKENS];
                        unroll!(PART in [0, 1, 2] {
                            for word in 0..WORDS[PART] {
                                prefetch::<0>(from.wrapping_add(ahead));
                                add_word::<D, PART, TOKENS>(&mut sums, *from, groups.map(|group| group.add(4 * word)));
                                *from = from.add(64);
                            }
                        });
                        let (halves, scales) = (load_halves::<0, 4>(*from), each(|token| load!(s, groups[token], 0)));
                        *from = from.add(32);
                        advance::<{ size_of::<LongGroup>() }>(groups);
                        update(&mut sums, |sum, _, _| D::to_lanes(sum));
                        add_terms(totals, sums, halves.map(from_f16), None, scales);
                    },
                );
            },
        );
    }
}

#[inline(always)]
#[allow(unused_assignments, reason = "the last pair has no next")]
unsafe fn add_word<D: Digits, const PART: usize, const TOKENS: usize>(
    sums: &mut Grid<4, TOKENS>,
    from: *const u8,
    groups: [*const u8; TOKENS],
) {
    // SAFETY: the caller vouches for the tier, the word and the groups.
    unsafe {
        let mut bytes =
            [load!(q, from, 0), load!(q, from, 16), load!(q, from, 32), load!(q, from, 48)];
        let nine = splat(9);
        unroll!(FIRST in [0, 2, 4] {
            if const { PART + FIRST < 6 } {
                let low = each::<4>(|v| multiply_low_u8(bytes[v], nine));
                let high = each::<4>(|v| multiply_high_u8(bytes[v], nine));
                let two = each::<4>(|v| high_bytes(low[v], high[v]));
                if const { PART + FIRST < 4 } {
                    bytes = each(|v| multiply_u8(bytes[v], nine));
                }
                let levels = |digit| groups.map(|group| group.add(levels_at(PART, digit)));
                let first = each(|v| look_up(LEVELS[0], two[v]));
                let second = if FIRST < 4 { each(|v| look_up(LEVELS[1], two[v])) } else { first };
                D::add(sums, first, levels(FIRST));
                if FIRST < 4 {
                    D::add(sums, second, levels(FIRST + 1));
                }
            }
        });
    }
}
