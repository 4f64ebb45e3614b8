//! `q8_0.dot` on `avx2` and `avx512`: one row per lane, four columns per step.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::tile::{Quads, tiles};
use crate::formats::q8_0::codec::BLOCK_BYTES;
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::gather;
use crate::matmul::dot::rounding::{Group, Round, prepare_groups};
use crate::matmul::lookahead::{self, Lookahead};
use crate::simd::x86::{Avx2, Avx512, Integers, Wide};
use crate::simd::{Token, Vector, intrinsics, prefetch};

/// The vectors across a tile. Each broadcast of activations serves both.
const WIDTH: usize = 2;
/// How far ahead of its reads a tile is fetched.
const PREFETCH_BYTES: usize = 8192;
/// The same for a gathered row, whose end comes sooner.
const GATHER_PREFETCH_BYTES: usize = 256;
/// Raw rows come from memory faster in address order if a call's are shorter than this in all, and
/// otherwise with a stream for each row.
const IN_ORDER_BYTES: usize = 20 << 10;

pub(super) static AVX2: Backend = Backend {
    prepared_bytes: size_of::<SplitGroup>(),
    form: super::FORM,
    prepare: prepare_split,
    // More tokens outgrow the 16 registers, and each then costs more.
    tiles: Some(tiles::<Quads<{ WIDTH * __m256::LANES }>>(&[
        packed_on::<__m256, 1>,
        packed_on::<__m256, 2>,
    ])),
    raw: Some(Raw {
        rows: __m256::LANES,
        mul: &[
            raw_on::<__m256, 1>,
            raw_on::<__m256, 2>,
            raw_on::<__m256, 3>,
            raw_on::<__m256, 4>,
            raw_on::<__m256, 5>,
            raw_on::<__m256, 6>,
        ],
    }),
};

pub(super) static AVX512: Backend = Backend {
    prepared_bytes: size_of::<Group>(),
    form: super::FORM,
    prepare: prepare_groups::<Avx2>,
    tiles: Some(tiles::<Quads<{ WIDTH * __m512::LANES }>>(&[
        packed_on::<__m512, 1>,
        packed_on::<__m512, 2>,
        packed_on::<__m512, 3>,
        packed_on::<__m512, 4>,
        packed_on::<__m512, 5>,
        packed_on::<__m512, 6>,
    ])),
    raw: Some(Raw {
        rows: __m512::LANES,
        mul: &[
            raw_on::<__m512, 1>,
            raw_on::<__m512, 2>,
            raw_on::<__m512, 3>,
            raw_on::<__m512, 4>,
            raw_on::<__m512, 5>,
            raw_on::<__m512, 6>,
            raw_on::<__m512, 7>,
            raw_on::<__m512, 8>,
        ],
    }),
};

unsafe fn packed_on<V: Dot, const TOKENS: usize>(task: &Task<*const u8>) {
    // SAFETY: the driver vouches for the tier and for the task.
    unsafe {
        V::Token::of(task.cpu).enter(
            #[inline(always)]
            || packed::<V, TOKENS>(task),
        )
    }
}

unsafe fn raw_on<V: Dot, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: the driver vouches for the tier and for the task.
    unsafe {
        V::Token::of(task.cpu).enter(
            #[inline(always)]
            || raw::<V, TOKENS>(task),
        )
    }
}

/// A [`Group`] as `avx2` takes it.
#[repr(C)]
struct SplitGroup {
    scale: f32,
    /// The sum of the magnitudes of the negative levels.
    start: i32,
    magnitudes: [i32; 8],
    /// All ones in each byte whose level is negative.
    negatives: [i32; 8],
}

#[target_feature(enable = "avx2")]
unsafe fn prepare_split(_: crate::Cpu, input: &[f32], prepared: *mut u8) {
    for (index, values) in input.as_chunks().0.iter().enumerate() {
        // SAFETY: the driver vouches for the tier, and for aligned room for each group. The
        // transmuted types are plain bytes.
        unsafe {
            let group = Avx2::round(values);
            let (levels, zero) =
                (_mm256_loadu_si256(group.levels.as_ptr().cast()), _mm256_setzero_si256());
            let (magnitudes, negatives) =
                (_mm256_abs_epi8(levels), _mm256_cmpgt_epi8(zero, levels));
            let eights = _mm256_sad_epu8(_mm256_and_si256(magnitudes, negatives), zero);
            prepared.cast::<SplitGroup>().add(index).write(SplitGroup {
                scale: group.scale,
                start: transmute::<__m256i, [i64; 4]>(eights).iter().sum::<i64>() as i32,
                magnitudes: transmute::<__m256i, [i32; 8]>(magnitudes),
                negatives: transmute::<__m256i, [i32; 8]>(negatives),
            });
        }
    }
}

