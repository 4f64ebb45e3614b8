//! `tq1_0.dot` on `neon` and `dotprod`. The five digits of a vector take 16 operations, which the
//! tokens share.

use core::mem::transmute;

use super::tile::{WORDS, levels_at, tiles};
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::aarch64::{
    Grid, Headers, PREFETCH_BYTES, add_terms, load_halves, over_tile, terms,
};
use crate::matmul::dot::loops;
use crate::matmul::dot::rounding::{LongGroup, long_backend};
use crate::simd::Token;
use crate::simd::aarch64::in_order::*;
use crate::simd::aarch64::{Dotprod, Neon};

pub(super) static NEON: Backend =
    long_backend::<Neon>(tiles::<16, 2>(loops!(packed<Neon>, [1, 2])));
pub(super) static DOTPROD: Backend =
    long_backend::<Neon>(tiles::<16, 4>(loops!(packed<Dotprod>, [1, 2, 3])));

/// The levels of the first and of the second of two digits.
// SAFETY: any 16 bytes are a vector.
pub(super) const LEVELS: [Register; 2] = unsafe {
    transmute::<[[i8; 16]; 2], _>([
        [-1, -1, -1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0],
        [-1, 0, 1, -1, 0, 1, -1, 0, 1, 0, 0, 0, 0, 0, 0, 0],
    ])
};

/// The next two digits of each byte, as an index into [`LEVELS`]. It calls `between` where it would wait.
#[inline(always)]
pub(super) fn two_digits(bytes: [Register; 4], between: impl FnOnce()) -> [Register; 4] {
    let low = each::<4>(|v| multiply_low_u8(bytes[v], splat(9)));
    let high = each::<4>(|v| multiply_high_u8(bytes[v], splat(9)));
    between();
    each(|v| high_bytes(low[v], high[v]))
}

pub(super) trait Digits: Token {
    /// What the first half of the multiplies takes for four levels, or the second for that.
    fn spread(levels: Register, half: usize) -> Register;
    /// Half of the products of a word's four vectors. It needs the tier.
    unsafe fn add<const TOKENS: usize>(
        sums: &mut Grid<4, TOKENS>,
        digits: [Register; 4],
        levels: [Register; TOKENS],
        half: usize,
    );
    fn to_lanes(sums: Register) -> Register;
}

/// A vector has two columns of eight rows. A 16-bit lane holds half of a block's products.
impl Digits for Neon {
    #[inline(always)]
    fn spread(levels: Register, half: usize) -> Register {
        if half == 0 { first_lane(levels) } else { swap_pairs(levels) }
    }

    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(
        sums: &mut Grid<4, TOKENS>,
        digits: [Register; 4],
        levels: [Register; TOKENS],
        half: usize,
    ) {
        update(sums, |sum, token, v| match v % 2 {
            0 => multiply_add_low(sum, digits[2 * half + v / 2], levels[token]),
            _ => multiply_add_high(sum, digits[2 * half + v / 2], levels[token]),
        });
    }

    #[inline(always)]
    fn to_lanes(sums: Register) -> Register {
        pairs_i16(sums)
    }
}

impl Digits for Dotprod {
    #[inline(always)]
    fn spread(levels: Register, _: usize) -> Register {
        levels
    }

    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(
        sums: &mut Grid<4, TOKENS>,
        digits: [Register; 4],
        levels: [Register; TOKENS],
        half: usize,
    ) {
        for (sums, levels) in sums.iter_mut().zip(levels) {
            for v in [2 * half, 2 * half + 1] {
                // SAFETY: the caller vouches for the tier.
                sums[v] = unsafe { dot_by_lane(sums[v], digits[v], levels, 0) };
            }
        }
    }

    #[inline(always)]
    fn to_lanes(sums: Register) -> Register {
        sums
    }
}

pub(super) unsafe fn packed<D: Digits, const TOKENS: usize>(task: &Task<*const u8>) {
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
                        add_terms(totals, terms(sums, from_i32, halves.map(from_f16), None, Headers::apart(scales)));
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
        let (nine, tables) = (splat(9), LEVELS);
        unroll!(FIRST in [0, 2, 4] {
            if const { PART + FIRST < 6 } {
                let mut levels = [[splat(0); TOKENS]; 2];
                levels[0] = each(|token| load!(s, groups[token], levels_at(PART, FIRST)));
                if FIRST < 4 {
                    levels[1] = each(|token| load!(s, groups[token], levels_at(PART, FIRST + 1)));
                }
                let spread = |levels: [Register; TOKENS], half| each(|token| D::spread(levels[token], half));
                let mut a = levels[0];
                let two = two_digits(bytes, || a = spread(a, 0));
                if const { PART + FIRST < 4 } {
                    bytes = each(|v| multiply_u8(bytes[v], nine));
                }
                let first = each(|v| look_up(tables[0], two[v]));
                let b = spread(a, 1);
                if const { FIRST < 4 } {
                    let second = each(|v| look_up(tables[1], two[v]));
                    D::add(sums, first, a, 0);
                    let c = spread(levels[1], 0);
                    D::add(sums, first, b, 1);
                    let d = spread(c, 1);
                    D::add(sums, second, c, 0);
                    D::add(sums, second, d, 1);
                } else {
                    D::add(sums, first, a, 0);
                    D::add(sums, first, b, 1);
                }
            }
        });
    }
}
