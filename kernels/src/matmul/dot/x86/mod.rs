//! The dot kernels on `avx2` and `avx512`: one row per lane, four columns per step.

mod engine;
pub(crate) mod gather;
mod raw;

use core::arch::x86_64::{__m256, __m512};
use core::mem::MaybeUninit;

use super::rounding::{self, LEAST_F32_UNIT, LongGroup};
use super::shape::{RUN, ones};
use super::tile::{Tile, pieces};
use super::{Scheme, loops};
use crate::matmul::backend::{Backend, Form, Raw, Task};
use crate::simd::x86::Avx2;
use crate::simd::{Token, prefetch, unroll};
pub(crate) use engine::Engine;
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

/// Changes each vector of a grid, given its token and its place in the strip.
#[inline(always)]
pub(crate) fn update<V: Copy, const TOKENS: usize>(
    grid: &mut Grid<V, TOKENS>,
    change: impl Fn(V, usize, usize) -> V,
) {
    for (token, [first, second]) in grid.iter_mut().enumerate() {
        (*first, *second) = (change(*first, token, 0), change(*second, token, 1));
    }
}

unsafe fn packed<S: Scheme, V: Engine, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier and the task. `prepare` wrote a group for each block.
    unsafe {
        over_tile::<V, TOKENS>(
            task,
            Tile::<S, V>::BYTES,
            #[inline(always)]
            |totals, index, block| {
                let groups = core::array::from_fn(|token| {
                    task.token::<u8>(token).add(index * V::group_layout::<S>().0)
                });
                prefetch(
                    block.wrapping_add(ahead),
                    Tile::<S, V>::CODES_AT * usize::from(S::SCALED),
                );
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
        let zero = V::splat(0.0);
        let (mut sums, mut mins) = ([[zero; 2]; TOKENS], [[zero; 2]; TOKENS]);
        if const { S::SCALED } {
            let mut unpacked = MaybeUninit::<[u8; 32 * 16]>::uninit();
            let mut side = block.add(Tile::<S, V>::SIDES_AT);
            if const { S::SHAPE.scales.bits() == 6 } {
                Tile::<S, V>::unpack_side(side, unpacked.as_mut_ptr().cast());
                side = unpacked.as_ptr().cast();
            }
            if V::offset::<S>() != 0 {
                sums = times_sums::<S, V, TOKENS>(side, groups);
                update(
                    &mut sums,
                    #[inline(always)]
                    |sum, _, _| sum.mul_i32(zero.all_i32(-V::offset::<S>())),
                );
            }
            for first in (0..256).step_by(32) {
                let codes = block.add(Tile::<S, V>::CODES_AT + first / RUN * Tile::<S, V>::BUNDLE);
                prefetch(codes.wrapping_add(ahead), 2 * Tile::<S, V>::BUNDLE);
                let sub = first / S::SUB_LEN;
                let pairs = side_pairs::<V>(side, sub / 2);
                let scales = |later: usize| {
                    [V::scale(pairs[0], sub % 2 + later), V::scale(pairs[1], sub % 2 + later)]
                };
                add_products::<S, V, TOKENS>(
                    &mut sums,
                    codes,
                    groups,
                    first,
                    [scales(0), scales(32 / S::SUB_LEN - 1)],
                );
            }
            if const { S::MIN } {
                mins = times_sums::<S, V, TOKENS>(side.add(Tile::<S, V>::SIDE_LEN / 2), groups);
            }
        } else {
            prefetch(block.wrapping_add(ahead), Tile::<S, V>::BYTES);
            update(
                &mut sums,
                #[inline(always)]
                |_, token, _| V::start::<S>(groups[token]),
            );
            update(
                &mut mins,
                #[inline(always)]
                |_, token, _| zero.all_i32(groups[token].cast::<i32>().add(1).read()),
            );
            let codes = block.add(Tile::<S, V>::CODES_AT);
            add_products::<S, V, TOKENS>(&mut sums, codes, groups, 0, [[zero.all_i16(1); 2]; 2]);
        }

        let mut units = [[zero; 2]; 2];
        update(
            &mut units,
            #[inline(always)]
            |_, which, v| {
                let from = block.add((2 * which + v) * V::LANES * Tile::<S, V>::UNIT);
                match (which, S::F32_UNIT) {
                    (0, true) => {
                        let units = V::load(from.cast());
                        units.abs().if_less(zero.all(LEAST_F32_UNIT), zero, units)
                    }
                    _ if which == 0 || S::MIN => V::load_f16(from.cast()),
                    _ => zero,
                }
            },
        );
        update(
            totals,
            #[inline(always)]
            |total, token, v| {
                let mut term = sums[token][v].to_f32().mul(units[0][v]);
                if S::MIN {
                    term = term.sub(mins[token][v].to_f32().mul(units[1][v]));
                }
                total.add(term.mul(V::splat(groups[token].cast::<f32>().read())))
            },
        );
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
            update(
                &mut totals,
                #[inline(always)]
                |total, token, v| {
                    let group = &*groups[token].cast::<LongGroup>();
                    let sums: &[_] =
                        if S::SUB_LEN == 16 { &group.sums_of_16 } else { &group.sums_of_32 };
                    total.add_word_dots(
                        pairs[v],
                        total.all_i32(sums.as_ptr().cast::<i32>().add(index).read()),
                    )
                },
            );
        }
        totals
    }
}

/// Adds the products of the 32 columns from `first` on, times the scales of each run.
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
                let levels = groups[token].add(V::group_layout::<S>().1 + first + 4 * STEP);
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