/// Sums of four products of signed bytes, from instructions that want one side unsigned.
trait Dot: Integers {
    type Token: Token;
    type Group;

    fn scale(group: &Self::Group) -> f32;
    /// What a block's sums start from.
    unsafe fn start(group: &Self::Group) -> Self;
    /// Adds the products with the group's `step`th four levels.
    unsafe fn dot(self, weights: Self, group: &Self::Group, step: usize) -> Self;
    /// The whole sums of the raw weights at `offset`, one row per lane, without transposing them.
    unsafe fn row_sums(rows: &RowPointers, offset: usize, group: &Self::Group) -> Self;
}

/// Four operations per 32 multiply-adds. The level's sign moves to the weight as a one's
/// complement, `-weight - 1`, which has room for -128 and keeps off the multipliers' ports; the start
/// makes up for the ones. A pair is at most 2 × 128 × 127 < 2^15.
impl Dot for __m256 {
    type Token = Avx2;
    type Group = SplitGroup;

    fn scale(group: &SplitGroup) -> f32 {
        group.scale
    }

    intrinsics! {
        unsafe fn start(group: &SplitGroup) -> Self { Self::splat(0.0).all_i32(group.start) }
        unsafe fn dot(self, weights: Self, group: &SplitGroup, step: usize) -> Self {
            let magnitudes = Self::splat(0.0).all_i32(group.magnitudes[step]);
            self.add_bits(avx2_dot(weights, magnitudes, Self::splat(0.0).all_i32(group.negatives[step])))
        }
        unsafe fn row_sums(rows: &RowPointers, offset: usize, group: &SplitGroup) -> Self {
            let magnitudes = Self::load(group.magnitudes.as_ptr().cast());
            let negatives = Self::load(group.negatives.as_ptr().cast());
            let mut fours = [[magnitudes; 4]; 2];
            for (sums, row) in fours.as_flattened_mut().iter_mut().zip(rows) {
                *sums = avx2_dot(Self::load(row.add(offset).cast()), magnitudes, negatives);
            }
            Self::start(group).add_bits(add_quad_pairs(quad_sums(fours[0]), quad_sums(fours[1])))
        }
    }
}

/// One operation per 64 multiply-adds, and an `xor` that the tokens share. That adds 128 to each
/// weight, which the start takes back. No sum passes 32 × 383 × 127 < 2^21.
impl Dot for __m512 {
    type Token = Avx512;
    type Group = Group;

    fn scale(group: &Group) -> f32 {
        group.scale
    }

    intrinsics! {
        unsafe fn start(group: &Group) -> Self { _mm512_castsi512_ps(_mm512_slli_epi32::<7>(_mm512_set1_epi32(group.minus_sum))) }
        unsafe fn dot(self, weights: Self, group: &Group, step: usize) -> Self {
            let levels = Self::splat(0.0).all_i32(group.levels.as_ptr().cast::<i32>().add(step).read());
            avx512_dot(self, weights, levels)
        }
        unsafe fn row_sums(rows: &RowPointers, offset: usize, group: &Group) -> Self {
            let levels = _mm512_broadcast_f32x8(__m256::load(group.levels.as_ptr().cast()));
            let mut fours = [[levels; 4]; 2];
            for (at, sums) in fours.as_flattened_mut().iter_mut().enumerate() {
                let row = at / 4 * 8 + at % 4;
                let low = _mm512_castps256_ps512(__m256::load(rows[row].add(offset).cast()));
                let both = _mm512_insertf32x8::<1>(low, __m256::load(rows[row + 4].add(offset).cast()));
                *sums = avx512_dot(Self::splat(0.0), both, levels);
            }
            Self::start(group).add_bits(add_quad_pairs(quad_sums(fours[0]), quad_sums(fours[1])))
        }
    }
}

#[inline(always)]
fn avx2_dot(weights: __m256, magnitudes: __m256, negatives: __m256) -> __m256 {
    magnitudes.dot_bytes(weights.xor(negatives)).dot_words(weights.all_i16(1))
}

#[inline(always)]
fn avx512_dot(sums: __m512, weights: __m512, levels: __m512) -> __m512 {
    sums.add_dots(weights.xor(weights.all_u8(128)), levels)
}

/// The sums of neighbouring quads of `a`, then of `b`.
#[inline(always)]
fn add_quad_pairs<V: Integers>(a: V, b: V) -> V {
    a.even_quads(b).add_bits(a.odd_quads(b))
}

/// In each quad, lane `v` is the sum of that quad of vector `v`.
#[inline(always)]
fn quad_sums<V: Integers>([a, b, c, d]: [V; 4]) -> V {
    let ([ab, ab2], [cd, cd2]) = (a.zip_lanes(b), c.zip_lanes(d));
    let [low, high] = ab.add_bits(ab2).zip_pairs(cd.add_bits(cd2));
    low.add_bits(high)
}

