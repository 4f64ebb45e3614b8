//! Attention one query head at a time, in plain scalar code. Every tier gives these bits.

use core::f32::consts::{LOG2_E, SQRT_2};

use half::{bf16, f16};

use super::inputs::Call;
use super::mask::Biases;
use super::{Attention, Cache, Element, Pruning, Stats, Visible};
use crate::formats::iq4_nl::codec::VALUES as IQ4_NL_VALUES;
use crate::ops::reference::{exp, floored, reciprocal};

/// The score of a key that is masked or dropped.
const HIDDEN: f32 = f32::NEG_INFINITY;
/// A key further than this below the best has no weight.
const LOWEST_GAP: f32 = -27.5;
/// More than such a key would have had.
const WEIGHTLESS: f32 = 1.2e-12;
/// Keys are added up this many at a time. In one long sum, the small terms after a large one would vanish.
const RUN: usize = 256;

/// `scores` and `estimates` each have room for a float per position.
pub(super) fn attend(
    call: &Call<'_>,
    output: &mut [f32],
    scores: &mut [f32],
    estimates: &mut [f32],
) -> Stats {
    let (mut stats, [query_stride, head_stride]) = (Stats::default(), call.strides.output);
    for query in 0..call.batch {
        for head in 0..call.shape.heads {
            let output = &mut output[query * query_stride + head * head_stride..];
            let row = Row { call, query, head };
            stats.merge(row.attend(&mut output[..call.shape.value_size], scores, estimates));
        }
    }
    stats
}

/// One query head of one query.
struct Row<'a> {
    call: &'a Call<'a>,
    query: usize,
    head: usize,
}

