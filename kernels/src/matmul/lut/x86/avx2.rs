//! The table kernels on AVX2: `vpshufb` reads one table for 32 rows.
//!
//! Widening each entry to add it would take three operations. Two suffice: a wrapping sum keeps
//! the low bits of the total, a tree of rounded averages keeps the high bits, and together they give
//! it exactly (see [`Tally`]). So 32 lookups cost 3 operations for each token, and 1.5 to split the
//! nibbles, which the tokens share.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::MaybeUninit;

use crate::matmul::backend::Backend;
use crate::matmul::lut::expand::table_place;
use crate::matmul::lut::tile::Tile;
use crate::matmul::lut::{Scheme, TileTask, assemble, summary};
use crate::simd::unroll;
use crate::simd::x86::Avx2;
use crate::simd::{Token, prefetch};

const ROWS: usize = 32;
/// How far ahead of its reads the weights are fetched. Any further, and with a token's tables they
/// outgrow an L1 cache of 32 KiB before they are used.
const PREFETCH_BYTES: usize = 3072;

pub(crate) fn backend<S: Scheme>() -> &'static Backend {
    const {
        if S::SUB_SCALED {
            &assemble::<S, Avx2>(&[
                mul::<S, 1>,
                mul::<S, 2>,
                mul::<S, 3>,
                mul::<S, 4>,
                mul::<S, 5>,
                mul::<S, 6>,
                mul::<S, 7>,
                mul::<S, 8>,
            ])
        } else {
            &assemble::<S, Avx2>(&[mul::<S, 1>, mul::<S, 2>, mul::<S, 3>, mul::<S, 4>])
        }
    }
}

impl Tile for Avx2 {
    const ROWS: usize = ROWS;

    /// Widening works within 128-bit lanes. This order undoes that, so the sums come out by row.
    #[inline(always)]
    fn row_place(row: usize) -> usize {
        row / 4 % 2 * 16 + row / 8 * 4 + row % 4
    }
}

/// A 16-bit integer for each row.
type Words = [__m256i; 2];
/// A float for each row.
type Floats = [__m256; 4];

/// The sum of 2^k unsigned bytes, for each row.
///
/// Each level of averages rounds up by at most a half, so `mean × 2^k` exceeds the sum by at most
/// `k × 2^(k-1)`: 80 for 32 bytes. That fits in a byte, and so `low` tells how much it is. `low` is
/// summed two rows to a word, so it holds the same carries between them as `mean` shifted in words.
#[derive(Clone, Copy)]
struct Tally {
    mean: __m256i,
    low: __m256i,
}

impl Tally {
    /// The add is assembly because the compiler would move them all to the end and spill.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn merge(self, other: Self) -> Self {
        let low;
        // SAFETY: the instruction touches only its registers.
        unsafe {
            asm!(
                "vpaddw {}, {}, {}",
                lateout(ymm_reg) low,
                in(ymm_reg) self.low,
                in(ymm_reg) other.low,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        Self { mean: _mm256_avg_epu8(self.mean, other.mean), low }
    }

    /// How much `mean × 2^K` exceeds the sum of 2^`K` bytes.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn excess<const K: i32>(self) -> __m256i {
        _mm256_sub_epi16(_mm256_slli_epi16::<K>(self.mean), self.low)
    }
}

/// Multiplies a tile by `N` tokens.
unsafe fn mul<S: Scheme, const N: usize>(task: &TileTask) {
    // SAFETY: the driver vouches for the tier. The task covers the tile, `N` tokens' tables
    // and their outputs.
    unsafe {
        Avx2::of(task.cpu).enter(
            #[inline(always)]
            || {
                let mut sums = [[_mm256_setzero_ps(); 4]; N];
                if task.resume {
                    for (token, sums) in sums.iter_mut().enumerate() {
                        *sums = task.output(token).cast::<Floats>().read_unaligned();
                    }
                }
                for block in 0..task.blocks {
                    if S::SUB_SCALED {
                        add_sub_scaled_block::<S, N>(task, block, &mut sums);
                    } else {
                        add_block::<S, N>(task, block, &mut sums);
                    }
                }
                for (token, mut sums) in sums.into_iter().enumerate() {
                    for sum in &mut sums {
                        // Turns an infinity into NaN.
                        *sum = _mm256_add_ps(*sum, _mm256_sub_ps(*sum, *sum));
                    }
                    task.output(token).cast::<Floats>().write_unaligned(sums);
                }
            },
        );
    }
}

/// Splits bytes `4 × octet..` of every row into eight vectors of nibbles, and prefetches the same
/// bytes of `ahead`.
#[inline(always)]
unsafe fn nibbles(weights: *const u8, ahead: *const u8, octet: usize) -> [__m256i; 8] {
    // SAFETY: the caller names an octet within its block.
    unsafe {
        let (codes, nibble) = (weights.add(4 * ROWS * octet), _mm256_set1_epi8(15));
        let mut nibbles = [nibble; 8];
        unroll!(BYTE in [0, 1, 2, 3] {
            if BYTE.is_multiple_of(2) {
                prefetch(ahead.wrapping_add((4 * octet + BYTE) * ROWS), 2 * ROWS);
            }
            let bytes = _mm256_loadu_si256(codes.add(BYTE * ROWS).cast());
            nibbles[2 * BYTE] = _mm256_and_si256(bytes, nibble);
            nibbles[2 * BYTE + 1] = _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), nibble);
        });
        nibbles
    }
}

