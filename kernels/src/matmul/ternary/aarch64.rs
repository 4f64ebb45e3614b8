//! `tq1_0.dot` on `neon` and `dotprod`, for a tile of 16 rows.
//!
//! ```text
//! for each of a block's 13 words, and each of its five digits:
//!     tripled = 3 × bytes, wrapping
//!     weights = the top bit of bytes − (tripled ≥ bytes)               this is the digit less 1
//!     for each token: accumulator += weights · four activations        `smlal` or `sdot`
//!     bytes = tripled
//! ```
//!
//! The last digit needs no multiply, as it is the third of 256 that the byte lies in. The five digits of a
//! vector take 15 operations, which the tokens share.

use super::block::WORDS;
use super::tile::{activations_at, tiles};
use crate::matmul::backend::{Backend, Task, loops};
use crate::matmul::dot::aarch64::{
    Grid, Headers, PREFETCH_BYTES, add_terms, load_halves, over_tile, terms,
};
use crate::matmul::dot::rounding::{Group, LongGroup, long_backend};
use crate::simd::aarch64::in_order::*;
use crate::simd::aarch64::{Dotprod, Neon};
use crate::simd::{Isa, enter, inlining};

pub(super) static NEON: Backend =
    long_backend::<Neon, Group, false>(tiles::<16, 2>(loops!(packed<Neon>, up to 3)));
pub(super) static DOTPROD: Backend =
    long_backend::<Neon, Group, false>(tiles::<16, 4>(loops!(packed<Dotprod>, up to 3)));

/// The bytes of one word of every row.
pub(super) const WORD: usize = 64;
pub(super) const BLOCK: usize = 13 * WORD + 32;

/// Vectors of bytes, whose digits are taken from the first on.
#[derive(Clone, Copy)]
pub(super) struct Bytes<const N: usize> {
    now: [Register; N],
    tripled: [Register; N],
}

impl<const N: usize> Bytes<N> {
    /// `left` digits are to be taken from each byte.
    #[inline(always)]
    pub fn new(now: [Register; N], left: usize) -> Self {
        Self { now, tripled: if left > 1 { each(|v| multiply_u8(now[v], splat(3))) } else { now } }
    }

    /// The bytes without their first digit, after which there are `left`.
    #[inline(always)]
    pub fn rest(self, left: usize) -> Self {
        Self::new(self.tripled, left)
    }

    /// The weights, from -1 to 1, that the first of the `left` digits stands for. It calls `between` where
    /// it would otherwise wait for a result.
    #[inline(always)]
    pub fn first(self, left: usize, between: impl FnOnce()) -> [Register; N] {
        let Self { now, tripled } = self;
        if left == 1 {
            let low = each::<N>(|v| at_least(splat(85), now[v]));
            let high = each::<N>(|v| at_least(now[v], splat(171)));
            between();
            return each(|v| subtract_i8(low[v], high[v]));
        }
        let no_carry = each::<N>(|v| at_least(tripled[v], now[v]));
        between();
        each(|v| add_top_bit(no_carry[v], now[v]))
    }
}

/// The offset of the activations that a digit meets, from a pointer that moves on by four with each word.
const fn offset(part: usize, digit: usize) -> usize {
    activations_at(part, digit, size_of::<Group>()) - 4 * [0, WORDS[0], WORDS[0] + WORDS[1]][part]
}

/// Whether the tier multiplies by `sdot`, on vectors of four columns of four rows. Without it, a vector has
/// two columns of eight rows, and a 16-bit lane holds half of a block's products, at most 128 × 127.
const fn has_dot<I: Isa>() -> bool {
    matches!(I::TIER, crate::Tier::Dotprod)
}

/// The pointer that [`load`] needs for a digit's activations. It is worked out one turn earlier.
#[inline(always)]
fn aim<I: Isa, const PART: usize, const DIGIT: usize>(group: *const u8) -> *const u8 {
    if has_dot::<I>() { group } else { advanced!(group, offset(PART, DIGIT)) }
}

/// Loads a digit's four activations, which have to exist.
#[inline(always)]
unsafe fn load<I: Isa, const PART: usize, const DIGIT: usize>(aimed: *const u8) -> Register {
    // SAFETY: passed on from the caller.
    unsafe {
        if has_dot::<I>() { load!(s, aimed, offset(PART, DIGIT)) } else { load_to_all(aimed) }
    }
}

/// Adds the products of the first or second half of a word's four vectors. It needs the tier.
#[inline(always)]
unsafe fn add_products<I: Isa, const TOKENS: usize>(
    sums: &mut Grid<4, TOKENS>,
    digits: [Register; 2],
    activations: [Register; TOKENS],
    half: usize,
) {
    if const { has_dot::<I>() } {
        for (sums, activations) in sums.iter_mut().zip(activations) {
            for v in [2 * half, 2 * half + 1] {
                // SAFETY: the caller vouches for the tier.
                sums[v] = unsafe { dot_by_lane(sums[v], digits[v % 2], activations, 0) };
            }
        }
    } else {
        update(sums, |sum, token, v| match v % 2 {
            0 => multiply_add_low(sum, digits[v / 2], activations[token]),
            _ => multiply_add_high(sum, digits[v / 2], activations[token]),
        });
    }
}

