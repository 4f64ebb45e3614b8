//! `q8_0.dot` on `neon` and `dotprod`, scheduled for in-order cores: each stage runs over four to
//! eight independent vectors before the next uses them.
//!
//! Without a dot instruction, 16 multiply-adds take three operations: `smull`, `smlal2`, and
//! `sadalp` to 32 bits. A 16-bit lane holds two products, at most 2 × 128 × 127 < 2^15.

use core::{array, mem::offset_of};

use super::tile::{Pairs, Quads, tiles};
use crate::formats::q8_0::codec::BLOCK_BYTES;
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::rounding::{Group, prepare_groups};
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;

/// A tile is four vectors of four rows on both tiers.
const TILE_BLOCK: usize = 16 * BLOCK_BYTES;
/// Where a tile's weights start, after the scales.
const WEIGHTS: usize = 32;
const LEVELS: usize = offset_of!(Group, levels);
const GROUP: usize = size_of::<Group>();
const RAW_ROWS: usize = 8;

pub(super) static NEON: Backend = Backend {
    prepared_bytes: GROUP,
    form: super::FORM,
    prepare: prepare_groups::<Neon>,
    tiles: Some(tiles::<Pairs>(&[neon_one_token, neon_batch::<2, 4>, neon_batch::<3, 2>])),
    raw: Some(Raw { rows: RAW_ROWS, mul: &[neon_raw::<1, 2>, neon_raw::<2, 1>, neon_raw::<3, 1>] }),
};

pub(super) static DOTPROD: Backend = Backend {
    prepared_bytes: GROUP,
    form: super::FORM,
    prepare: prepare_groups::<Neon>,
    tiles: Some(tiles::<Quads<16>>(&[
        dotprod::<1, 4>,
        dotprod::<2, 4>,
        dotprod::<3, 2>,
        dotprod::<4, 1>,
    ])),
    raw: Some(Raw {
        rows: RAW_ROWS,
        mul: &[dotprod_raw::<1, 2>, dotprod_raw::<2, 1>, dotprod_raw::<3, 1>, dotprod_raw::<4, 1>],
    }),
};

/// Runs `add_block(totals, block, groups)` over a tile. It has to advance both pointers.
#[inline(always)]
unsafe fn over_tile<const TOKENS: usize>(
    task: &Task<*const u8>,
    mut add_block: impl FnMut(
        &mut [[Register; 4]; TOKENS],
        &mut [*const u8; 1],
        &mut [*const u8; TOKENS],
    ),
) {
    let output = |token| task.output(token).cast::<[Register; 4]>();
    let mut totals = [[splat(0); 4]; TOKENS];
    if task.resume {
        // SAFETY: the task's output has 16 values for each token.
        totals = array::from_fn(|token| unsafe { output(token).read_unaligned() });
    }
    let (mut block, mut groups) = ([task.weights], array::from_fn(|token| task.token(token)));
    for _ in 0..task.blocks {
        add_block(&mut totals, &mut block, &mut groups);
    }
    for (token, totals) in totals.into_iter().enumerate() {
        // SAFETY: as above.
        unsafe { output(token).write_unaligned(totals) };
    }
}

/// Each token's activation scale, in the lane of that number.
#[inline(always)]
unsafe fn load_scales(groups: &[*const u8]) -> Register {
    // SAFETY: the caller vouches for the groups, which start with their scale.
    let load = |scales, (token, &group)| unsafe { load_lane_32(scales, token, group) };
    groups.iter().enumerate().fold(splat(0), load)
}

/// Adds the terms of `WIDTH` vectors of rows, from `first` on: four operations for each and token.
#[inline(always)]
fn add_terms<const ALL: usize, const WIDTH: usize, const TOKENS: usize>(
    (totals, first): (&mut [[Register; ALL]; TOKENS], usize),
    mut sums: [[Register; WIDTH]; TOKENS],
    halves: [Register; WIDTH],
    scales: Register,
) {
    let weight_scales = each::<WIDTH>(|vector| from_f16(halves[vector]));
    update(&mut sums, |sum, _, _| from_i32(sum));
    update(&mut sums, |sum, _, vector| multiply(sum, weight_scales[vector]));
    update(&mut sums, |term, token, _| multiply_by_lane(term, scales, token));
    for token in 0..TOKENS {
        for vector in 0..WIDTH {
            totals[token][first + vector] = add(totals[token][first + vector], sums[token][vector]);
        }
    }
}