/// Tallies the entries that `nibbles` select from tables `8 × octet..` of a prepared block.
#[inline(always)]
unsafe fn look_up(nibbles: &[__m256i; 8], prepared: *const u8, octet: usize) -> Tally {
    // SAFETY: the caller names an octet within its block.
    unsafe {
        let tables = prepared.add(16 * table_place(8 * octet, 2));
        macro_rules! entry {
            ($table:literal) => {{
                let table = _mm_load_si128(tables.add(16 * table_place($table, 2)).cast());
                let table = _mm256_broadcastsi128_si256(table);
                let entry = _mm256_shuffle_epi8(table, nibbles[$table]);
                Tally { mean: entry, low: entry }
            }};
        }
        let first = entry!(0).merge(entry!(1)).merge(entry!(2).merge(entry!(3)));
        first.merge(entry!(4).merge(entry!(5)).merge(entry!(6).merge(entry!(7))))
    }
}

/// Adds one block's share to `sums`. Its 16-bit totals are at most 128 × 255.
#[inline(always)]
unsafe fn add_block<S: Scheme, const N: usize>(
    task: &TileTask,
    block: usize,
    sums: &mut [Floats; N],
) {
    // SAFETY: every offset stays within this block of the tile or of a token's tables.
    unsafe {
        let weights = task.weights.add(block * ROWS * S::BLOCK_BYTES);
        let ahead = weights.wrapping_add(task.cpu.prefetch_distance(PREFETCH_BYTES));
        let (zero, mean_and_excess) = (_mm256_setzero_si256(), _mm256_set1_epi16(-256 + 32));
        let mut totals = [[zero; 2]; N];
        debug_assert!(N <= 4, "the loop over tokens is unrolled for four");
        for run in 0..S::CODE_BYTES / 16 {
            let mut halves = [[Tally { mean: zero, low: zero }; 2]; N];
            unroll!(OCTET in [0, 1, 2, 3] {
                let nibbles = nibbles(weights, ahead, 4 * run + OCTET);
                unroll!(TOKEN in [0, 1, 2, 3] {
                    if TOKEN < N {
                        let prepared = task.prepared_block::<S>(TOKEN, block);
                        let tally = look_up(&nibbles, prepared, 4 * run + OCTET);
                        let half = &mut halves[TOKEN][OCTET / 2];
                        *half = if OCTET % 2 == 1 { half.merge(tally) } else { tally };
                        if OCTET == 3 {
                            let whole = halves[TOKEN][0].merge(halves[TOKEN][1]);
                            let both = interleave_bytes(whole.mean, whole.excess::<5>());
                            add_dots(&mut totals[TOKEN], both, [mean_and_excess; 2]);
                        }
                    }
                });
            });
        }

        prefetch(ahead.wrapping_add(S::SCALES_AT * ROWS), (S::BLOCK_BYTES - S::SCALES_AT) * ROWS);
        let scales = load_scales(weights.add(S::SCALES_AT * ROWS));
        for (token, (sums, &totals)) in sums.iter_mut().zip(&totals).enumerate() {
            let summary = summary::<S>(task.prepared_block::<S>(token, block));
            // Under this high half, a 16-bit total is the float 2^23 plus itself.
            let totals = interleave_words(totals, [_mm256_set1_epi16(0x4b00); 2]);
            let excess = _mm256_set1_ps(((1 << 23) - summary.bias) as f32);
            for (vector, sum) in sums.iter_mut().enumerate() {
                let total = _mm256_sub_ps(_mm256_castsi256_ps(totals[vector]), excess);
                let dot = _mm256_mul_ps(total, scales[vector]);
                *sum = _mm256_add_ps(*sum, _mm256_mul_ps(dot, _mm256_set1_ps(summary.scale)));
            }
        }
    }
}

