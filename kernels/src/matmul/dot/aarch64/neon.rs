//! The dot kernels on `neon`, which multiplies 32 columns of a strip or two in eight steps of four columns.
//!
//! A step's multiplies are issued in two halves, and each half is followed by a *gap*. The gaps hold the
//! other work: unpacking the quants of later steps, loading activations and scales, and prefetching.
//!
//! ```text
//! | gaps 0 to 5 | step 0: half, gap 6, half, gap 7 | step 1: half, gap 8, half, gap 9 | ...
//! ```

use super::sums::{SubScales, Sums};
use super::unpack::{START, Unpacker, shares_bytes};
use super::{Grid, PREFETCH_BYTES, add_terms, over_blocks, prefetch_lines, raw};
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::rounding::{self, GROUP_QUANTS, Group};
use crate::matmul::dot::shape::DotFormat;
use crate::matmul::dot::tile::{Pairs, STRIPS, TileMap};
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use crate::simd::inlining;

type Map<F> = TileMap<F, Pairs>;

pub(in crate::matmul::dot) const fn backend<F: DotFormat>() -> Backend {
    // Large quants need 32-bit accumulators beside the 16-bit ones, and a table takes registers too. So
    // fewer tokens fit.
    let tiles = Map::<F>::with(match (F::FULL_BYTE, F::SUB_SCALED || F::RUN_SCALED) {
        (true, false) => &[packed::<F, 4, 1>, packed::<F, 4, 2>, packed::<F, 2, 3>],
        (true, true) => &[packed::<F, 4, 1>, packed::<F, 2, 2>, packed::<F, 2, 3>],
        // Two tokens take both strips, since one gives an in-order core too few accumulators to keep busy.
        // With sub-blocks of 16 columns there are not the registers for that.
        _ if F::SUB_LEN == 16 => {
            &[packed::<F, 4, 1>, packed::<F, 2, 2>, packed::<F, 2, 3>, packed::<F, 2, 4>]
        }
        _ => &[packed::<F, 4, 1>, packed::<F, 4, 2>, packed::<F, 2, 3>, packed::<F, 2, 4>],
    });
    rounding::backend::<F, Neon, Group>(tiles, raw::NEON)
}

unsafe fn packed<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for `blocks` blocks of a tile and for as many groups of each token.
    unsafe {
        inlining!(over_blocks::<F, WIDTH, TOKENS>(task), |totals, first, block, groups| {
            let mut room = SubScales::new();
            let sub_scales = room.read::<F, WIDTH>(block, first, Some(ahead));
            let head = block.add(first * Map::<F>::SCALE_BYTES);
            let mut sums = Sums::<F, WIDTH, TOKENS>::new(head, sub_scales);
            let mut bundles = block.add(Map::<F>::QUANTS_AT + first / 8 * Map::<F>::BUNDLE);
            for _ in 0..F::PART_LEN / 32 {
                multiply(bundles, ahead, groups, &mut sums, totals);
                bundles = bundles.wrapping_add(2 * STRIPS * Map::<F>::BUNDLE);
            }
            sums.end(groups)
        });
    }
}

const fn starts_sub<F: DotFormat>(step: usize) -> bool {
    (4 * step).is_multiple_of(F::SUB_LEN)
}

/// Gives `subs` the sums of each sub-block in 32 columns, and moves on to the next groups. It prefetches
/// the bundles that lie `ahead`.
///
/// Sixteen multiply-adds take two operations, into 16-bit lanes:
///
/// ```text
/// shorts = smlal(shorts, the low half of the quants, of the activations)      `smull` in a sub-block's first step
/// shorts = smlal2(shorts, their high halves)
/// activations = the next shuffle of them; see `Pairs`
/// at the end of a sub-block: accumulator = saddlp(shorts)
/// ```
///
/// A 16-bit lane gets half of a sub-block's products, which is at most 16 × 16 × 127, or 8 × 32 × 127 for 6
/// bits. Quants that fill a byte reach 2 × 128 × 127 in one step, so for them every step ends with `sadalp`,
/// as a third operation. With smaller values, that comes after each [`DotFormat::WORD_STEPS`].
///
/// # Safety
///
/// `bundles` is as for [`Unpacker::start`], and each token has a group.
#[inline(always)]
#[allow(unused_assignments, reason = "the last step has no next")]
unsafe fn multiply<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    bundles: *const u8,
    ahead: usize,
    groups: &mut [*const u8; TOKENS],
    subs: &mut Sums<F, WIDTH, TOKENS>,
    totals: &mut Grid<WIDTH, TOKENS>,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        // With 8 bits every step loads, and prefetches one line. A burst of all eight would idle a
        // Cortex-A72.
        let (later, spread) = (bundles.wrapping_add(ahead), if F::BITS == 8 { 8 } else { 0 });
        prefetch_lines::<F, WIDTH>(later, spread..9);
        let mut activations = each::<TOKENS>(|token| load!(q, groups[token], GROUP_QUANTS));
        subs.begin();
        let mut quants = Unpacker::<F, WIDTH>::start(bundles);
        let (mut shorts, mut sums) = ([[splat(0); WIDTH]; TOKENS], [[splat(0); WIDTH]; TOKENS]);
        unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
            let last = starts_sub::<F>(STEP + 1);
            let starts = *groups;
            let turn = |activations: [Register; TOKENS]| {
                each::<TOKENS>(|token| match STEP {
                    1 | 5 => swap_fours(activations[token]),
                    3 => load!(q, starts[token], GROUP_QUANTS + 16),
                    7 => activations[token],
                    _ => swap_pairs(activations[token]),
                })
            };
            update(&mut shorts, |sum, token, v| match STEP.is_multiple_of(F::WORD_STEPS) {
                true => multiply_low(quants.get(STEP, v), activations[token]),
                false => multiply_add_low(sum, quants.get(STEP, v), activations[token]),
            });
            let early = (TOKENS == 1).then(|| turn(activations));
            quants.gap::<{ START + 2 * STEP }>();
            prefetch_lines::<F, WIDTH>(later, STEP..spread.min(STEP + 1));
            subs.fetch::<STEP>(groups);
            if STEP == 7 {
                // The additions can issue beside the loads just above.
                advance::<{ size_of::<Group>() }>(groups);
            }
            update(&mut shorts, |sum, token, v| {
                multiply_add_high(sum, quants.get(STEP, v), activations[token])
            });
            activations = early.unwrap_or_else(|| turn(activations));
            quants.gap::<{ START + 2 * STEP + 1 }>();
            if last && shares_bytes::<F>() {
                for [high, both] in shorts.as_flattened_mut().as_chunks_mut().0 {
                    *both = multiply_subtract_i16(*both, *high, constant(0x0010_0010));
                }
            }
            if (STEP + 1).is_multiple_of(F::WORD_STEPS) {
                update(&mut sums, |sum, token, v| match starts_sub::<F>(STEP + 1 - F::WORD_STEPS) {
                    true => pairs_i16(shorts[token][v]),
                    false => add_pairs_i16(sum, shorts[token][v]),
                });
            }
            if last {
                subs.add(sums);
            }
            if const { F::RUN_SCALED && STEP == 3 } {
                add_terms(totals, subs.terms());
            }
        });
    }
}
