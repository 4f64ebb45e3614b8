//! Loops over raw rows of Q8_0, whose blocks are an f16 and 32 signed bytes.
//!
//! ```text
//! for each block of four rows:
//!     for each row: four sums = its 32 quants · the token's 32 activations
//!     sums = a lane for each row, by three pairwise adds
//!     total += float(sums) × block scales × activation scale
//! ```
//!
//! A 16-bit lane holds at most 2 × 128 × 127. From four tokens on, `dotprod` transposes the rows instead.

use core::array;

use super::{Grid, Headers, add_terms, terms};
use crate::matmul::backend::{Raw, RowPointers, Task};
use crate::matmul::dot::rounding::{GROUP_QUANTS, Group};
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::in_order::*;
use crate::simd::inlining;

pub(super) const BLOCK_BYTES: usize = 34;
const GROUP: usize = size_of::<Group>();
pub(super) const RAW_ROWS: usize = 16;

pub(super) const NEON: Raw =
    Raw { rows: RAW_ROWS, mul: &[neon_raw::<1, 2>, neon_raw::<2, 1>, neon_raw::<3, 1>] };

pub(super) const DOTPROD: Raw = Raw {
    rows: RAW_ROWS,
    mul: &[
        dotprod_raw::<1, 2>,
        dotprod_raw::<2, 1>,
        dotprod_raw::<3, 1>,
        transposed::<4>,
        transposed::<5>,
        transposed::<6>,
        transposed::<7>,
        transposed::<8>,
    ],
};

/// Runs `add_block(totals, blocks, groups, next)` over the blocks of `4 × WIDTH` rows, and then of the
/// others. It has to advance the pointers, and to prefetch as many bytes from `next` as it reads.
#[inline(always)]
pub(super) unsafe fn over_rows<const WIDTH: usize, const TOKENS: usize>(
    task: &Task<RowPointers>,
    add_block: impl Fn(
        &mut Grid<WIDTH, TOKENS>,
        &mut [[*const u8; 4]; WIDTH],
        &mut [*const u8; TOKENS],
        *const u8,
    ),
) {
    let mut ahead = Lookahead::new(task, RAW_ROWS, 4 * WIDTH, BLOCK_BYTES);
    let passes = task.weights[..RAW_ROWS].as_chunks().0.as_chunks().0;
    for (pass, &(mut blocks)) in passes.iter().enumerate() {
        let mut groups = array::from_fn(|token| task.token(token));
        let mut totals = [[splat(0); WIDTH]; TOKENS];
        for _ in 0..task.blocks {
            add_block(&mut totals, &mut blocks, &mut groups, ahead.take());
        }
        for (token, totals) in totals.into_iter().enumerate() {
            // SAFETY: the task's output has `RAW_ROWS` values for each token.
            unsafe { task.output(token).cast::<[_; WIDTH]>().add(pass).write_unaligned(totals) };
        }
    }
}

/// Per 128 multiply-adds: 24 operations for the sums, 3 to bring each row's to one lane, 4 to scale
/// them, and 12 loads and a conversion that the tokens share.
unsafe fn neon_raw<const TOKENS: usize, const WIDTH: usize>(task: &Task<RowPointers>) {
    let finish = |sums, shorts, _| add_pairs_i16(sums, shorts);
    // SAFETY: passed on from the driver.
    unsafe {
        inlining!(raw::<TOKENS, WIDTH>(task, finish), |weights, activations| {
            let mut shorts = weights;
            update(&mut shorts, |weights, half, _| multiply_low(weights, activations[half]));
            update(&mut shorts, |low, half, row| {
                multiply_add_high(low, weights[half][row], activations[half])
            });
            [each(|row| pairs_i16(shorts[0][row])), shorts[1]]
        });
    }
}

/// As [`neon_raw`], with 12 operations for the sums.
#[target_feature(enable = "dotprod")]
pub(super) unsafe fn dotprod_raw<const TOKENS: usize, const WIDTH: usize>(
    task: &Task<RowPointers>,
) {
    let finish = |sums, weights, activations| dot(sums, weights, activations);
    // SAFETY: passed on from the driver.
    unsafe {
        raw::<TOKENS, WIDTH>(task, finish, |weights, activations| {
            let sums = each::<4>(|_| zero());
            [each(|row| dot(sums[row], weights[0][row], activations[0])), weights[1]]
        });
    }
}