/// `$count` neighbouring registers of `$step` bytes, from a constant offset.
macro_rules! load_run {
    ($count:expr, $size:ident, $base:expr, $offset:expr, $step:expr) => {{
        let mut vectors = [splat(0); $count];
        unroll!(AT in [0, 1, 2, 3] {
            if let Some(vector) = vectors.get_mut(AT) {
                *vector = load!($size, $base, $offset + AT * $step);
            }
        });
        vectors
    }};
}

/// The levels that a step of [`Pairs`] meets, given those of the step before.
macro_rules! levels_for {
    ($step:expr, $before:expr, $group:expr) => {
        match $step % 4 {
            0 => load!(q, $group, LEVELS + $step / 4 * 16),
            2 => swap_fours($before),
            _ => swap_pairs($before),
        }
    };
}

/// A grid of vectors of 16-bit products. Each run of weights has its own levels.
#[inline(always)]
fn products<const WIDTH: usize, const RUNS: usize>(
    weights: [[Register; WIDTH]; RUNS],
    levels: [Register; RUNS],
) -> [[Register; WIDTH]; RUNS] {
    let mut products = weights;
    update(&mut products, |weights, run, _| multiply_low(weights, levels[run]));
    update(&mut products, |low, run, at| multiply_add_high(low, weights[run][at], levels[run]));
    products
}

/// Widens products and adds them to the sums, which the first step has none of.
#[inline(always)]
fn fold<const WIDTH: usize>(
    sums: [Register; WIDTH],
    products: [Register; WIDTH],
    step: usize,
) -> [Register; WIDTH] {
    match step {
        0 => each(|at| pairs_i16(products[at])),
        _ => each(|at| add_pairs_i16(sums[at], products[at])),
    }
}

/// Takes two steps at a time. Per 512 multiply-adds: 96 operations for the sums, 20 to scale them,
/// 6 to turn the activations, and 39 loads.
unsafe fn neon_one_token(task: &Task<*const u8>) {
    // SAFETY: each load is within the tile's block or the token's group, of which the task has
    // `blocks`.
    unsafe {
        over_tile::<1>(
            task,
            #[inline(always)]
            |totals, block, group| {
                let (mut sums, mut late, mut levels) = ([splat(0); 4], [splat(0); 4], splat(0));
                unroll!(PAIR in [0, 1, 2, 3] {
                    let even = levels_for!(2 * PAIR, levels, group[0]);
                    let first = load_run!(4, q, block[0], WEIGHTS + 128 * PAIR, 16);
                    let second = load_run!(4, q, block[0], WEIGHTS + 128 * PAIR + 64, 16);
                    levels = swap_pairs(even);
                    if PAIR != 0 {
                        sums = fold(sums, late, 1);
                    }
                    let [early, rest] = products([first, second], [even, levels]);
                    (sums, late) = (fold(sums, early, PAIR), rest);
                });
                let (halves, scales) = (load_run!(4, d, block[0], 0, 8), load_scales(group));
                advance::<TILE_BLOCK>(block);
                advance::<GROUP>(group);
                add_terms((totals, 0), [fold(sums, late, 1)], halves, scales);
            },
        );
    }
}

