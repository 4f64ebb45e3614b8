//! `tq1_0.dot` on `i8mm`, with `dotprod`'s tiles and its way to take digits. A pass takes four rows. It
//! regroups each *stretch* of four words so that a vector holds eight columns of two rows, and then a digit
//! costs 4 `smmla` for each pair of tokens. Up to eight tokens share the digits. A sum is at most 256 × 127.

use super::aarch64::{BLOCK, Bytes, WORD, packed};
use super::tile::{activations_at, tiles};
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::aarch64::i8mm::squares::Squares;
use crate::matmul::dot::aarch64::rounding::pair_long_groups;
use crate::matmul::dot::aarch64::{PREFETCH_BYTES, add_terms, load_halves, over_tile, terms};
use crate::matmul::dot::rounding::{Group, LongGroup, long_backend};
use crate::simd::aarch64::in_order::*;
use crate::simd::aarch64::{Dotprod, Neon};
use crate::simd::inlining;

pub(super) static BACKEND: Backend = Backend {
    prepare_paired: Some(pair_long_groups::<false>),
    ..long_backend::<Neon, Group, false>(tiles::<16, 4>(&[
        packed::<Dotprod, 1>,
        paired::<2>,
        paired::<4>,
        paired::<6>,
        paired::<8>,
    ]))
};

/// The offset of the 16 activations that meet a digit of a stretch of four words. The first two stretches
/// make up the first part.
const fn stretch_activations(stretch: usize, digit: usize) -> usize {
    activations_at(stretch.saturating_sub(1), digit, size_of::<Group>())
        + if stretch == 1 { 16 } else { 0 }
}

#[target_feature(enable = "dotprod,i8mm")]
#[allow(unused_assignments, reason = "the last digit has no next")]
unsafe fn paired<const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for `blocks` blocks of a tile and for as many groups of each pair.
    unsafe {
        inlining!(over_tile::<1, TOKENS>(task), |totals, first, [block], groups| {
            if ahead != 0 {
                let share = block.wrapping_add(ahead + first * BLOCK / 16);
                crate::simd::prefetch(share, BLOCK / 4);
            }
            let (from, mut squares) = (block.add(4 * first), Squares::<1, TOKENS>::start(&[0; 4]));
            unroll!(STRETCH in [0, 1, 2, 3] {
                let count = if STRETCH < 3 { 5 } else { 1 };
                let mut bytes = Bytes::new(stretch::<STRETCH>(from), count);
                unroll!(DIGIT in [0, 1, 2, 3, 4] {
                    if const { STRETCH < 3 || DIGIT == 0 } {
                        const AT: usize = stretch_activations(STRETCH, DIGIT);
                        let low = Squares::<1, TOKENS>::words::<AT>(groups);
                        let high = Squares::<1, TOKENS>::words::<{ AT + 8 }>(groups);
                        let digits = bytes.first(count - DIGIT, || {});
                        bytes = bytes.rest(count - DIGIT - 1);
                        squares.add(&digits[..2], low);
                        squares.add(&digits[2..], high);
                    }
                });
            });
            let halves = load_halves::<{ 13 * WORD }, 1>(block.add(2 * first));
            let scales = Squares::<1, TOKENS>::headers(groups);
            Squares::<1, TOKENS>::advance::<{ size_of::<LongGroup>() }>(groups);
            *block = block.add(BLOCK);
            let block_scales = [from_f16(halves[0])];
            add_terms(totals, terms(squares.parted(), from_i32, block_scales, None, scales));
        });
    }
}

/// A stretch of four rows, as four vectors: its first eight bytes of rows 0 and 1 and of rows 2 and 3, then
/// its other eight. The last stretch is only one word, with four digits in a byte. Multiplying that word by
/// 1, 3, 9 and 27 makes four words whose first digits are those.
#[inline(always)]
unsafe fn stretch<const STRETCH: usize>(from: *const u8) -> [Register; 4] {
    let mut words = [splat(0); 4];
    unroll!(AT in [0, 1, 2, 3] {
        words[AT] = match STRETCH < 3 || AT == 0 {
            // SAFETY: the caller vouches for the rows' place in each of the 13 words.
            true => unsafe { load!(q, from, WORD * (4 * STRETCH + AT)) },
            false => multiply_u8(words[0], splat([1, 3, 9, 27][AT])),
        };
    });
    each(|at| match at % 2 {
        0 => low_lanes(words[at], words[at + 1]),
        _ => high_lanes(words[at - 1], words[at]),
    })
}
