//! The dot kernels on `avx2` and `avx512`: one row per lane, four columns per step.

mod engine;
pub(crate) mod gather;
mod raw;

use core::arch::x86_64::{__m256, __m512};
use core::mem::{MaybeUninit, offset_of};

use super::rounding::{self, Group, LEAST_F32_UNIT, LEVELS, LongGroup};
use super::shape::{RUN, ones};
use super::tile::{Tile, pieces};
use super::{Scheme, loops};
use crate::matmul::backend::{Backend, Form, Raw, Task};
use crate::simd::x86::Avx2;
use crate::simd::{Token, prefetch, unroll};
pub(crate) use engine::{Engine, broadcast};
use engine::{SplitGroup, prepare_split};

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 8192;

/// One vector for each of a strip's two, for each token. A broadcast of activations serves both.
type Grid<V, const TOKENS: usize> = [[V; 2]; TOKENS];

pub(super) const fn avx2<S: Scheme>() -> Backend {
    // More tokens outgrow the 16 registers, and each then costs more.
    let tiles = Tile::<S, __m256>::with(match S::BITS {
        8 => loops!(packed<S, __m256>, [1, 2]),
        _ => loops!(packed<S, __m256>, [1, 2, 3, 4]),
    });
    let raw = Raw { rows: 8, mul: loops!(raw::multiply<S, __m256>, [1, 2, 3, 4, 5, 6]) };
    let backend = rounding::backend::<S, Avx2>(tiles, raw);
    if S::BITS != 8 {
        return backend;
    }
    Backend {
        prepared_bytes: size_of::<SplitGroup>(),
        form: Form::fine(if S::F32_UNIT { "split for f32" } else { "split" }),
        prepare: if S::F32_UNIT { prepare_split::<true> } else { prepare_split::<false> },
        ..backend
    }
}

pub(super) const fn avx512<S: Scheme>() -> Backend {
    let tiles = Tile::<S, __m512>::with(match S::SCALED {
        true => loops!(packed<S, __m512>, [1, 2, 3, 4]),
        false => loops!(packed<S, __m512>, [1, 2, 3, 4, 5, 6]),
    });
    let raw = Raw { rows: 16, mul: loops!(raw::multiply<S, __m512>, [1, 2, 3, 4, 5, 6, 7, 8]) };
    rounding::backend::<S, Avx2>(tiles, raw)
}

/// Runs `add_block(totals, index, block)` over a tile whose blocks have that many `bytes`.
#[inline(always)]
pub(crate) unsafe fn over_tile<V: Engine, const TOKENS: usize>(
    task: &Task<*const u8>,
    bytes: usize,
    add_block: impl Fn(&mut Grid<V, TOKENS>, usize, *const u8),
) {
    // SAFETY: the caller vouches for the tier. The task has `blocks` blocks of a tile, and two vectors
    // of outputs for each token.
    unsafe {
        V::Token::of(task.cpu).enter(
            #[inline(always)]
            || {
                let mut totals = [[V::splat(0.0); 2]; TOKENS];
                for (token, totals) in totals.iter_mut().enumerate().filter(|_| task.resume) {
                    let output = task.output(token);
                    *totals = [V::load(output), V::load(output.add(V::LANES))];
                }
                for index in 0..task.blocks {
                    add_block(&mut totals, index, task.weights.add(index * bytes));
                }
                for (token, [first, second]) in totals.into_iter().enumerate() {
                    first.store(task.output(token));
                    second.store(task.output(token).add(V::LANES));
                }
            },
        );
    }
}

/// `update!(grid, |vector, token, v| new)` changes each vector of a grid. A closure would have to be
/// inlined by force, or be compiled without the tier.
macro_rules! update {
    ($grid:expr, |$old:pat_param, $token:pat_param, $v:pat_param| $new:expr) => {
        for ($token, vectors) in $grid.iter_mut().enumerate() {
            for ($v, vector) in vectors.iter_mut().enumerate() {
                let $old = *vector;
                *vector = $new;
            }
        }
    };
}
pub(crate) use update;