impl Row<'_> {
    fn attend(&self, output: &mut [f32], scores: &mut [f32], estimates: &mut [f32]) -> Stats {
        let (inputs, seen) = (&self.call.inputs, self.seen());
        let visible = seen.clone().count();
        let (scores, estimates) = (&mut scores[..visible], &mut estimates[..visible]);
        self.score(seen.clone(), scores);

        let sink = inputs.sinks.map_or(HIDDEN, |sinks| sinks[self.head]);
        let nothing = scores.iter().all(|&score| score == HIDDEN);
        if nothing || scores.iter().chain([&sink]).any(|&x| x.is_nan() || x == f32::INFINITY) {
            output.fill(if nothing { 0.0 } else { f32::NAN });
            return Stats::row(visible, visible, 0.0);
        }
        let best = scores.iter().copied().fold(sink, f32::max);
        let gaps = scores;
        gaps.iter_mut().for_each(|score| *score -= best);
        let element = inputs.values.element;
        let weight = |gap| if gap < LOWEST_GAP { 0.0 } else { shortened(exp(gap), element) };
        let sink = weight(sink - best);

        let dropped = match inputs.pruning {
            Pruning::Threshold(eps) => Some(drop_below(libm::logf(eps).max(LOWEST_GAP), gaps)),
            Pruning::Mass(delta) if delta >= 1e-6 => {
                Some(drop_mass(delta, visible, sink, gaps, estimates))
            }
            Pruning::Mass(_) | Pruning::Full => None,
        };
        // The terms of the sums are the keys that pruning keeps, or without it every visible key.
        let is_term = |&(_, gap): &(usize, f32)| dropped.is_none() || gap != HIDDEN;
        let mut terms = seen.zip(gaps.iter().copied()).filter(is_term).peekable();
        let kept = terms.clone().count();

        let (mut total, mut sums) = (0.0, [0.0; Attention::MAX_HEAD_SIZE]);
        let sums = &mut sums[..output.len()];
        output.fill(0.0);
        while terms.peek().is_some() {
            total += f64::from(sum(terms.clone().take(RUN).map(|(_, gap)| weight(gap))));
            for (position, gap) in terms.by_ref().take(RUN) {
                if weight(gap) != 0.0 {
                    self.add_value(position, weight(gap), sums);
                }
            }
            output.iter_mut().zip(&mut *sums).for_each(|(total, sum)| carry(total, sum));
        }
        let total = (total + f64::from(sink)) as f32;
        output.iter_mut().for_each(|output| *output *= 1.0 / total);

        let dropped = dropped.unwrap_or(0.0) + (visible - kept) as f32 * WEIGHTLESS;
        Stats::row(visible, kept, (dropped / (dropped + total) * 1.003).min(1.0))
    }

    /// The positions in range that neither the mask nor the list of rows hides. The others play no part.
    fn seen(&self) -> impl Iterator<Item = usize> + Clone {
        let (positions, later) = (self.call.inputs.positions, self.call.batch - 1 - self.query);
        let own_end = positions.saturating_sub(later);
        let [start, end] = match self.call.inputs.visible {
            Visible::All => [0, positions],
            Visible::Causal => [0, own_end],
            Visible::Window(width) => [own_end.saturating_sub(width), own_end],
            Visible::Ranges(ranges) => ranges[self.query],
        };
        let is_listed =
            |position: usize| self.call.inputs.rows.is_none_or(|rows| rows[position] >= 0);
        (start..end)
            .filter(move |&position| is_listed(position) && self.bias(position) != Some(HIDDEN))
    }

    fn bias(&self, position: usize) -> Option<f32> {
        let mask = self.call.inputs.mask?;
        let index = self.query * mask.query_stride + self.head * mask.head_stride + position;
        Some(match mask.biases {
            Biases::F32(values) => values[index],
            Biases::F16(values) => f16::from_bits(values[index]).to_f32_const(),
        })
    }

    fn score(&self, seen: impl Iterator<Item = usize>, scores: &mut [f32]) {
        let Call { shape, inputs, strides, .. } = self.call;
        let raw =
            &inputs.queries[self.query * strides.queries[0] + self.head * strides.queries[1]..];
        let scale = inputs.scale.unwrap_or(1.0 / libm::sqrtf(shape.head_size as f32));
        let mut query = [0.0; Attention::MAX_HEAD_SIZE];
        let query = &mut query[..shape.head_size];
        for (prepared, raw) in query.iter_mut().zip(raw) {
            let scaled = floored(raw * scale);
            *prepared =
                if scaled.abs() < 1e30 { shortened(scaled, inputs.keys.element) } else { f32::NAN };
        }

        for (position, score) in seen.zip(scores) {
            let key = self.cache_row(&inputs.keys, position);
            *score = match inputs.keys.element {
                element if is_integer(element) => integer_dot(query, blocks(element, key)),
                element => dot(query, floats(element, key)),
            };
            if let Some(cap) = inputs.soft_cap {
                let small = exp(-(*score * (2.0 / cap)).abs());
                *score = ((1.0 - small) * reciprocal(small + 1.0) * cap).copysign(*score);
            }
            if let Some(bias) = self.bias(position) {
                *score += bias;
            }
        }
    }

    fn add_value(&self, position: usize, weight: f32, sums: &mut [f32]) {
        let values = &self.call.inputs.values;
        let row = self.cache_row(values, position);
        if !is_integer(values.element) {
            let terms = sums.iter_mut().zip(floats(values.element, row));
            return terms.for_each(|(sum, value)| *sum += weight * value);
        }
        for (sums, (scale, quants)) in sums.chunks_mut(32).zip(blocks(values.element, row)) {
            // With 17 bits, its product with a quant is exact.
            let factor = f32::from_bits(((weight * scale).to_bits() + 0x40) & !0x7f);
            sums.iter_mut().zip(quants).for_each(|(sum, quant)| *sum += factor * f32::from(quant));
        }
    }

    /// The bytes from the start of a row on.
    fn cache_row<'a>(&self, cache: &Cache<'a>, position: usize) -> &'a [u8] {
        let kv_head = self.head / (self.call.shape.heads / self.call.shape.kv_heads);
        let row = self.call.inputs.rows.map_or(position, |rows| rows[position] as usize);
        let (len, bytes) = cache.element.block();
        &cache.bytes[(row * cache.position_stride + kv_head * cache.head_stride) / len * bytes..]
    }
}

/// Adds `sum` to `total`, and leaves in `sum` what rounding lost (Knuth's two-sum).
fn carry(total: &mut f32, sum: &mut f32) {
    let both = *total + *sum;
    let from_sum = both - *total;
    let lost = (*total - (both - from_sum)) + (*sum - from_sum);
    (*total, *sum) = (both, if lost.is_finite() { lost } else { 0.0 });
}

/// Hides the keys below `least`, and returns the sum of their estimates.
fn drop_below(least: f32, gaps: &mut [f32]) -> f32 {
    let dropped = sum(gaps.iter().map(|&gap| if gap < least { estimate(gap) } else { 0.0 }));
    gaps.iter_mut().filter(|gap| **gap < least).for_each(|gap| *gap = HIDDEN);
    dropped
}

