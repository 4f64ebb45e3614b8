//! Loops over raw rows of an f16 and 32 signed bytes for each block.

use core::arch::x86_64::*;
use core::mem::offset_of;

use super::engine::{Engine, SplitGroup};
use super::{PREFETCH_BYTES, gather};
use crate::matmul::backend::{RowPointers, Task};
use crate::matmul::dot::Scheme;
use crate::matmul::dot::rounding::LEVELS;
use crate::matmul::lookahead::{self, Lookahead};
use crate::simd::x86::{Integers, Wide};
use crate::simd::{Token, Vector, intrinsics, prefetch};

/// How far ahead a gathered row is fetched, whose end comes sooner than a tile's.
const GATHER_PREFETCH_BYTES: usize = 256;
/// Raw rows come from memory faster in address order if a call's are shorter than this in all, and
/// otherwise with a stream for each row.
const IN_ORDER_BYTES: usize = 20 << 10;

pub(super) trait RowSums: Engine {
    /// The sums of the weights at `offset`, one row per lane, without transposing them.
    unsafe fn row_sums(rows: &RowPointers, offset: usize, group: *const u8) -> Self;
}

impl RowSums for __m256 {
    intrinsics! {
        unsafe fn row_sums(rows: &RowPointers, offset: usize, group: *const u8) -> Self {
            let magnitudes = Self::load(group.add(offset_of!(SplitGroup, magnitudes)).cast());
            let negatives = Self::load(group.add(offset_of!(SplitGroup, negatives)).cast());
            let mut fours = [[magnitudes; 4]; 2];
            for (sums, row) in fours.as_flattened_mut().iter_mut().zip(rows) {
                let weights = Self::load(row.add(offset).cast()).xor(negatives);
                *sums = magnitudes.dot_bytes(weights).dot_words(weights.all_i16(1));
            }
            add_across(fours)
        }
    }
}

impl RowSums for __m512 {
    intrinsics! {
        unsafe fn row_sums(rows: &RowPointers, offset: usize, group: *const u8) -> Self {
            let levels = _mm512_broadcast_f32x8(__m256::load(group.add(LEVELS).cast()));
            let mut fours = [[levels; 4]; 2];
            for (at, sums) in fours.as_flattened_mut().iter_mut().enumerate() {
                let row = at / 4 * 8 + at % 4;
                let low = _mm512_castps256_ps512(__m256::load(rows[row].add(offset).cast()));
                let both = _mm512_insertf32x8::<1>(low, __m256::load(rows[row + 4].add(offset).cast()));
                *sums = Self::splat(0.0).add_dots(both.xor(both.all_u8(128)), levels);
            }
            add_across(fours)
        }
    }
}

/// Adds up each quad of each vector, and then neighbouring quads.
#[inline(always)]
fn add_across<V: Integers>([first, second]: [[V; 4]; 2]) -> V {
    let (first, second) = (quad_sums(first), quad_sums(second));
    first.even_quads(second).add_bits(first.odd_quads(second))
}

/// In each quad, lane `v` is the sum of that quad of vector `v`.
#[inline(always)]
fn quad_sums<V: Integers>([a, b, c, d]: [V; 4]) -> V {
    let ([ab, ab2], [cd, cd2]) = (a.zip_lanes(b), c.zip_lanes(d));
    let [low, high] = ab.add_bits(ab2).zip_pairs(cd.add_bits(cd2));
    low.add_bits(high)
}

pub(super) unsafe fn multiply<S: Scheme, V: RowSums, const TOKENS: usize>(
    task: &Task<RowPointers>,
) {
    // SAFETY: the driver vouches for the tier and for the task.
    unsafe {
        V::Token::of(task.cpu).enter(
            #[inline(always)]
            || over_rows::<S, V, TOKENS>(task),
        );
    }
}

/// A batch transposes each block into the packed order, with 16 shuffles that its tokens share. One
/// token is better off adding across the lanes, in 21 operations but with half the loads.
#[inline(always)]
unsafe fn over_rows<S: Scheme, V: RowSums, const TOKENS: usize>(task: &Task<RowPointers>) {
    let next_call = lookahead::distance(task, V::LANES, S::BLOCK_BYTES);
    let in_order = next_call.is_some_and(|bytes| bytes < IN_ORDER_BYTES);
    let ahead = next_call.unwrap_or(GATHER_PREFETCH_BYTES);
    let fetches = task.cpu.prefetches_rows();
    let mut stream = Lookahead::new(task, V::LANES, V::LANES, S::BLOCK_BYTES);
    // SAFETY: the caller vouches for the tier. The task has `LANES` rows of `blocks` blocks, and for
    // each token as many groups and `LANES` outputs.
    unsafe {
        let mut totals = [V::splat(0.0); TOKENS];
        for index in 0..task.blocks {
            let at = index * S::BLOCK_BYTES;
            if fetches && in_order {
                prefetch(stream.take().wrapping_add(PREFETCH_BYTES / 2), V::LANES * S::BLOCK_BYTES);
            } else if fetches {
                for row in &task.weights[..V::LANES] {
                    prefetch(row.wrapping_add(at).wrapping_add(ahead), 1);
                }
            }
            let group = |token| task.token::<u8>(token).add(index * V::group_bytes::<S>());
            let units = gather::scales::<V>(&task.weights, at);
            let mut sums = totals;
            for (token, sum) in sums.iter_mut().enumerate() {
                *sum = V::start::<S>(group(token));
            }
            if let [sum] = &mut sums[..] {
                *sum = sum.add_bits(V::row_sums(&task.weights, at + 2, group(0)));
            }
            for half in (0..2).filter(|_| TOKENS > 1) {
                let steps = V::transpose(gather::rows::<V>(&task.weights, at + 2 + 16 * half));
                for (step, codes) in steps.into_iter().enumerate() {
                    let weights = V::weights::<S>(codes);
                    for (token, sum) in sums.iter_mut().enumerate() {
                        let levels = group(token).add(LEVELS + 16 * half + 4 * step);
                        *sum = match V::steps::<S>() {
                            0 => V::dot::<S>(Some(*sum), weights, levels),
                            _ => {
                                sum.add_scaled(V::dot::<S>(None, weights, levels), units.all_i16(1))
                            }
                        };
                    }
                }
            }
            for (token, (total, sum)) in totals.iter_mut().zip(sums).enumerate() {
                let scale = V::splat(group(token).cast::<f32>().read());
                *total = total.add(sum.to_f32().mul(units).mul(scale));
            }
        }
        for (token, total) in totals.into_iter().enumerate() {
            total.store(task.output(token));
        }
    }
}