unsafe fn packed<S: Scheme, V: Engine, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier and the task. `prepare` wrote a group for each block.
    unsafe {
        over_tile::<V, TOKENS>(
            task,
            Tile::<S, V>::BYTES,
            #[inline(always)]
            |totals, index, block| {
                let at = index * V::group_bytes::<S>();
                let groups = core::array::from_fn(|token| task.token::<u8>(token).add(at));
                add_block::<S, V, TOKENS>(totals, block, groups, ahead);
            },
        );
    }
}

/// A vector of codes takes one operation to unpack, or up to three for each piece, which the tokens
/// share. A block then takes four for each vector of rows and token, and two more with a min.
#[inline(always)]
unsafe fn add_block<S: Scheme, V: Engine, const TOKENS: usize>(
    totals: &mut Grid<V, TOKENS>,
    block: *const u8,
    groups: [*const u8; TOKENS],
    ahead: usize,
) {
    // SAFETY: the caller vouches for the tier, for a block of a tile and for each token's group.
    unsafe {
        let (zero, codes) = (V::splat(0.0), block.add(Tile::<S, V>::CODES_AT));
        let (mut sums, mut mins) = ([[zero; 2]; TOKENS], [[zero; 2]; TOKENS]);
        if const { S::SCALED } {
            prefetch(block.wrapping_add(ahead), Tile::<S, V>::CODES_AT);
            let mut unpacked = MaybeUninit::<[u8; 32 * 16]>::uninit();
            let mut side = block.add(Tile::<S, V>::SIDES_AT);
            if const { S::SHAPE.scales.bits() == 6 } {
                Tile::<S, V>::unpack_side(side, unpacked.as_mut_ptr().cast());
                side = unpacked.as_ptr().cast();
            }
            if V::offset::<S>() != 0 {
                sums = times_sums::<S, V, TOKENS>(side, groups);
                update!(sums, |sum, _, _| sum.mul_i32(zero.all_i32(-V::offset::<S>())));
            }
            for group in 0..8 {
                let codes = codes.add(2 * group * Tile::<S, V>::BUNDLE);
                prefetch(codes.wrapping_add(ahead), 2 * Tile::<S, V>::BUNDLE);
                let (pairs, mut scales) =
                    (side_pairs::<V>(side, group * RUN / S::SUB_LEN), [[zero; 2]; 2]);
                update!(scales, |_, run, v| V::scale(
                    pairs[v],
                    (2 * group + run) * RUN / S::SUB_LEN % 2
                ));
                add_products::<S, V, TOKENS>(
                    &mut sums,
                    codes,
                    groups,
                    group * size_of::<Group>(),
                    scales,
                );
            }
            if const { S::MIN } {
                mins = times_sums::<S, V, TOKENS>(side.add(Tile::<S, V>::SIDE_LEN / 2), groups);
            }
        } else {
            prefetch(block.wrapping_add(ahead), Tile::<S, V>::BYTES);
            update!(sums, |_, token, _| V::start::<S>(groups[token]));
            add_products::<S, V, TOKENS>(&mut sums, codes, groups, 0, [[zero.all_i16(1); 2]; 2]);
            update!(mins, |_, token, _| broadcast(groups[token].add(offset_of!(Group, minus_sum))));
        }

        let mut units = [[zero; 2]; 2];
        update!(units[..1 + usize::from(S::MIN)], |_, which, v| {
            let from = block.add((2 * which + v) * V::LANES * Tile::<S, V>::UNIT);
            if S::F32_UNIT {
                let units = V::load(from.cast());
                units.abs().if_less(zero.all(LEAST_F32_UNIT), zero, units)
            } else {
                V::load_f16(from.cast())
            }
        });
        update!(totals, |total, token, v| {
            let mut term = sums[token][v].to_f32().mul(units[0][v]);
            if S::MIN {
                term = term.sub(mins[token][v].to_f32().mul(units[1][v]));
            }
            total.add(term.mul(broadcast(groups[token])))
        });
    }
}

