//! Attention one query head at a time, in plain scalar code. Every tier gives these bits.

use core::f32::consts::{LOG2_E, SQRT_2};

use super::inputs::Call;
use super::{Cache, Element, Pruning, Stats};
use crate::math::reference::{exp, floored, reciprocal};

/// The score of a key that is masked or dropped.
const HIDDEN: f32 = f32::NEG_INFINITY;
/// A key further than this below the best has no weight.
const LOWEST_GAP: f32 = -27.5;
/// More than such a key would have had.
const WEIGHTLESS: f32 = 1.2e-12;

/// `scores` and `estimates` each have room for a float per position.
pub(super) fn attend(
    call: &Call<'_>,
    output: &mut [f32],
    scores: &mut [f32],
    estimates: &mut [f32],
) -> Stats {
    let (heads, head_size) = (call.shape.heads, call.shape.head_size);
    let mut stats = Stats::default();
    for (row, output) in output.chunks_exact_mut(head_size).enumerate() {
        let (query, head) = (row / heads, row % heads);
        let len = call.seen(query).len();
        stats.merge(attend_one(
            call,
            query,
            head,
            output,
            &mut scores[..len],
            &mut estimates[..len],
        ));
    }
    stats
}

fn attend_one(
    call: &Call<'_>,
    query: usize,
    head: usize,
    output: &mut [f32],
    scores: &mut [f32],
    estimates: &mut [f32],
) -> Stats {
    let visible = score_keys(call, query, head, scores);

    output.fill(0.0);
    if scores.iter().any(|&score| score.is_nan() || score == f32::INFINITY) {
        output.fill(f32::NAN);
        return Stats::row(visible, visible, 0.0);
    }
    let best = scores.iter().copied().fold(HIDDEN, f32::max);
    if best == HIDDEN {
        return Stats::row(visible, visible, 0.0);
    }
    let gaps = scores;
    gaps.iter_mut().for_each(|score| *score -= best);

    let dropped = match call.inputs.pruning {
        Pruning::Threshold(eps) => Some(drop_below(libm::logf(eps).max(LOWEST_GAP), gaps)),
        Pruning::Mass(delta) if delta >= 1e-6 => Some(drop_mass(delta, visible, gaps, estimates)),
        Pruning::Mass(_) | Pruning::Full => None,
    };
    let kept = gaps.iter().filter(|&&gap| dropped.is_none() || gap != HIDDEN);

    let values = &call.inputs.values;
    let weight = |gap| if gap < LOWEST_GAP { 0.0 } else { shortened(exp(gap), values.element) };
    let total = sum(kept.clone().map(|&gap| weight(gap)));
    for (position, &gap) in call.seen(query).zip(&*gaps) {
        let weight = weight(gap);
        if weight != 0.0 {
            let row = cache_row(values, position, head / call.shape.group());
            output.iter_mut().zip(row).for_each(|(output, value)| *output += weight * value);
        }
    }
    output.iter_mut().for_each(|output| *output *= 1.0 / total);

    let kept = kept.count().min(visible);
    let dropped = dropped.unwrap_or(0.0) + (visible - kept) as f32 * WEIGHTLESS;
    Stats::row(visible, kept, (dropped / (dropped + total) * 1.003).min(1.0))
}

/// Scores the keys that the query sees, and counts those that the mask does not hide.
fn score_keys(call: &Call<'_>, query: usize, head: usize, scores: &mut [f32]) -> usize {
    let (shape, inputs, seen) = (call.shape, &call.inputs, call.seen(query));
    let raw = &inputs.queries[(query * shape.heads + head) * shape.head_size..][..shape.head_size];
    let mut prepared = [0.0; super::Attention::MAX_HEAD_SIZE];
    for (prepared, raw) in prepared.iter_mut().zip(raw) {
        let scaled = floored(raw * call.scale);
        let usable = scaled.abs() < 1e30;
        *prepared = if usable { shortened(scaled, inputs.keys.element) } else { f32::NAN };
    }

    let mut visible = seen.len();
    for (position, score) in seen.zip(scores) {
        let key = cache_row(&inputs.keys, position, head / shape.group());
        *score = dot(&prepared[..shape.head_size], key);
        if let Some(cap) = inputs.soft_cap {
            let small = exp(-(*score * (2.0 / cap)).abs());
            *score = ((1.0 - small) * reciprocal(small + 1.0) * cap).copysign(*score);
        }
        if let Some(mask) = inputs.mask {
            let bias = mask.row(query, head, position..position + 1)[0];
            *score = if bias == HIDDEN { HIDDEN } else { *score + bias };
            visible -= usize::from(bias == HIDDEN);
        }
    }
    visible
}

