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

use core::arch::x86_64::*;

use crate::matmul::backend::Backend;
use crate::matmul::lut::tile::RowOrder;
use crate::matmul::lut::{Scheme, Summary, TileTask, assemble, summary};
use crate::simd::enter;
use crate::simd::unroll;
use crate::simd::x86::Avx512;
use crate::simd::{Isa, prefetch};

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
    const { &assemble::<S, Avx512, Avx512>(&[mul::<S, 1>, mul::<S, 2>, mul::<S, 3>, mul::<S, 4>]) }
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
    // SAFETY: the driver vouches for the tier. The task covers the tile, `N` tokens' tables
    // and their outputs.
    unsafe {
        enter!(*Avx512::of(task.cpu), {
            let output = |token: usize, vector: usize| task.output(token).wrapping_add(16 * vector);
            let mut sums = [[_mm512_setzero_ps(); VECTORS]; N];
            if task.resume {
                for (token, sums) in sums.iter_mut().enumerate() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = _mm512_loadu_ps(output(token, vector));
                    }
                }
            }
            for block in 0..task.blocks {
                add_block::<S, N>(task, block, &mut sums);
            }
            for (token, sums) in sums.iter().enumerate() {
                for (vector, &sum) in sums.iter().enumerate() {
                    // Turns an infinity into NaN.
                    let sum = _mm512_add_ps(sum, _mm512_sub_ps(sum, sum));
                    _mm512_storeu_ps(output(token, vector), sum);
                }
            }
        });
    }
}

/// Adds one block's share to `sums`.
///
/// # Safety
///
/// The conditions of [`mul`], from which it must be inlined.
#[inline(always)]
unsafe fn add_block<S: Scheme, const N: usize>(
    task: &TileTask,
    block: usize,
    sums: &mut [[__m512; VECTORS]; N],
) {
    // SAFETY: every offset stays within this block of the tile or of a token's tables.
    unsafe {
        let weights = task.weights.add(block * ROWS * S::BLOCK_BYTES);
        let (nibble, table_of_byte) = (_mm512_set1_epi8(15), _mm512_set1_epi32(0x3020_1000));

        let words = S::CODE_BYTES / 4;
        let ahead = weights.wrapping_add(task.cpu.prefetch_distance(PREFETCH_BYTES));
        let word_share = (ROWS * S::BLOCK_BYTES / words).min(64 * WORD_LINES);
        let mut dots = [[_mm512_setzero_si512(); VECTORS]; N];
        if !S::SUB_SCALED {
            for (token, dots) in dots.iter_mut().enumerate() {
                *dots =
                    [_mm512_set1_epi32(summary::<S>(task.prepared_block::<S>(token, block)).bias);
                        VECTORS];
            }
        }
        for run in 0..S::CODE_BYTES / 16 {
            let mut factors = [_mm512_set1_epi8(1); VECTORS];
            if S::SUB_SCALED {
                for (vector, factors) in factors.iter_mut().enumerate() {
                    *factors = _mm512_and_si512(load_word(weights, 16 + run, vector), nibble);
                }
            }
            for word in 4 * run..4 * run + 4 {
                prefetch(ahead.wrapping_add(word * word_share), 64 * WORD_LINES);
                let mut indices = [nibble; VECTORS];
                unroll!(HIGH in [0, 1] {
                    for (vector, indices) in indices.iter_mut().enumerate() {
                        let mut codes = load_word(weights, word, vector);
                        if HIGH == 1 {
                            codes = _mm512_srli_epi16::<4>(codes);
                        }
                        *indices = _mm512_ternarylogic_epi32::<0xea>(codes, nibble, table_of_byte);
                    }
                    for (token, dots) in dots.iter_mut().enumerate() {
                        let tables = task.prepared_block::<S>(token, block);
                        let tables = _mm512_load_si512(tables.add(64 * (2 * word + HIGH)).cast());
                        for vector in 0..VECTORS {
                            let entries = _mm512_permutexvar_epi8(indices[vector], tables);
                            dots[vector] = if S::SUB_SCALED {
                                _mm512_dpbusd_epi32(dots[vector], factors[vector], entries)
                            } else {
                                _mm512_dpbusd_epi32(dots[vector], entries, factors[vector])
                            };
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
            let scales = weights.add(S::SCALES_AT * ROWS + 32 * vector);
            for token in 0..N {
                let summary = summary::<S>(task.prepared_block::<S>(token, block));
                let mut dot = dots[token][vector];
                let dot = if S::SUB_SCALED {
                    let mins = apply_half_sums(&mut dot, weights, vector, summary);
                    _mm512_sub_ps(scaled(dot, scales), scaled(mins, scales.add(2 * ROWS)))
                } else {
                    scaled(dot, scales)
                };
                let share = _mm512_mul_ps(dot, _mm512_set1_ps(summary.scale));
                sums[token][vector] = _mm512_add_ps(sums[token][vector], share);
            }
        }
    }
}

#[inline(always)]
unsafe fn load_word(weights: *const u8, word: usize, vector: usize) -> __m512i {
    // SAFETY: the caller names a word and a vector within its block.
    unsafe { _mm512_loadu_si512(weights.add(word * WORD_BYTES + 64 * vector).cast()) }
}

/// `dots` times the 16 f16 values at `scales`.
#[inline(always)]
unsafe fn scaled(dots: __m512i, scales: *const u8) -> __m512 {
    // SAFETY: the caller has the values there.
    unsafe {
        _mm512_mul_ps(_mm512_cvtepi32_ps(dots), _mm512_cvtph_ps(_mm256_loadu_si256(scales.cast())))
    }
}

/// Adds the sub-scales' share of the sub-block sums to `dots`, and returns the mins' share.
#[inline(always)]
unsafe fn apply_half_sums(
    dots: &mut __m512i,
    weights: *const u8,
    vector: usize,
    summary: &Summary,
) -> __m512i {
    // SAFETY: the caller's block has sub-scales, which are its words 16 to 19.
    unsafe {
        let nibble = _mm512_set1_epi8(15);
        let (mut by_scales, mut by_mins) = (_mm512_setzero_si512(), _mm512_setzero_si512());
        for run in 0..4 {
            let nibbles = load_word(weights, 16 + run, vector);
            let half_sums =
                _mm512_set1_epi32(summary.half_sums.as_ptr().cast::<i32>().add(run).read());
            let mins = _mm512_and_si512(_mm512_srli_epi16::<4>(nibbles), nibble);
            by_scales =
                _mm512_dpbusd_epi32(by_scales, _mm512_and_si512(nibbles, nibble), half_sums);
            by_mins = _mm512_dpbusd_epi32(by_mins, mins, half_sums);
        }
        // Both are at most 16 × 15 × 127, so their low 16 bits are the whole of them.
        *dots = _mm512_dpwssd_epi32(*dots, by_scales, _mm512_set1_epi32(3 * summary.step));
        _mm512_madd_epi16(by_mins, _mm512_set1_epi32(2 * summary.step))
    }
}
