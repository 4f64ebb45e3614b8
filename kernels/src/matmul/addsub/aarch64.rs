//! `q1_0.addsub` on `neon` and `dotprod`. A vector is one row's block and a lane is one of its four groups.
//! Four rows go at a time, which gives an in-order core independent work.
//!
//! ```text
//! for each bit of a byte:
//!     mask = the signs that have this bit set                      shared by the tokens
//!     for each token: sums += mask & the bit's plane of activations
//! totals += (sums + minus_sum / 2) × block scale × (2 × activation scale)
//! ```
//!
//! Halving the signed sum and doubling the scale are both exact, and spare a shift of every sum.

use core::array;
use core::mem::offset_of;

use super::BLOCK_BYTES;
use super::planes::{self, Permute, Planes};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use crate::simd::inlining;

/// The rows in the registers at once.
const ROWS: usize = 4;
/// The rows of one call, which are enough to hide what the call itself costs.
pub(super) const CALL_ROWS: usize = 16;

pub(super) static NEON: Backend = backend::<Planes>(&[neon::<1>, neon::<2>]);

pub(super) const fn backend<T: From<Planes>>(
    mul: &'static [unsafe fn(&Task<RowPointers>)],
) -> Backend {
    super::backend::<T>(planes::prepare::<Neon, T>, Raw { rows: CALL_ROWS, mul })
}

impl Permute for Neon {}

/// Per 128 weights: 8 tests that the tokens share, and for each token 8 masks, 9 adds and 5 float
/// operations. A 16-bit sum is at most 16 × 127.
unsafe fn neon<const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the driver; each load is within a token's planes.
    unsafe {
        inlining!(raw::<TOKENS, { size_of::<Planes>() }, false>(task), |signs, planes, between| {
            let (mut sums, mut picked) = ([signs; TOKENS], [signs; TOKENS]);
            let fold = |sums: [Register; ROWS], picked: [Register; ROWS], bit| {
                each(|row| match bit {
                    0 => pairs_i8(picked[row]),
                    _ => add_pairs_i8(sums[row], picked[row]),
                })
            };
            // The adds for the bit before fill the waits on both sides of the tests.
            unroll!(BIT in [0, 1, 2, 3, 4, 5, 6, 7] {
                if let Some(before) = BIT.checked_sub(1) && TOKENS > 1 {
                    sums[0] = fold(sums[0], picked[0], before);
                }
                let activations = each::<TOKENS>(|token| load!(q, planes[token], 16 * BIT));
                between(BIT);
                let masks = each::<ROWS>(|row| test_bits(signs[row], splat(1 << BIT)));
                if let Some(before) = BIT.checked_sub(1) {
                    sums[TOKENS - 1] = fold(sums[TOKENS - 1], picked[TOKENS - 1], before);
                }
                update(&mut picked, |_, token, row| and(masks[row], activations[token]));
            });
            update(&mut sums, |sum, token, row| add_pairs_i8(sum, picked[token][row]));
            update(&mut sums, |sum, _, _| pairs_i16(sum));
            sums
        });
    }
}

/// Per 128 weights: 8 tests that the tokens share, and for each token 8 `sdot` and 6 other
/// operations. A mask is -1, so the sums come out negated. They are 32 bits wide from the start.
#[target_feature(enable = "dotprod")]
pub(super) unsafe fn dotprod<const TOKENS: usize, const PREPARED_BYTES: usize>(
    task: &Task<RowPointers>,
) {
    // SAFETY: passed on from the driver; each load is within a token's planes.
    unsafe {
        raw::<TOKENS, PREPARED_BYTES, true>(task, |signs, planes, between| {
            let mut sums = [signs; TOKENS];
            update(&mut sums, |_, _, row| if row % 2 == 0 { zero() } else { load_zero() });
            unroll!(BIT in [0, 1, 2, 3, 4, 5, 6, 7] {
                let activations = each::<TOKENS>(|token| load!(q, planes[token], 16 * BIT));
                between(BIT);
                let masks = each::<ROWS>(|row| test_bits(signs[row], splat(1 << BIT)));
                update(&mut sums, |sum, token, row| dot(sum, masks[row], activations[token]));
            });
            sums
        });
    }
}

/// `set_sums(signs, planes, between)` gives each group's sum of the activations whose bit is set, or
/// minus that. It calls `between` once for each bit, where a load costs least.
#[inline(always)]
unsafe fn raw<const TOKENS: usize, const PREPARED_BYTES: usize, const NEGATED: bool>(
    task: &Task<RowPointers>,
    set_sums: impl Fn(
        [Register; ROWS],
        [*const u8; TOKENS],
        &mut dyn FnMut(usize),
    ) -> [[Register; ROWS]; TOKENS],
) {
    let mut ahead = Lookahead::new(task, CALL_ROWS, ROWS, BLOCK_BYTES);
    for (pass, &(mut rows)) in task.weights[..CALL_ROWS].as_chunks::<ROWS>().0.iter().enumerate() {
        let mut planes = array::from_fn(|token| task.token(token));
        let mut totals = [[splat(0); ROWS]; TOKENS];
        // SAFETY: each load is within a row's block or a token's planes, of which the task has
        // `blocks`. Its output has `CALL_ROWS` values for each token.
        unsafe {
            for _ in 0..task.blocks {
                let mut halves = splat(0);
                let mut sums = set_sums(each(|row| load!(q, rows[row], 2)), planes, &mut |bit| {
                    if let Some(row) = bit.checked_sub(8 - ROWS) {
                        halves = load_lane_16(halves, row, rows[row]);
                    }
                });

                // What the float stages need, and the loop's own work, fill the waits between them.
                let offsets =
                    each::<TOKENS>(|token| load!(q, planes[token], offset_of!(Planes, minus_sums)));
                let weight_scales = from_f16(halves);
                update(&mut sums, |sum, _, _| from_i32(sum));
                let offsets = each::<TOKENS>(|token| from_fixed::<1>(offsets[token]));
                advance::<BLOCK_BYTES>(&mut rows);
                update(&mut sums, |sum, token, _| match NEGATED {
                    true => subtract(offsets[token], sum),
                    false => add(offsets[token], sum),
                });
                let scales =
                    each::<TOKENS>(|token| load!(q, planes[token], offset_of!(Planes, scales)));
                update(&mut sums, |sum, _, row| multiply_by_lane(sum, weight_scales, row));
                let scales = each::<TOKENS>(|token| add(scales[token], scales[token]));
                let next = ahead.take();
                prefetch::<0>(next);
                prefetch::<40>(next);
                advance::<PREPARED_BYTES>(&mut planes);
                update(&mut sums, |term, token, _| multiply(term, scales[token]));
                update(&mut totals, |total, token, row| add(total, sums[token][row]));
            }
            for (token, [a, b, c, d]) in totals.into_iter().enumerate() {
                let outputs = pairs_f32(pairs_f32(a, b), pairs_f32(c, d));
                task.output(token).cast::<Register>().add(pass).write_unaligned(outputs);
            }
        }
    }
}