/// Hides the keys below `least`, and returns the sum of their estimates.
fn drop_below(least: f32, gaps: &mut [f32]) -> f32 {
    let dropped = sum(gaps.iter().map(|&gap| if gap < least { estimate(gap) } else { 0.0 }));
    gaps.iter_mut().filter(|gap| **gap < least).for_each(|gap| *gap = HIDDEN);
    dropped
}

/// Hides the lightest keys while the budget lasts, and returns the sum of their estimates.
fn drop_mass(delta: f32, visible: usize, gaps: &mut [f32], estimates: &mut [f32]) -> f32 {
    estimates.iter_mut().zip(&*gaps).for_each(|(slot, &gap)| *slot = estimate(gap));
    let sum_below = |cut| sum(estimates.iter().map(|&mass| if mass < cut { mass } else { 0.0 }));
    let budget = delta * sum_below(f32::INFINITY) / 1.02 - visible as f32 * WEIGHTLESS;

    // All keys below `low` fit in the budget together, and those below `high` do not.
    let (mut low, mut high) = (budget / visible as f32, budget);
    for _ in 0..6 {
        let middle = f32::from_bits(low.to_bits().midpoint(high.to_bits()));
        if sum_below(middle) <= budget { low = middle } else { high = middle }
    }

    // The keys in between weigh nearly the same. They go in order of position, and are summed in
    // f64 because a long run of equal terms would round the same way each time.
    let mut dropped = f64::from(sum_below(low));
    for (gap, &mass) in gaps.iter_mut().zip(&*estimates) {
        if mass < low {
            *gap = HIDDEN;
        } else if mass < high && dropped + f64::from(mass) <= f64::from(budget) {
            *gap = HIDDEN;
            dropped += f64::from(mass);
        }
    }
    dropped as f32
}

/// Between 1 and 1.0152 times `exp(gap)`, for a third of the work.
///
/// An integer read as a float interpolates linearly between powers of two. Two such interpolations,
/// half an octave apart, cancel most of each other's error.
fn estimate(gap: f32) -> f32 {
    if gap < LOWEST_GAP {
        return 0.0;
    }
    let steps = (gap * (LOG2_E * 8_388_608.0)) as i32;
    let [a, b] = [1f32, 0.75].map(|x| f32::from_bits(x.to_bits().wrapping_add_signed(steps)));
    (a + b * SQRT_2) * (1.0 / 2.0606)
}

/// Rounds off the bits that would make a product with the cache inexact, ties away from zero.
fn shortened(x: f32, element: Element) -> f32 {
    if element == Element::F16 { f32::from_bits((x.to_bits() + 0x400) & !0x7ff) } else { x }
}

/// The elements from the start of a row on.
fn cache_row(cache: &Cache<'_>, position: usize, head: usize) -> impl Iterator<Item = f32> {
    let element = cache.element;
    cache.starting_at(position, head).chunks_exact(element.bytes()).map(move |b| match element {
        Element::F16 => half::f16::from_ne_bytes([b[0], b[1]]).to_f32_const(),
        Element::F32 => floored(f32::from_ne_bytes([b[0], b[1], b[2], b[3]])),
    })
}

fn dot(query: &[f32], key: impl Iterator<Item = f32>) -> f32 {
    let [a, b, c, d, e, f, g, h] = lanes::<8>(query.iter().zip(key).map(|(q, k)| q * k));
    ((a + b) + (c + d)) + ((e + f) + (g + h))
}

fn sum(terms: impl Iterator<Item = f32>) -> f32 {
    let mut sums = lanes::<16>(terms);
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    sums[0]
}

/// Deals the terms out to `N` running sums.
fn lanes<const N: usize>(terms: impl Iterator<Item = f32>) -> [f32; N] {
    let mut sums = [0.0; N];
    terms.enumerate().for_each(|(index, term)| sums[index % N] += term);
    sums
}