/// Hides the lightest keys while the budget lasts, and returns the sum of their estimates.
fn drop_mass(
    delta: f32,
    visible: usize,
    sink: f32,
    gaps: &mut [f32],
    estimates: &mut [f32],
) -> f32 {
    estimates.iter_mut().zip(&*gaps).for_each(|(slot, &gap)| *slot = estimate(gap));
    let sum_below = |cut| sum(estimates.iter().map(|&mass| if mass < cut { mass } else { 0.0 }));
    let budget = delta * (sum_below(f32::INFINITY) + sink) / 1.02 - visible as f32 * WEIGHTLESS;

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
    let is_half = matches!(element, Element::F16 | Element::F8E4M3 | Element::Q4_1 | Element::Q5_1);
    if is_half { f32::from_bits((x.to_bits() + 0x400) & !0x7ff) } else { x }
}

/// Whether a type's values are an integer times the scale of its block.
fn is_integer(element: Element) -> bool {
    matches!(element, Element::Q8_0 | Element::Q4_0 | Element::Q5_0 | Element::Iq4Nl)
}

/// The elements of a row of any other type.
fn floats(element: Element, row: &[u8]) -> impl Iterator<Item = f32> {
    let (len, bytes) = element.block();
    let columns =
        row.chunks_exact(bytes).flat_map(move |block| (0..len).map(move |at| (block, at)));
    columns.map(move |(block, column)| match (element, block) {
        (Element::F32, &[a, b, c, d]) => floored(f32::from_ne_bytes([a, b, c, d])),
        (Element::F16, &[a, b]) => f16::from_ne_bytes([a, b]).to_f32_const(),
        (Element::Bf16, &[a, b]) => floored(bf16::from_ne_bytes([a, b]).to_f32_const()),
        (Element::F8E4M3, &[byte]) => e4m3(byte),
        _ => {
            let value =
                f16_at(block, 0) * f32::from(quant(element, block, column)) + f16_at(block, 2);
            // With its lowest bit set, a value that was halfway between two f16 rounds away from zero.
            f16::from_f32_const(f32::from_bits(value.to_bits() | 1)).to_f32_const()
        }
    })
}

/// A sign, four bits of exponent with a bias of 7, and three of mantissa. There is no infinity.
fn e4m3(byte: u8) -> f32 {
    let size = match (byte >> 3 & 15, u32::from(byte & 7)) {
        (15, 7) => f32::NAN,
        (0, mantissa) => mantissa as f32 / 512.0,
        (exponent, mantissa) => ((8 + mantissa) << exponent) as f32 / 1024.0,
    };
    if byte < 0x80 { size } else { -size }
}

/// The scale and the quants of each block of a row of an integer type.
fn blocks(element: Element, row: &[u8]) -> impl Iterator<Item = (f32, impl Iterator<Item = i8>)> {
    row.chunks_exact(element.block().1).map(move |block| {
        (f16_at(block, 0), (0..32).map(move |column| quant(element, block, column)))
    })
}

fn f16_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const()
}

/// One of the 32 integers of a block. The nibbles come last, after any fifth bits.
fn quant(element: Element, block: &[u8], column: usize) -> i8 {
    let nibble = || (block[block.len() - 16 + column % 16] >> (column / 16 * 4) & 15) as i8;
    let fifth_bit = || (block[block.len() - 20 + column / 8] >> (column % 8) & 1) as i8;
    match element {
        Element::Q4_0 => nibble() - 8,
        Element::Q4_1 => nibble(),
        Element::Q5_0 => nibble() + 16 * fifth_bit() - 16,
        Element::Q5_1 => nibble() + 16 * fifth_bit(),
        Element::Iq4Nl => IQ4_NL_VALUES[nibble() as usize] as i8,
        _ => block[2 + column].cast_signed(),
    }
}

/// Rounds each 32 values of the query to quants from -127 to 127, ties to even.
fn integer_dot(query: &[f32], key: impl Iterator<Item = (f32, impl Iterator<Item = i8>)>) -> f32 {
    if query.iter().any(|value| value.is_nan()) {
        return f32::NAN;
    }
    let mut score = 0.0;
    for (values, (scale, quants)) in query.chunks(32).zip(key) {
        let largest = values.iter().map(|value| value.abs()).fold(0.0, f32::max);
        let rounded = values.iter().map(|value| libm::rintf(value * (127.0 / largest)) as i32);
        let sum: i32 = rounded.zip(quants).map(|(q, k)| q * i32::from(k)).sum();
        score += sum as f32 * scale * (largest / 127.0);
    }
    score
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
