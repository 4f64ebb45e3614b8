//! How `neon` and `dotprod` multiply 32 columns of a strip or two, in eight steps of four columns.
//!
//! A step's multiplies are issued in two halves, and each half is followed by a *gap*. The gaps hold the
//! other work: unpacking the quants of later steps, loading activations and scales, and prefetching.
//!
//! ```text
//! | gaps 0 to 5 | step 0: half, gap 6, half, gap 7 | step 1: half, gap 8, half, gap 9 | ...
//! ```

use core::ops::Range;

use super::activations::ActivationLoads;
use super::unpack::{START, Unpacker};
use super::{Grid, Sums};
use crate::matmul::dot::rounding::{GROUP_QUANTS, Group};
use crate::matmul::dot::shape::DotFormat;
use crate::matmul::dot::tile::{Order, Pairs};
use crate::simd::Isa;
use crate::simd::aarch64::in_order::*;
use crate::simd::aarch64::{Dotprod, Neon};

pub(super) trait Schedule: Order {
    type Isa: Isa;
    /// Whether this tier prefetches by default. Its loop then does so without first testing the distance.
    const PREFETCHES: bool = false;

    /// Gives `subs` the sums of each sub-block in these columns, and moves on to the next groups. It
    /// prefetches the bundles that lie `ahead`.
    ///
    /// # Safety
    ///
    /// The CPU runs the tier, `bundles` is as for [`Unpacker::start`], and each token has a group.
    unsafe fn multiply<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
        bundles: *const u8,
        ahead: usize,
        groups: &mut [*const u8; TOKENS],
        subs: &mut Sums<F, WIDTH, TOKENS>,
    );
}

/// Whether a byte of two 4-bit quants is multiplied whole, which saves a mask. The byte is `16 × high +
/// low`, so the sum for the low quants is the sum for the bytes less 16 times the sum for the high ones.
/// That is exact even where a lane wraps.
const fn shares_bytes<F: DotFormat>() -> bool {
    F::BITS == 4 && !F::HAS_TABLE
}

const fn starts_sub<F: DotFormat>(step: usize) -> bool {
    (4 * step).is_multiple_of(F::SUB_LEN)
}

/// Runs `$body` for each step. `$middle` and `$end` are the numbers of its two gaps.
macro_rules! for_steps {
    ($step:ident, $middle:ident, $end:ident, $body:block) => {
        unroll!($step in [0, 1, 2, 3, 4, 5, 6, 7] {
            const $middle: usize = START + 2 * $step;
            const $end: usize = $middle + 1;
            $body
        })
    };
}

/// Prefetches those of the cache lines of 32 columns whose numbers are in `lines`. The bundles of the two
/// strips alternate, so a pass over one strip skips the lines that hold only the other's.
#[inline]
fn prefetch_lines<F: DotFormat, const WIDTH: usize>(bundles: *const u8, lines: Range<usize>) {
    unroll!(LINE in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
        if const { LINE < F::BITS + !F::SUB_SCALED as usize && (WIDTH == 4 || (LINE * 4 / F::BITS).is_multiple_of(2)) }
            && lines.contains(&LINE)
        {
            prefetch::<{ 64 * LINE }>(bundles);
        }
    });
}

/// [`Sums::fetch`]. After the last step it also moves each token on to its next group, as the additions can
/// issue beside those loads.
#[inline(always)]
unsafe fn fetch<F: DotFormat, const STEP: usize, const WIDTH: usize, const TOKENS: usize>(
    subs: &mut Sums<F, WIDTH, TOKENS>,
    groups: &mut [*const u8; TOKENS],
    early: bool,
) {
    // SAFETY: passed on from the caller.
    unsafe { subs.fetch::<STEP>(groups, early) };
    if STEP == 7 {
        advance::<{ size_of::<Group>() }>(groups);
    }
}

/// Parts the two sums of bytes that were multiplied whole; see [`shares_bytes`].
#[inline]
fn take_out_high<const WIDTH: usize, const TOKENS: usize>(
    sums: &mut Grid<WIDTH, TOKENS>,
    less_16_times: impl Fn(Register, Register) -> Register,
) {
    for [high, both] in sums.as_flattened_mut().as_chunks_mut().0 {
        *both = less_16_times(*both, *high);
    }
}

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
/// as a third operation.
impl Schedule for Pairs {
    type Isa = Neon;
    const PREFETCHES: bool = true;