/// Each row's `index`th pair of scales or mins, as words.
#[inline(always)]
unsafe fn side_pairs<V: Engine>(side: *const u8, index: usize) -> [V; 2] {
    // SAFETY: the caller vouches for the tier and the side.
    unsafe {
        let from = side.add(4 * V::LANES * index);
        [V::load_i8(from), V::load_i8(from.add(2 * V::LANES))]
    }
}

/// The sum over the sub-blocks of a scale or min times the sum of its activations.
#[inline(always)]
unsafe fn times_sums<S: Scheme, V: Engine, const TOKENS: usize>(
    side: *const u8,
    groups: [*const u8; TOKENS],
) -> Grid<V, TOKENS> {
    // SAFETY: the caller vouches for the tier, the side and the groups.
    unsafe {
        let mut totals = [[V::splat(0.0); 2]; TOKENS];
        for index in 0..128 / S::SUB_LEN {
            let pairs = side_pairs::<V>(side, index);
            update!(totals, |total, token, v| {
                let long = &*groups[token].cast::<LongGroup>();
                let sums: &[_] = if S::SUB_LEN == 16 { &long.sums_of_16 } else { &long.sums_of_32 };
                total.add_word_dots(pairs[v], broadcast(sums.as_ptr().add(2 * index).cast()))
            });
        }
        totals
    }
}

/// Adds the products of the 32 columns whose group is `first` bytes on, times the scales of each run.
#[inline(always)]
unsafe fn add_products<S: Scheme, V: Engine, const TOKENS: usize>(
    sums: &mut Grid<V, TOKENS>,
    codes: *const u8,
    groups: [*const u8; TOKENS],
    first: usize,
    scales: [[V; 2]; 2],
) {
    let (steps, mut partial) = (V::steps::<S>(), *sums);
    unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
        // SAFETY: the caller vouches for the tier, for two bundles and for the groups.
        unsafe {
            let bundle = codes.add(STEP / 4 * Tile::<S, V>::BUNDLE);
            let weights = [
                V::weights::<S>(unpack::<S, V, { STEP % 4 * 2 }>(bundle)),
                V::weights::<S>(unpack::<S, V, { STEP % 4 * 2 + 1 }>(bundle)),
            ];
            for token in 0..TOKENS {
                let levels = groups[token].add(LEVELS + first + 4 * STEP);
                for v in 0..2 {
                    let (sum, partial) = (&mut sums[token][v], &mut partial[token][v]);
                    let before = if steps == 0 || !STEP.is_multiple_of(steps) { Some(*partial) } else { None };
                    *partial = V::dot::<S>(before, weights[v], levels);
                    if steps == 0 {
                        *sum = *partial;
                    } else if (STEP + 1).is_multiple_of(steps) {
                        *sum = sum.add_scaled(*partial, scales[STEP / 4][v]);
                    }
                }
            }
        }
    });
}

/// One of a bundle's eight vectors of codes.
#[inline(always)]
unsafe fn unpack<S: Scheme, V: Engine, const CODE: usize>(bundle: *const u8) -> V {
    // SAFETY: the caller vouches for the tier and the bundle.
    let mut codes = unsafe { V::splat(0.0) };
    unroll!(AT in [0, 1, 2] {
        if const { pieces(S::BITS, CODE)[AT].width != 0 } {
            let piece = const { pieces(S::BITS, CODE)[AT] };
            // SAFETY: as above.
            let stored = unsafe { V::load(bundle.add(piece.vector * size_of::<V>()).cast()) };
            let by = stored.all_i32(piece.shift.abs_diff(piece.position).into());
            let moved = if piece.shift < piece.position { stored.shift_left(by) } else { stored.shift_right(by) };
            codes = codes.or_bits(moved.and_bits(stored.all_u8(ones(piece.width) << piece.position)));
        }
    });
    codes
}
