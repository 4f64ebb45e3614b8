//! The table kernels on AVX-512. A lane is a row, and holds a *word* of four bytes of its codes.
//!
//! ```text
//! one block of a tile   | word 0 of row 0, of row 1, ... of row 63 | word 1 of each row | ... | f16 scales |
//!
//! for each word, its low nibbles and then its high ones:
//!     indices = nibbles | 16 × the byte's place in its word                 shared by the tokens
//!     for each token:
//!         entries = vpermb(indices, four tables)
//!         sum = vpdpbusd(sum, entries, ones or the four sub-block scales)
//! ```
//!
//! A vector of codes is 16 rows by 8 nibbles. It takes 3 operations to split and 4 for each token. No sum
//! can overflow: a block's is below 2^20.

use core::arch::x86_64::__m512;

use super::portable::over_tile;
use super::tile::RowOrder;
use super::{Scheme, TileTask, assemble, summary};
use crate::matmul::backend::{Backend, loops};
use crate::simd::x86::Avx512;
use crate::simd::{Integers, Isa, Portable, Vector, inlining, prefetch, unroll};

const ROWS: usize = 64;
/// The vectors that hold one word of every row.
const VECTORS: usize = ROWS / 16;
/// One 32-bit word of every row.
const WORD_BYTES: usize = 4 * ROWS;
/// How far ahead of its reads the weights are fetched.
const PREFETCH_BYTES: usize = 8192;
/// The cache lines that are fetched for each word of codes: its own four, and a share of the scales.
const WORD_LINES: usize = 5;

pub(crate) fn backend<S: Scheme>() -> &'static Backend {
    const { &assemble::<S, Avx512, Avx512>(loops!(mul<S>, up to 4)) }
}

impl RowOrder for Avx512 {
    const ROWS: usize = ROWS;

    #[inline(always)]
    fn row_place(row: usize) -> usize {
        4 * row
    }

    /// The bytes of a word of codes are four apart in the block. That puts them in four sub-blocks,
    /// whose scales are one word, and matches the order of the tables.
    #[inline(always)]
    fn byte_place<S: Scheme>(byte: usize) -> usize {
        if byte < S::CODE_BYTES {
            (byte / 16 * 4 + byte % 4) * WORD_BYTES + byte / 4 % 4
        } else {
            byte / 4 * WORD_BYTES + byte % 4
        }
    }
}

/// Multiplies a tile by `N` tokens.
unsafe fn mul<S: Scheme, const N: usize>(task: &TileTask) {
    // SAFETY: the driver vouches for the tier and the task. Every offset stays within one block of the tile
    // or of a token's tables. Any sub-block scales are the block's words 16 to 19.
    unsafe {
        inlining!(over_tile::<S, Avx512, N>(task, N), |isa, weights, index, totals| {
            let (zero, words) = (isa.zero(), S::CODE_BYTES / 4);
            let (nibble, table_of_byte) = (zero.all_u8(15), zero.all_bits(0x3020_1000));
            let word_at = |word: usize, vector: usize| weights.add(word * WORD_BYTES + 64 * vector);
            let summary = |token| summary::<S>(task.prepared_block::<S>(token, index));
            let ahead = weights.wrapping_add(task.cpu.prefetch_distance(PREFETCH_BYTES));
            let word_share = (ROWS * S::BLOCK_BYTES / words).min(64 * WORD_LINES);

            let mut sums = [[zero; VECTORS]; N];
            for (token, sums) in sums.iter_mut().enumerate().filter(|_| !S::SUB_SCALED) {
                *sums = [zero.all_i32(summary(token).bias); VECTORS];
            }
            for run in 0..words / 4 {
                let mut factors = [zero.all_u8(1); VECTORS];
                for (vector, factors) in factors.iter_mut().enumerate().filter(|_| S::SUB_SCALED) {
                    *factors = nibble.and_bits(__m512::read(word_at(16 + run, vector)));
                }
                for word in 4 * run..4 * run + 4 {
                    prefetch(ahead.wrapping_add(word * word_share), 64 * WORD_LINES);
                    unroll!(HIGH in [0, 1] {
                        let mut indices = [zero; VECTORS];
                        for (vector, indices) in indices.iter_mut().enumerate() {
                            let codes = __m512::read(word_at(word, vector)).shift_right(4 * HIGH as u32);
                            *indices = codes.and_bits(nibble).or_bits(table_of_byte);
                        }
                        for (token, sums) in sums.iter_mut().enumerate() {
                            let tables = __m512::read(task.prepared_block::<S>(token, index).add(64 * (2 * word + HIGH)));
                            for v in 0..VECTORS {
                                // On this tier the lookup reaches all 64 bytes.
                                let entries = tables.look_up_nibbles(indices[v]);
                                let bytes = if S::SUB_SCALED { [factors[v], entries] } else { [entries, factors[v]] };
                                sums[v] = isa.add_byte_dots(sums[v], bytes);
                            }
                        }
                    });
                }
            }

            for vector in 0..VECTORS {
                if S::SUB_SCALED {
                    // The rest of the block and a little more. L3 falls behind if these steps fetch nothing.
                    prefetch(ahead.wrapping_add(words * word_share + 3 * 64 * vector), 3 * 64);
                }
                let scales = weights.add(S::SCALES_AT * ROWS).cast::<u16>().add(16 * vector);
                for token in 0..N {
                    let (summary, sum) = (summary(token), sums[token][vector]);
                    let term = if const { S::SUB_SCALED } {
                        // Both sums are at most 16 × 15 × 127, so their low words are the whole of them.
                        let (mut by_scales, mut by_mins) = (zero, zero);
                        for run in 0..4 {
                            let both = __m512::read(word_at(16 + run, vector));
                            let halves =
                                Integers::broadcast(summary.half_sums.as_ptr().add(4 * run).cast());
                            by_scales =
                                isa.add_byte_dots(by_scales, [both.and_bits(nibble), halves]);
                            by_mins = isa.add_byte_dots(
                                by_mins,
                                [both.shift_right(4).and_bits(nibble), halves],
                            );
                        }
                        let sum =
                            isa.add_word_dots(sum, [by_scales, zero.all_i32(3 * summary.step)]);
                        let mins = by_mins.dot_words(zero.all_i32(2 * summary.step)).to_f32();
                        sum.to_f32()
                            .mul(Vector::load_f16(scales))
                            .sub(mins.mul(Vector::load_f16(scales.add(ROWS))))
                    } else {
                        sum.to_f32().mul(Vector::load_f16(scales))
                    };
                    totals[token][vector] =
                        totals[token][vector].add(term.mul(zero.all(summary.scale)));
                }
            }
        })
    }
}
