//! Loops over raw rows of an f16 and 32 signed bytes for each block.

use core::array;

use super::{add_terms, terms};
use crate::matmul::backend::{Raw, RowPointers, Task};
use crate::matmul::dot::rounding::{Group, LEVELS};
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::in_order::*;

const BLOCK_BYTES: usize = 34;
const GROUP: usize = size_of::<Group>();
const RAW_ROWS: usize = 8;

pub(super) const NEON: Raw =
    Raw { rows: RAW_ROWS, mul: &[neon_raw::<1, 2>, neon_raw::<2, 1>, neon_raw::<3, 1>] };

pub(super) const DOTPROD: Raw = Raw {
    rows: RAW_ROWS,
    mul: &[
        dotprod_raw::<1, 2>,
        dotprod_raw::<2, 1>,
        dotprod_raw::<3, 1>,
        turned::<4>,
        turned::<5>,
        turned::<6>,
        turned::<7>,
        turned::<8>,
    ],
};

/// Per 128 multiply-adds: 24 operations for the sums, 3 to bring each row's to one lane, 4 to scale
/// them, and 12 loads and a conversion that the tokens share.
unsafe fn neon_raw<const TOKENS: usize, const WIDTH: usize>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the driver.
    unsafe {
        raw::<TOKENS, WIDTH>(
            task,
            #[inline(always)]
            |weights, levels, between| {
                let mut shorts = weights;
                update(&mut shorts, |weights, half, _| multiply_low(weights, levels[half]));
                update(&mut shorts, |low, half, row| {
                    multiply_add_high(low, weights[half][row], levels[half])
                });
                let sums = shorts[0].map(pairs_i16);
                between();
                each(|row| add_pairs_i16(sums[row], shorts[1][row]))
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
            let scales = each(|token| unsafe { load!(s, groups[token], 0) });
            advance::<GROUP>(&mut groups);
            pairs[TOKENS - 1][WIDTH - 1] = reduce(waiting);
            let mut sums = totals;
            update(&mut sums, |_, token, four| {
                pairs_i32(pairs[token][four][0], pairs[token][four][1])
            });
            add_terms(&mut totals, terms(sums, halves.map(from_f16), None, scales));
        }
        for (token, totals) in totals.into_iter().enumerate() {
            // SAFETY: the task's output has `RAW_ROWS` values for each token.
            unsafe {
                task.output(token).add(first).cast::<[Register; WIDTH]>().write_unaligned(totals)
            };
        }
    }
}

/// Transposes four rows' blocks into the packed order, in 16 operations that the tokens share. Each
/// then takes 8 `sdot` and 5 other operations.
///
/// A group comes as 16 bytes with its scale, then 16 and 8, or 8 at a time: a Cortex-A55 takes a short
/// load beside a multiply, but has to issue more of them. The tokens alternate.
#[target_feature(enable = "dotprod")]
unsafe fn turned<const TOKENS: usize>(task: &Task<RowPointers>) {
    let mut ahead = Lookahead::new(task, RAW_ROWS, 4, BLOCK_BYTES);
    for first in [0, 4] {
        let mut rows: [_; 4] = array::from_fn(|row| task.weights[first + row]);
        let mut groups: [*const u8; TOKENS] = array::from_fn(|token| task.token(token));
        let mut totals = [splat(0); TOKENS];
        for _ in 0..task.blocks {
            // SAFETY: each load is within a row's block or a token's group, of which the task has
            // `blocks`.
            unsafe {
                let mut units = splat(0);
                let (mut weights, next) = ([[splat(0); 4]; 2], ahead.take());
                for (row, &block) in rows.iter().enumerate() {
                    units = load_lane_16(units, row, block);
                    (weights[0][row], weights[1][row]) = (load!(q, block, 2), load!(q, block, 18));
                    match row {
                        0 => prefetch::<0>(next),
                        1 => prefetch::<64>(next),
                        _ => {}
                    }
                }
                advance::<BLOCK_BYTES>(&mut rows);
                let stored = weights;
                update(&mut weights, |_, half, at| {
                    let (a, b) = (stored[half][at & 2], stored[half][at | 1]);
                    if at % 2 == 0 { even_lanes(a, b) } else { odd_lanes(a, b) }
                });
                let paired = weights;
                update(&mut weights, |_, half, at| {
                    let (a, b) = (paired[half][at % 2], paired[half][2 + at % 2]);
                    if at < 2 { low_halves(a, b) } else { high_halves(a, b) }
                });
                let units = from_f16(units);
                add_turned::<0, TOKENS>(&mut totals, weights, units, &mut groups);
                add_turned::<4, TOKENS>(&mut totals, weights, units, &mut groups);
            }
        }
        for (token, totals) in totals.into_iter().enumerate() {
            // SAFETY: the task's output has `RAW_ROWS` values for each token.
            unsafe { task.output(token).add(first).cast::<Register>().write_unaligned(totals) };
        }
    }
}

/// Adds a block's terms for up to four tokens, from `FIRST` on.
#[inline(always)]
#[allow(unused_assignments, reason = "the last step has no next")]
unsafe fn add_turned<const FIRST: usize, const TOKENS: usize>(
    totals: &mut [Register; TOKENS],
    weights: [[Register; 4]; 2],
    units: Register,
    groups: &mut [*const u8; TOKENS],
) {
    /// One stage, over the tokens that there are.
    macro_rules! stage {
        (|$at:ident| $value:expr) => {
            each::<4>(|$at| if FIRST + $at < TOKENS { $value } else { splat(0) })
        };
    }
    let starts = *groups;
    // SAFETY: the caller vouches for the groups.
    unsafe {
        let headers = stage!(|at| load!(q, starts[FIRST + at], 0));
        let (mut sums, mut levels) = (stage!(|_at| zero()), headers);
        unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
            let lane = |at: usize| if STEP < 2 || (4..6).contains(&STEP) && at.is_multiple_of(2) { 2 + STEP % 2 } else { STEP % 2 };
            let before = levels;
            for at in 0..TOKENS.saturating_sub(FIRST).min(4) {
                sums[at] = dot_by_lane(sums[at], weights[STEP / 4][STEP % 4], before[at], lane(at));
                levels[at] = match (STEP, at % 2) {
                    (1, 0) => load!(q, starts[FIRST + at], 16),
                    (1 | 5, _) | (3, 1) => load!(d, starts[FIRST + at], LEVELS + 4 * (STEP + 1)),
                    _ => before[at],
                };
            }
        });
        advance::<GROUP>(&mut groups[FIRST.min(TOKENS)..(FIRST + 4).min(TOKENS)]);
        let terms = stage!(|at| from_i32(sums[at]));
        let terms = stage!(|at| multiply(terms[at], units));
        let terms = stage!(|at| multiply_by_lane(terms[at], headers[at], 0));
        for (total, term) in totals.iter_mut().skip(FIRST).zip(terms) {
            *total = add(*total, term);
        }
    }
}