/// [`add_block`] with sub-scales, which `vpmaddubsw` applies to two sub-blocks at a time. The sums
/// of means reach 16 × 15 × 255, which is within 16 bits once the entries' 128 is taken off.
///
/// Only one token's sums fit in registers. So a batch splits the block's nibbles onto the stack, and
/// its tokens take them from there in turn.
#[inline(always)]
unsafe fn add_sub_scaled_block<S: Scheme, const N: usize>(
    task: &TileTask,
    block: usize,
    sums: &mut [Floats; N],
) {
    // SAFETY: every offset stays within this block of the tile or of a token's tables. `split` is
    // read only if it was filled.
    unsafe {
        let weights = task.weights.add(block * ROWS * S::BLOCK_BYTES);
        let ahead = weights.wrapping_add(task.cpu.prefetch_distance(PREFETCH_BYTES));
        let (zero, nibble) = (_mm256_setzero_si256(), _mm256_set1_epi8(15));
        let (mut sub_scales, mut sub_mins) = ([[zero; 2]; 8], [[zero; 2]; 8]);
        let mut scale_totals = [zero; 2];
        for pair in 0..8 {
            let bytes = weights.add((S::CODE_BYTES + 2 * pair) * ROWS);
            prefetch(ahead.wrapping_add((S::CODE_BYTES + 2 * pair) * ROWS), 2 * ROWS);
            let [even, odd] = bytes.cast::<Words>().read_unaligned();
            for (half, both) in interleave_bytes(even, odd).into_iter().enumerate() {
                sub_scales[pair][half] = _mm256_and_si256(both, nibble);
                sub_mins[pair][half] = _mm256_and_si256(_mm256_srli_epi16::<4>(both), nibble);
                scale_totals[half] = _mm256_add_epi8(scale_totals[half], sub_scales[pair][half]);
            }
        }
        let mut split = [MaybeUninit::uninit(); 16];
        if N > 1 {
            for (octet, split) in split.iter_mut().enumerate() {
                split.write(nibbles(weights, ahead, octet));
            }
        }

        prefetch(ahead.wrapping_add(S::SCALES_AT * ROWS), (S::BLOCK_BYTES - S::SCALES_AT) * ROWS);
        let scales = load_scales(weights.add(S::SCALES_AT * ROWS));
        let min_scales = load_scales(weights.add((S::SCALES_AT + 2) * ROWS));
        for (token, sums) in sums.iter_mut().enumerate() {
            let prepared = task.prepared_block::<S>(token, block);
            let (mut means, mut excesses) = ([zero; 2], [zero; 2]);
            for (pair, &sub_scales) in sub_scales.iter().enumerate() {
                let mut tallies = [Tally { mean: zero, low: zero }; 2];
                unroll!(HALF in [0, 1] {
                    let octet = 2 * pair + HALF;
                    let indices = if N > 1 { split[octet].assume_init_ref() } else { &nibbles(weights, ahead, octet) };
                    tallies[HALF] = look_up(indices, prepared, octet);
                });
                let [a, b] = tallies;
                add_dots(&mut means, interleave_bytes(a.mean, b.mean), sub_scales);
                let both = interleave_bytes(a.excess::<3>(), b.excess::<3>());
                add_dots(&mut excesses, both, sub_scales);
            }

            let summary = summary::<S>(prepared);
            let (mut by_scales, mut by_mins) = ([zero; 2], [zero; 2]);
            for (pair, &half_sums) in summary.half_sums.as_chunks().0.iter().enumerate() {
                let half_sums = i16::from_le_bytes(half_sums.map(i8::cast_unsigned));
                let half_sums = [_mm256_set1_epi16(half_sums); 2];
                add_dots(&mut by_scales, sub_scales[pair], half_sums);
                add_dots(&mut by_mins, sub_mins[pair], half_sums);
            }
            add_dots(&mut means, scale_totals, [_mm256_set1_epi8(-128); 2]);

            let gains = interleave_words(means, by_scales);
            let losses = interleave_words(excesses, [zero; 2]);
            let mins = interleave_words(by_mins, [zero; 2]);
            let gain_units = _mm256_set1_epi32(8 + ((3 * summary.step) << 16));
            for (vector, sum) in sums.iter_mut().enumerate() {
                let dot = _mm256_madd_epi16(gains[vector], gain_units);
                let dot = _mm256_cvtepi32_ps(_mm256_sub_epi32(dot, losses[vector]));
                let mins = _mm256_madd_epi16(mins[vector], _mm256_set1_epi32(2 * summary.step));
                let mins = _mm256_mul_ps(_mm256_cvtepi32_ps(mins), min_scales[vector]);
                let dot = _mm256_sub_ps(_mm256_mul_ps(dot, scales[vector]), mins);
                *sum = _mm256_add_ps(*sum, _mm256_mul_ps(dot, _mm256_set1_ps(summary.scale)));
            }
        }
    }
}

/// Adds the dot product of each row's two `unsigned` and two `signed` bytes to `totals`.
#[inline]
#[target_feature(enable = "avx2")]
fn add_dots(totals: &mut Words, unsigned: Words, signed: Words) {
    for (half, total) in totals.iter_mut().enumerate() {
        *total = _mm256_add_epi16(*total, _mm256_maddubs_epi16(unsigned[half], signed[half]));
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn interleave_bytes(low: __m256i, high: __m256i) -> Words {
    [_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn interleave_words(low: Words, high: Words) -> [__m256i; 4] {
    [
        _mm256_unpacklo_epi16(low[0], high[0]),
        _mm256_unpackhi_epi16(low[0], high[0]),
        _mm256_unpacklo_epi16(low[1], high[1]),
        _mm256_unpackhi_epi16(low[1], high[1]),
    ]
}

#[inline(always)]
unsafe fn load_scales(from: *const u8) -> Floats {
    // SAFETY: the caller has F16C, and an f16 for every row there.
    unsafe {
        let mut scales = [_mm256_setzero_ps(); 4];
        for (vector, scales) in scales.iter_mut().enumerate() {
            *scales = _mm256_cvtph_ps(_mm_loadu_si128(from.add(16 * vector).cast()));
        }
        scales
    }
}