/// Adds block `index` to the totals: 8 dots and 4 float operations per vector and token.
#[inline(always)]
unsafe fn add_block<V: Dot, W, const VECTORS: usize, const TOKENS: usize>(
    totals: &mut [[V; VECTORS]; TOKENS],
    (task, index): (&Task<W>, usize),
    weights: &[[V; VECTORS]; 8],
    weight_scales: [V; VECTORS],
) {
    // SAFETY: the caller vouches for the tier, and `prepare` wrote a group for each block.
    unsafe {
        let group = |token| &*task.token::<V::Group>(token).add(index);
        let mut sums = *totals;
        for (token, sums) in sums.iter_mut().enumerate() {
            *sums = [V::start(group(token)); VECTORS];
        }
        for (step, weights) in weights.iter().enumerate() {
            for (token, sums) in sums.iter_mut().enumerate() {
                for (sum, &weights) in sums.iter_mut().zip(weights) {
                    *sum = sum.dot(weights, group(token), step);
                }
            }
        }
        for (token, (totals, sums)) in totals.iter_mut().zip(sums).enumerate() {
            let scale = V::splat(V::scale(group(token)));
            for ((total, sums), weight_scales) in totals.iter_mut().zip(sums).zip(weight_scales) {
                *total = total.add(sums.to_f32().mul(weight_scales).mul(scale));
            }
        }
    }
}

#[inline(always)]
unsafe fn packed<V: Dot, const TOKENS: usize>(task: &Task<*const u8>) {
    let rows = WIDTH * V::LANES;
    // SAFETY: the caller vouches for the tier. The task has `blocks` blocks of a tile, and `rows`
    // outputs for each token.
    unsafe {
        let mut totals = [[V::splat(0.0); WIDTH]; TOKENS];
        if task.resume {
            for (token, totals) in totals.iter_mut().enumerate() {
                let output = task.output(token);
                *totals = [V::load(output.cast()), V::load(output.add(V::LANES).cast())];
            }
        }
        for index in 0..task.blocks {
            let block = task.weights.add(index * rows * BLOCK_BYTES);
            prefetch(block.wrapping_add(PREFETCH_BYTES), rows * BLOCK_BYTES);
            let scales = [V::load_f16(block.cast()), V::load_f16(block.add(rows).cast())];
            let mut weights = [scales; 8];
            for (place, vector) in weights.as_flattened_mut().iter_mut().enumerate() {
                *vector = V::load(block.add(2 * rows + place * size_of::<V>()).cast());
            }
            add_block(&mut totals, (task, index), &weights, scales);
        }
        for (token, [first, second]) in totals.into_iter().enumerate() {
            first.store(task.output(token));
            second.store(task.output(token).add(V::LANES));
        }
    }
}

/// A batch transposes each block into the packed order, with 16 shuffles that its tokens share. One
/// token is better off adding across the lanes, in 21 operations but with half the loads.
#[inline(always)]
unsafe fn raw<V: Dot, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: the caller vouches for the tier. The task has `LANES` rows of `blocks` blocks, and as
    // many outputs for each token.
    unsafe {
        let mut totals = [[V::splat(0.0)]; TOKENS];
        let next_call = lookahead::distance(task, V::LANES, BLOCK_BYTES);
        let in_order = next_call.is_some_and(|bytes| bytes < IN_ORDER_BYTES);
        let ahead = next_call.unwrap_or(GATHER_PREFETCH_BYTES);
        let mut stream = Lookahead::new(task, V::LANES, V::LANES, BLOCK_BYTES);
        for index in 0..task.blocks {
            let at = index * BLOCK_BYTES;
            if in_order {
                prefetch(stream.take().wrapping_add(PREFETCH_BYTES / 2), V::LANES * BLOCK_BYTES);
            } else {
                for row in &task.weights[..V::LANES] {
                    prefetch(row.wrapping_add(at).wrapping_add(ahead), 1);
                }
            }
            let scales = [gather::scales::<V>(&task.weights, at)];
            if let [[total]] = &mut totals[..] {
                let group = &*task.token::<V::Group>(0).add(index);
                let scale = V::splat(V::scale(group));
                *total = total.add(
                    V::row_sums(&task.weights, at + 2, group).to_f32().mul(scales[0]).mul(scale),
                );
                continue;
            }
            let mut weights = [scales; 8];
            for half in 0..2 {
                let steps = V::transpose(gather::rows::<V>(&task.weights, at + 2 + 16 * half));
                weights.as_flattened_mut()[4 * half..][..4].copy_from_slice(&steps);
            }
            add_block(&mut totals, (task, index), &weights, scales);
        }
        for (token, [total]) in totals.into_iter().enumerate() {
            total.store(task.output(token));
        }
    }
}