    #[inline(always)]
    #[allow(unused_assignments, reason = "the last step has no next")]
    unsafe fn multiply<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
        bundles: *const u8,
        ahead: usize,
        groups: &mut [*const u8; TOKENS],
        subs: &mut Sums<F, WIDTH, TOKENS>,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            // With 8 bits every step loads, and prefetches one line. A burst of all eight would idle a
            // Cortex-A72.
            let (later, spread) = (bundles.wrapping_add(ahead), if F::BITS == 8 { 8 } else { 0 });
            prefetch_lines::<F, WIDTH>(later, spread..9);
            let mut activations = each::<TOKENS>(|token| load!(q, groups[token], GROUP_QUANTS));
            subs.begin(groups, false);
            let mut quants = Unpacker::<F, WIDTH>::start(bundles);
            let (mut shorts, mut sums) = ([[splat(0); WIDTH]; TOKENS], [[splat(0); WIDTH]; TOKENS]);
            for_steps!(STEP, MIDDLE, END, {
                let (first, last) = (starts_sub::<F>(STEP), starts_sub::<F>(STEP + 1));
                let starts = *groups;
                let turn = |activations: [Register; TOKENS]| {
                    each::<TOKENS>(|token| match STEP {
                        1 | 5 => swap_fours(activations[token]),
                        3 => load!(q, starts[token], GROUP_QUANTS + 16),
                        7 => activations[token],
                        _ => swap_pairs(activations[token]),
                    })
                };
                update(&mut shorts, |sum, token, v| match first || F::FULL_BYTE {
                    true => multiply_low(quants.get(STEP, v), activations[token]),
                    false => multiply_add_low(sum, quants.get(STEP, v), activations[token]),
                });
                let early = (TOKENS == 1).then(|| turn(activations));
                quants.gap::<MIDDLE>();
                prefetch_lines::<F, WIDTH>(later, STEP..spread.min(STEP + 1));
                fetch::<F, STEP, _, _>(subs, groups, false);
                update(&mut shorts, |sum, token, v| {
                    multiply_add_high(sum, quants.get(STEP, v), activations[token])
                });
                activations = early.unwrap_or_else(|| turn(activations));
                quants.gap::<END>();
                if last && shares_bytes::<F>() {
                    take_out_high(&mut shorts, |a, b| {
                        multiply_subtract_i16(a, b, constant(0x0010_0010))
                    });
                }
                if last || F::FULL_BYTE {
                    update(&mut sums, |sum, token, v| match first || !F::FULL_BYTE {
                        true => pairs_i16(shorts[token][v]),
                        false => add_pairs_i16(sum, shorts[token][v]),
                    });
                }
                if last {
                    subs.add(sums, false);
                }
            });
        }
    }
}

/// The default order of a bundle, in which a lane holds four neighbouring columns of one row.
pub(super) struct Quads;

impl Order for Quads {
    const ROWS: usize = 4;
}

/// Sixteen multiply-adds take one `sdot`, by a lane of four activations. The accumulators have 32 bits, and
/// reach at most 32 × 128 × 127.
impl Schedule for Quads {
    type Isa = Dotprod;

    #[inline(always)]
    unsafe fn multiply<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
        bundles: *const u8,
        ahead: usize,
        groups: &mut [*const u8; TOKENS],
        subs: &mut Sums<F, WIDTH, TOKENS>,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if ahead != 0 {
                prefetch_lines::<F, WIDTH>(bundles.wrapping_add(ahead), 0..9);
            }
            let mut activations = ActivationLoads::<F, TOKENS>::start(groups);
            subs.begin(groups, true);
            let mut quants = Unpacker::<F, WIDTH>::start(bundles);
            activations.gap(0);
            let mut sums = [[splat(0); WIDTH]; TOKENS];
            for_steps!(STEP, MIDDLE, END, {
                if starts_sub::<F>(STEP) {
                    update(&mut sums, |sum, token, v| {
                        let late = clears_late::<F, WIDTH, TOKENS>() && token * WIDTH + v >= 4;
                        if late { sum } else { subs.start(token, v) }
                    });
                }
                add_dots::<F, STEP, 0, _, _>(&mut sums, &quants, &mut activations);
                quants.gap::<MIDDLE>();
                activations.gap(2 * STEP + 1);
                fetch::<F, STEP, _, _>(subs, groups, true);
                add_dots::<F, STEP, 1, _, _>(&mut sums, &quants, &mut activations);
                quants.gap::<END>();
                activations.gap(2 * STEP + 2);
                if starts_sub::<F>(STEP + 1) {
                    if shares_bytes::<F>() {
                        take_out_high(&mut sums, |a, b| multiply_subtract_i32(a, b, constant(16)));
                    }
                    subs.add(sums, true);
                }
            });
        }
    }
}

/// Whether the last four of eight accumulators are zeroed by loads, which issue beside the first four
/// multiplies and so cost no cycle.
const fn clears_late<F: DotFormat, const WIDTH: usize, const TOKENS: usize>() -> bool {
    WIDTH * TOKENS == 8 && !Sums::<F, WIDTH, TOKENS>::CORRECTED
}

/// Half of a step's multiplies. A token's next activations are loaded once it is done with these.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn add_dots<
    F: DotFormat,
    const STEP: usize,
    const HALF: usize,
    const WIDTH: usize,
    const TOKENS: usize,
>(
    sums: &mut Grid<WIDTH, TOKENS>,
    quants: &Unpacker<F, WIDTH>,
    activations: &mut ActivationLoads<F, TOKENS>,
) {
    for at in HALF * WIDTH * TOKENS / 2..(HALF + 1) * WIDTH * TOKENS / 2 {
        let (token, v) = (at / WIDTH, at % WIDTH);
        let (four, lane) = activations.get(STEP, token);
        sums[token][v] = dot_by_lane(sums[token][v], quants.get(STEP, v), four, lane);
        if const { HALF == 0 && starts_sub::<F>(STEP) && clears_late::<F, WIDTH, TOKENS>() } {
            sums.as_flattened_mut()[at + 4] = load_zero();
        }
        if v + 1 == WIDTH {
            // SAFETY: the caller vouches for the groups.
            unsafe { activations.done(STEP, token) };
        }
    }
}