pub(super) unsafe fn packed<I: Isa, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of a tile and for as many groups of
    // each token.
    unsafe {
        enter!(*I::of(task.cpu), {
            inlining!(over_tile::<4, TOKENS>(task), |totals, _, block, groups| {
                let [from] = *block;
                let mut turns = Turns::start(from, *groups, ahead);
                unroll!(PART in [0, 1, 2] {
                    turns.activations = each(|token| load::<I, PART, 0>(aim::<I, PART, 0>(turns.groups[token])));
                    for _ in 0..WORDS[PART] {
                        turns.add_word::<I, PART>();
                    }
                });
                let mut sums = turns.sums;
                let halves = load_halves::<{ 13 * WORD }, 4>(from);
                let scales = Headers::apart(each(|token| load!(s, groups[token], 0)));
                advance::<BLOCK>(block);
                advance::<{ size_of::<LongGroup>() }>(groups);
                update(&mut sums, |sum, _, _| if has_dot::<I>() { sum } else { pairs_i16(sum) });
                add_terms(totals, terms(sums, from_i32, halves.map(from_f16), None, scales));
            });
        });
    }
}

/// A word's two pairs of vectors take turns. One's digits are made around the other's multiplies, so
/// that an in-order core waits for neither.
struct Turns<const TOKENS: usize> {
    sums: Grid<4, TOKENS>,
    pairs: [Bytes<2>; 2],
    /// The two operands of the next multiplies.
    digits: [Register; 2],
    activations: [Register; TOKENS],
    /// The next word to load, and the next line to prefetch.
    words: [*const u8; 2],
    groups: [*const u8; TOKENS],
}

/// The two pairs of the word at `from`, which has to exist.
#[inline(always)]
unsafe fn load_word(from: *const u8) -> Grid<2, 2> {
    // SAFETY: passed on from the caller.
    unsafe { [[load!(q, from, 0), load!(q, from, 16)], [load!(q, from, 32), load!(q, from, 48)]] }
}

/// The methods need the tier, a block of a tile and a group for each token.
impl<const TOKENS: usize> Turns<TOKENS> {
    #[inline(always)]
    unsafe fn start(block: *const u8, groups: [*const u8; TOKENS], ahead: usize) -> Self {
        // SAFETY: passed on from the caller.
        let [low, high] = unsafe { load_word(block) };
        let words = [advanced!(block, WORD), block.wrapping_add(ahead)];
        prefetch::<{ 13 * WORD }>(words[1]);
        let [low, high] = [Bytes::new(low, 5), Bytes::new(high, 5)];
        let mut sums = [[splat(0); 4]; TOKENS];
        let digits = low.first(5, || update(&mut sums, |_, _, _| zero()));
        let pairs = [low.rest(4), high];
        Self { sums, pairs, digits, activations: [splat(0); TOKENS], words, groups }
    }

    /// Adds a word's products and starts on the next word, unless this is the block's last. The activations
    /// that it loads at the end of a part are of no use, but lie within the group.
    #[inline(always)]
    #[allow(unused_assignments, reason = "the last turn has no next")]
    unsafe fn add_word<I: Isa, const PART: usize>(&mut self) {
        let Self { sums, pairs, digits, activations, words, groups } = self;
        let (count, mut word, mut aimed) =
            (if PART == 2 { 4 } else { 5 }, [[splat(0); 2]; 2], *groups);
        // SAFETY: passed on from the caller.
        unsafe {
            unroll!(TURN in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9] {
                const NEXT: usize = (TURN / 2 + 1) % 5;
                if const { PART == 2 && TURN == 7 } {
                    add_products::<I, _>(sums, *digits, *activations, 1);
                    prefetch::<0>(words[1]);
                } else if const { PART < 2 || TURN < 7 } {
                    let (pair, left) = (pairs[1 - TURN % 2], count - TURN.div_ceil(2) % 5);
                    *digits = pair.first(left, #[inline(always)] || {
                        if matches!(TURN, 8 | 9) {
                            pairs[TURN % 2] = Bytes::new(word[TURN % 2], 5);
                        }
                        add_products::<I, _>(sums, *digits, *activations, TURN % 2);
                    });
                    if TURN.is_multiple_of(2) {
                        if !has_dot::<I>() {
                            *activations = each(|token| swap_pairs(activations[token]));
                        }
                        aimed = groups.map(aim::<I, PART, NEXT>);
                    } else {
                        *activations = each(|token| load::<I, PART, NEXT>(aimed[token]));
                    }
                    if TURN == 7 {
                        word = load_word(words[0]);
                        prefetch::<0>(words[1]);
                        advance::<WORD>(words);
                        advance::<4>(groups);
                    }
                    pairs[1 - TURN % 2] = pair.rest(left - 1);
                }
            });
        }
    }
}