/// The loop of both tiers, on `4 × WIDTH` rows at a time. `begin(weights, activations)` returns the sums of
/// each row's first 16 columns, and either the weights or the products of the other 16. `finish(sums, those,
/// their activations)` adds them.
#[inline(always)]
unsafe fn raw<const TOKENS: usize, const WIDTH: usize>(
    task: &Task<RowPointers>,
    finish: impl Fn(Register, Register, Register) -> Register,
    begin: impl Fn(Grid<4, 2>, [Register; 2]) -> Grid<4, 2>,
) {
    // SAFETY: each load is within a row's block or a token's group, of which the task has `blocks`.
    unsafe {
        inlining!(over_rows::<WIDTH, TOKENS>(task), |totals, rows, groups, next| {
            let (mut halves, mut weights) = ([splat(0); WIDTH], [[splat(0); 4]; 2]);
            let (mut activations, mut waiting) = ([splat(0); 2], [splat(0); 4]);
            let mut pairs = [[[splat(0); 2]; WIDTH]; TOKENS];
            let reduce = |[a, b, c, d]: [Register; 4]| [pairs_i32(a, b), pairs_i32(c, d)];
            // One of `TOKENS` and `WIDTH` is 1.
            unroll!(STAGE in [0, 1, 2] {
                if const { STAGE < TOKENS * WIDTH } {
                    if STAGE < TOKENS {
                        activations = [load!(q, groups[STAGE % TOKENS], GROUP_QUANTS), load!(q, groups[STAGE % TOKENS], GROUP_QUANTS + 16)];
                    }
                    if STAGE < WIDTH {
                        for (row, &block) in rows[STAGE % WIDTH].iter().enumerate() {
                            halves[STAGE % WIDTH] = load_lane_16(halves[STAGE % WIDTH], row, block);
                            (weights[0][row], weights[1][row]) = (load!(q, block, 2), load!(q, block, 18));
                            match row {
                                0 => prefetch::<{ 128 * STAGE }>(next),
                                1 => prefetch::<{ 128 * STAGE + 64 }>(next),
                                _ => {}
                            }
                        }
                        advance::<BLOCK_BYTES>(&mut rows[STAGE % WIDTH]);
                    }
                    // The pairwise adds of the previous stage fill the wait for this one's multiplies.
                    let [sums, rest] = begin(weights, activations);
                    if let Some(stage) = STAGE.checked_sub(1) {
                        pairs.as_flattened_mut()[stage] = reduce(waiting);
                    }
                    for row in 0..4 {
                        waiting[row] = finish(sums[row], rest[row], activations[1]);
                    }
                }
            });
            let scales = Headers::apart(each(|token| load!(s, groups[token], 0)));
            advance::<GROUP>(groups);
            pairs[TOKENS - 1][WIDTH - 1] = reduce(waiting);
            let mut sums = *totals;
            update(&mut sums, |_, token, four| {
                pairs_i32(pairs[token][four][0], pairs[token][four][1])
            });
            add_terms(totals, terms(sums, from_i32, halves.map(from_f16), None, scales));
        });
    }
}

/// Transposes four rows' blocks into the packed order, in 16 operations that the tokens share. Each
/// then takes 8 `sdot` and 5 other operations.
#[target_feature(enable = "dotprod")]
unsafe fn transposed<const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: each load is within a row's block or a token's group, of which the task has `blocks`.
    unsafe {
        inlining!(over_rows::<1, TOKENS>(task), |totals, [rows], groups, next| {
            let (mut block_scales, mut weights) = (splat(0), [[splat(0); 4]; 2]);
            for (row, &block) in rows.iter().enumerate() {
                (weights[0][row], weights[1][row]) = (load!(q, block, 2), load!(q, block, 18));
            }
            prefetch::<0>(next);
            prefetch::<64>(next);
            let stored = weights;
            update(&mut weights, |_, half, at| {
                let (a, b) = (stored[half][at & 2], stored[half][at | 1]);
                if at % 2 == 0 { even_lanes(a, b) } else { odd_lanes(a, b) }
            });
            let (paired, mut sums) = (weights, [splat(0); 4]);
            update(&mut weights, |_, half, at| {
                let (a, b) = (paired[half][at % 2], paired[half][2 + at % 2]);
                let transposed = if at < 2 { low_halves(a, b) } else { high_halves(a, b) };
                if half == 1 {
                    sums[at] = load_zero();
                }
                transposed
            });
            add_transposed::<0, _>(totals, &mut sums, weights, &mut block_scales, rows, groups);
            add_transposed::<4, _>(totals, &mut sums, weights, &mut block_scales, rows, groups);
        });
    }
}

/// Adds a block's terms for up to four tokens, from `FIRST` on, whose `sums` are zero. The call for the
/// first four tokens also loads the block scales, and zeroes the sums for the next call.
///
/// A 64-bit load issues beside a multiply on Cortex-A55, so the second half of a group is loaded in two.
#[inline(always)]
#[allow(unused_assignments, reason = "the last step has no next")]
unsafe fn add_transposed<const FIRST: usize, const TOKENS: usize>(
    totals: &mut Grid<1, TOKENS>,
    sums: &mut [Register; 4],
    weights: Grid<4, 2>,
    block_scales: &mut Register,
    blocks: &mut [*const u8; 4],
    groups: &mut [*const u8; TOKENS],
) {
    let (count, starts) = (TOKENS.saturating_sub(FIRST).min(4), *groups);
    // SAFETY: the caller vouches for the blocks and the groups.
    unsafe {
        let mut activations: [_; 4] = some(count, |at| load!(q, starts[FIRST + at], GROUP_QUANTS));
        let mut scales = activations;
        unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
            for at in 0..count {
                let lane = if STEP < 4 { STEP } else { STEP % 2 };
                sums[at] = dot_by_lane(sums[at], weights[STEP / 4][STEP % 4], activations[at], lane);
                if const { FIRST == 0 && STEP < 4 } && at == 0 {
                    *block_scales = load_lane_16(*block_scales, STEP, blocks[STEP % 4]);
                }
                match STEP {
                    4 => scales[at] = load_8_bytes(starts[FIRST + at]),
                    3 | 5 => activations[at] = load!(d, starts[FIRST + at], GROUP_QUANTS + 4 * (STEP + 1)),
                    _ => {}
                }
                if STEP == 3 && FIRST == 0 {
                    advance::<BLOCK_BYTES>(&mut blocks[at..=at]);
                }
                if STEP == 5 {
                    advance::<GROUP>(&mut groups[FIRST + at..][..1]);
                }
            }
            if STEP == 5 && FIRST == 0 {
                *block_scales = from_f16(*block_scales);
            }
        });
        let terms: [_; 4] = some(count, |at| from_i32(sums[at]));
        let terms: [_; 4] = some(count, |at| multiply(terms[at], *block_scales));
        let terms: [_; 4] = some(count, |at| multiply_by_lane(terms[at], scales[at], 0));
        for at in 0..count {
            totals[FIRST + at][0] = add(totals[FIRST + at][0], terms[at]);
            if FIRST + 4 + at < TOKENS {
                sums[at] = load_zero();
            }
        }
    }
}