/// Works on `WIDTH` of the tile's four vectors at a time, as many as the registers allow. With two
/// tokens, per 1,024 multiply-adds: 192 operations for the sums, 36 to scale them, 12 to turn the
/// activations, and 42 loads. Three tokens cost the same for each.
unsafe fn neon_batch<const TOKENS: usize, const WIDTH: usize>(task: &Task<*const u8>) {
    // SAFETY: each load is within the tile's block or a token's group, of which the task has
    // `blocks`.
    unsafe {
        over_tile::<TOKENS>(
            task,
            #[inline(always)]
            |totals, block, groups| {
                let scales = load_scales(groups);
                unroll!(FIRST in [0, 2] {
                    if FIRST.is_multiple_of(WIDTH) {
                        let mut sums = [[splat(0); WIDTH]; TOKENS];
                        let mut levels = each(|token| load!(q, groups[token], LEVELS));
                        let mut next = load_run!(WIDTH, q, block[0], WEIGHTS + 16 * FIRST, 16);
                        unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
                            let products = products([next; TOKENS], levels);
                            if STEP == 7 {
                                next = load_run!(WIDTH, d, block[0], 8 * FIRST, 8);
                            } else {
                                levels = each(|token| levels_for!(STEP + 1, levels[token], groups[token]));
                                next = load_run!(WIDTH, q, block[0], WEIGHTS + 16 * FIRST + 64 * (STEP + 1), 16);
                            }
                            for (sums, products) in sums.iter_mut().zip(products) {
                                *sums = fold(*sums, products, STEP);
                            }
                        });
                        add_terms((totals, FIRST), sums, next, scales);
                    }
                });
                advance::<TILE_BLOCK>(block);
                advance::<GROUP>(groups);
            },
        );
    }
}

/// Works on `WIDTH` of the tile's four vectors at a time, as many as the registers allow.
///
/// Per 128 multiply-adds: 8 `sdot` and 5 other operations, and 9 loads and a conversion that the
/// tokens share. The sums are 32 bits wide from the start.
#[target_feature(enable = "dotprod")]
unsafe fn dotprod<const TOKENS: usize, const WIDTH: usize>(task: &Task<*const u8>) {
    // SAFETY: each load is within the tile's block or a token's group, of which the task has
    // `blocks`.
    unsafe {
        over_tile::<TOKENS>(task, |totals, block, groups| {
            let low = each::<TOKENS>(|token| load!(q, groups[token], LEVELS));
            let levels = [low, each(|token| load!(q, groups[token], LEVELS + 16))];
            let mut scales = splat(0);
            unroll!(FIRST in [0, 1, 2, 3] {
                if FIRST.is_multiple_of(WIDTH) {
                    let mut next = load_run!(WIDTH, q, block[0], WEIGHTS + 16 * FIRST, 16);
                    let mut sums = [[splat(0); WIDTH]; TOKENS];
                    update(&mut sums, |_, _, _| zero());
                    unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
                        let weights = next;
                        next = match STEP {
                            7 => load_run!(WIDTH, d, block[0], 8 * FIRST, 8),
                            _ => load_run!(WIDTH, q, block[0], WEIGHTS + 16 * FIRST + 64 * (STEP + 1), 16),
                        };
                        if FIRST == 0 && let Some(&group) = groups.get(STEP) {
                            scales = load_lane_32(scales, STEP, group);
                        }
                        update(&mut sums, |sum, token, at| {
                            dot_by_lane(sum, weights[at], levels[STEP / 4][token], STEP % 4)
                        });
                    });
                    add_terms((totals, FIRST), sums, next, scales);
                }
            });
            advance::<TILE_BLOCK>(block);
            advance::<GROUP>(groups);
        });
    }
}

/// Per 128 multiply-adds: 24 operations for the sums, 3 to bring each row's to one lane, 4 to scale
/// them, and 12 loads and a conversion that the tokens share.
unsafe fn neon_raw<const TOKENS: usize, const WIDTH: usize>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the driver.
    unsafe {
        raw::<TOKENS, WIDTH>(
            task,
            #[inline(always)]
            |weights, levels, between| {
                let [first, second] = products(weights, levels);
                let sums = fold(first, first, 0);
                between();
                fold(sums, second, 1)
            },
        );
    }
}

