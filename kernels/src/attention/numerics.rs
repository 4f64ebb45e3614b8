//! The constants and the per-row arithmetic that fix the bits of the fast paths. The reference
//! spells out its own, so that a fault here fails the tests.

use super::{Element, Pruning};

/// A dot product is this many interleaved sums, added pairwise at the end.
pub(super) const DOT_LANES: usize = 8;

/// Sums over keys go in runs of this many terms, in each of which rounding loses at most 1.6e-5 of the sum. In one
/// long sum, the small terms after a large one would vanish.
pub(super) const RUN: usize = 256;

/// The score of a key that is masked or out of range.
pub(super) const HIDDEN: f32 = f32::NEG_INFINITY;
/// A scaled query value this large counts as NaN. Smaller ones cannot overflow against an f16 key,
/// which is the one case where fusing an exact product would change the result.
pub(super) const QUERY_LIMIT: f32 = 1e30;
/// A key this far below the best has no weight, so that weights stay above `FLOOR`.
pub(super) const LOWEST_GAP: f32 = -27.5;
/// More than `exp(LOWEST_GAP)`.
const WEIGHTLESS: f32 = 1.2e-12;

/// log₂ e in units of a float's lowest mantissa bit.
pub(super) const ESTIMATE_SLOPE: f32 = core::f32::consts::LOG2_E * (1 << 23) as f32;
/// The bits of 1, and those of the float that lies half an octave of bit patterns below it.
pub(super) const ESTIMATE_BIASES: [u32; 2] = [127 << 23, (127 << 23) - (1 << 22)];
/// The two interpolations add up to between 2.06066 and 2.09179 times the exponential.
pub(super) const ESTIMATE_SCALE: f32 = 1.0 / 2.0606;
/// How often `mass` halves the interval that holds its cut.
pub(super) const BISECTIONS: usize = 6;
/// Covers the rounding of weights and of sums over up to 131,072 keys, and of ordinary scores.
const BOUND_MARGIN: f32 = 1.003;
/// Covers `BOUND_MARGIN` and the 1.52% by which the estimates can overstate the total.
const BUDGET_MARGIN: f32 = 1.02;

/// The low mantissa bits that a query value or a weight gives up before it meets the cache.
///
/// The 13 bits that remain, times the 11 of an f16, are an exact f32. Tiers with a fused multiply-add
/// can then use it and still agree with those that have none.
pub(super) fn spare_bits(element: Element) -> u32 {
    if element.expanded() == Element::F16 { (1 << 11) - 1 } else { 0 }
}

/// The same for a weight times the scale of a Q8_0 block, which then meets the 7 bits of a quant.
pub(super) const FACTOR_SPARE_BITS: u32 = (1 << 7) - 1;

/// How a row picks its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    KeepAll,
    /// Keep the keys whose score minus the best score is at least this.
    Gap(f32),
    Mass(f32),
}

impl From<Pruning> for Rule {
    fn from(pruning: Pruning) -> Self {
        match pruning {
            Pruning::Threshold(eps) => Self::Gap(libm::logf(eps).max(LOWEST_GAP)),
            // The weightless keys alone could exceed a smaller share.
            Pruning::Mass(delta) if delta >= 1e-6 => Self::Mass(delta),
            Pruning::Mass(_) | Pruning::Full => Self::KeepAll,
        }
    }
}

/// The sum of estimates that `mass` may drop from a row whose `visible` estimates add up to `total`.
pub(super) fn budget(delta: f32, total: f32, visible: usize) -> f32 {
    delta * total / BUDGET_MARGIN - visible as f32 * WEIGHTLESS
}

/// Halfway between two positive floats by their bits, which is close to the geometric mean.
pub(super) fn midpoint(low: f32, high: f32) -> f32 {
    f32::from_bits(low.to_bits().midpoint(high.to_bits()))
}

/// An upper bound on the share of the softmax that `count` dropped keys held.
pub(super) fn dropped_share(estimates: f32, count: usize, kept_weight: f32) -> f32 {
    let dropped = estimates + count as f32 * WEIGHTLESS;
    (dropped / (dropped + kept_weight) * BOUND_MARGIN).min(1.0)
}