/// As [`neon_raw`], with 12 operations for the sums.
#[target_feature(enable = "dotprod")]
unsafe fn dotprod_raw<const TOKENS: usize, const WIDTH: usize>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the driver.
    unsafe {
        raw::<TOKENS, WIDTH>(task, |weights, levels, between| {
            let sums = each::<4>(|_| zero());
            let sums = each::<4>(|row| dot(sums[row], weights[0][row], levels[0]));
            between();
            each(|row| dot(sums[row], weights[1][row], levels[1]))
        });
    }
}

/// Works on `WIDTH` fours of rows at a time. `row_sums(weights, levels, between)` gives four sums
/// for each of four rows, and calls `between` where it would otherwise wait.
#[inline(always)]
unsafe fn raw<const TOKENS: usize, const WIDTH: usize>(
    task: &Task<RowPointers>,
    row_sums: impl Fn([[Register; 4]; 2], [Register; 2], &mut dyn FnMut()) -> [Register; 4],
) {
    let mut ahead = Lookahead::new(task, RAW_ROWS, 4 * WIDTH, BLOCK_BYTES);
    for first in (0..RAW_ROWS).step_by(4 * WIDTH) {
        let mut rows: [[_; 4]; WIDTH] =
            array::from_fn(|four| array::from_fn(|row| task.weights[first + 4 * four + row]));
        let mut groups: [*const u8; TOKENS] = array::from_fn(|token| task.token(token));
        let mut totals = [[splat(0); WIDTH]; TOKENS];
        for _ in 0..task.blocks {
            let (mut halves, mut weights) = ([splat(0); WIDTH], [[splat(0); 4]; 2]);
            let (mut levels, mut waiting) = ([splat(0); 2], [splat(0); 4]);
            let mut pairs = [[[splat(0); 2]; WIDTH]; TOKENS];
            let reduce = |[a, b, c, d]: [Register; 4]| [pairs_i32(a, b), pairs_i32(c, d)];
            let next = ahead.take();
            // One of `TOKENS` and `WIDTH` is 1.
            unroll!(UNIT in [0, 1, 2, 3] {
                if UNIT < TOKENS * WIDTH {
                    // SAFETY: each load is within a row's block or a token's group, of which the
                    // task has `blocks`.
                    unsafe {
                        if UNIT < TOKENS {
                            levels = [load!(q, groups[UNIT % TOKENS], LEVELS), load!(q, groups[UNIT % TOKENS], LEVELS + 16)];
                        }
                        if UNIT < WIDTH {
                            for (row, &block) in rows[UNIT % WIDTH].iter().enumerate() {
                                halves[UNIT % WIDTH] = load_lane_16(halves[UNIT % WIDTH], row, block);
                                (weights[0][row], weights[1][row]) = (load!(q, block, 2), load!(q, block, 18));
                                match row {
                                    0 => prefetch::<{ 128 * UNIT }>(next),
                                    1 => prefetch::<{ 128 * UNIT + 64 }>(next),
                                    _ => {}
                                }
                            }
                            advance::<BLOCK_BYTES>(&mut rows[UNIT % WIDTH]);
                        }
                    }
                    let before = waiting;
                    waiting = row_sums(weights, levels, &mut || {
                        if let Some(unit) = UNIT.checked_sub(1) {
                            pairs.as_flattened_mut()[unit] = reduce(before);
                        }
                    });
                }
            });
            // SAFETY: as above.
            let scales = unsafe { load_scales(&groups) };
            advance::<GROUP>(&mut groups);
            pairs[TOKENS - 1][WIDTH - 1] = reduce(waiting);
            let mut sums = totals;
            update(&mut sums, |_, token, four| {
                pairs_i32(pairs[token][four][0], pairs[token][four][1])
            });
            add_terms((&mut totals, 0), sums, halves, scales);
        }
        for (token, totals) in totals.into_iter().enumerate() {
            // SAFETY: the task's output has `RAW_ROWS` values for each token.
            unsafe {
                task.output(token).add(first).cast::<[Register; WIDTH]>().write_unaligned(totals)
            };
        }
    }
}
