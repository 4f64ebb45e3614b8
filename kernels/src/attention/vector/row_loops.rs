//! The loops over one row of scores.

use core::f32::consts::SQRT_2;

use super::Tiling;
use crate::attention::loops::{RowLoops, Table};
use crate::attention::numerics::{self as fixed, HIDDEN, LOWEST_GAP};
use crate::ops::formulas::{exp_above, floored, logistic_parts};
use crate::simd::{CHUNK, Chunk, SIGN, Vector, compiled_for, fold};

/// Rounds off the low `spare_bits` of each float's mantissa, with ties away from zero.
#[inline(always)]
fn shortened<V: Vector>(x: V, spare_bits: u32) -> V {
    x.add_bits(x.all_bits(spare_bits.div_ceil(2))).and_bits(x.all_bits(!spare_bits))
}

/// `reference::estimate`, which is close to `exp(gap)`.
#[inline(always)]
fn estimated<V: Vector>(gap: V) -> V {
    let steps = gap.mul(gap.all(fixed::ESTIMATE_SLOPE)).truncate_to_bits();
    let a = steps.add_bits(gap.all_bits(fixed::ESTIMATE_BIASES[0]));
    let b = steps.add_bits(gap.all_bits(fixed::ESTIMATE_BIASES[1]));
    let mass = a.add(b.mul(gap.all(SQRT_2))).mul(gap.all(fixed::ESTIMATE_SCALE));
    gap.if_less(gap.all(LOWEST_GAP), gap.all(0.0), mass)
}

/// Weighs `N` chunks at a time, and returns those that are left over.
#[inline(always)]
fn weigh<'a, S: Tiling, const N: usize>(
    isa: S,
    scores: &'a mut [Chunk],
    best: f32,
    spare_bits: u32,
    sums: &mut S::Wide,
) -> &'a mut [Chunk] {
    let (groups, rest) = scores.as_chunks_mut::<N>();
    for group in groups {
        let mut gaps = [isa.splat(best); N];
        for (gap, chunk) in gaps.iter_mut().zip(&*group) {
            *gap = isa.load(chunk).sub(*gap);
        }
        for (chunk, weights) in
            group.iter_mut().zip(shortened(exp_above(gaps, LOWEST_GAP), spare_bits))
        {
            *chunk = isa.floats(weights);
            *sums = sums.add(weights);
        }
    }
    rest
}

impl<S: Tiling> RowLoops for S {
    compiled_for! {
        fn prepare(&self, prepared: &mut [Chunk], query: &[Chunk], scale: f32, spare_bits: u32) {
            for (chunk, raw) in prepared.iter_mut().zip(query) {
                let x = floored(self.load(raw).mul(self.splat(scale)));
                let limit = x.all(fixed::QUERY_LIMIT);
                *chunk = self.floats(x.abs().if_less(limit, shortened(x, spare_bits), x.all(f32::NAN)));
            }
        }

        fn cap(&self, scores: &mut [Chunk], cap: f32) {
            for chunk in scores {
                let x = self.load(chunk);
                let (small, reciprocal) = logistic_parts(x.mul(x.all(2.0 / cap)));
                let size = x.all(1.0).sub(small).mul(reciprocal).mul(x.all(cap));
                *chunk = self.floats(size.or_bits(x.and_bits(x.all_bits(SIGN))));
            }
        }

        fn widen(&self, floats: &mut [Chunk], halves: &[[u16; CHUNK]]) {
            for (floats, halves) in floats.iter_mut().zip(halves) {
                *floats = self.floats(self.load_halves(halves));
            }
        }

        fn mask(&self, scores: &mut [Chunk], biases: &[Chunk]) -> usize {
            let (mut hidden, finite) = (self.splat(0.0), self.splat(f32::MIN));
            for (chunk, bias) in scores.iter_mut().zip(biases) {
                let bias = self.load(bias);
                hidden = hidden.add(bias.if_less(finite, bias.all(1.0), bias.all(0.0)));
                *chunk = self.floats(bias.if_less(finite, bias, self.load(chunk).add(bias)));
            }
            fold(self.floats(hidden), |a, b| a + b) as usize
        }

        fn best(&self, scores: &[Chunk]) -> f32 {
            let mut best = self.splat(HIDDEN);
            for chunk in scores {
                best = best.max(self.load(chunk));
            }
            fold(self.floats(best), Vector::max)
        }

        fn estimate(&self, scores: &[Chunk], best: f32, estimates: &mut [Chunk]) -> f32 {
            let mut sums = self.splat(0.0);
            for (chunk, slot) in scores.iter().zip(estimates) {
                let mass = estimated(self.load(chunk).sub(self.splat(best)));
                *slot = self.floats(mass);
                sums = sums.add(mass);
            }
            fold(self.floats(sums), |a, b| a + b)
        }

        fn pick_by_gap(&self, scores: &[Chunk], best: f32, least: f32, bits: &mut [u16], _room: &mut [Chunk]) -> f32 {
            let (mut sums, least) = (self.splat(0.0), self.splat(least));
            for (chunk, bits) in scores.iter().zip(bits) {
                let gap = self.load(chunk).sub(self.splat(best));
                *bits = !self.less_bits(gap, least);
                sums = sums.add(gap.if_less(least, estimated(gap), gap.all(0.0)));
            }
            fold(self.floats(sums), |a, b| a + b)
        }

        fn sum_below(&self, values: &[Chunk], limit: f32) -> f32 {
            let mut sums = self.splat(0.0);
            for chunk in values {
                let x = self.load(chunk);
                sums = sums.add(x.if_less(x.all(limit), x, x.all(0.0)));
            }
            fold(self.floats(sums), |a, b| a + b)
        }

        fn pick(&self, values: &[Chunk], least: f32, bits: &mut [u16]) {
            for (chunk, bits) in values.iter().zip(bits) {
                *bits = !self.less_bits(self.load(chunk), self.splat(least));
            }
        }

        fn gather(&self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
            self.compress(values, bits, positions)
        }

        fn weigh(&self, scores: &mut [Chunk], best: f32, spare_bits: u32, lanes: &mut Chunk) {
            let mut sums = self.load(lanes);
            let mut rest = scores;
            if S::UNROLL_EXP {
                rest = weigh::<S, 4>(*self, rest, best, spare_bits, &mut sums);
            }
            weigh::<S, 1>(*self, rest, best, spare_bits, &mut sums);
            *lanes = self.floats(sums);
        }

        fn scale_weights(&self, weights: Table<'_>, scales: &[[u16; CHUNK]], factors: Table<'_>) {
            let (mut weights, mut factors, len) = (weights, factors, scales.len() * CHUNK);
            let (rows, strides) = (weights.rows.min(factors.rows), [weights.stride, factors.stride]);
            let (weights, factors) = (weights.start(len), factors.start(len));
            for (chunk, scales) in scales.iter().enumerate() {
                let scales = self.load_halves(scales);
                for row in 0..rows {
                    let [from, to] = strides.map(|stride| row * stride + chunk * CHUNK);
                    // SAFETY: `self` proves the CPU, and both tables were just sliced.
                    unsafe {
                        let products = scales.mul(Vector::load(weights.add(from)));
                        shortened(products, fixed::FACTOR_SPARE_BITS).store(factors.add(to));
                    }
                }
            }
        }

        fn carry(&self, totals: &mut [Chunk], sums: &mut [Chunk]) {
            for (total, sum) in totals.iter_mut().zip(sums) {
                let (a, b) = (self.load(total), self.load(sum));
                let both = a.add(b);
                let from_b = both.sub(a);
                let lost = a.sub(both.sub(from_b)).add(b.sub(from_b));
                *total = self.floats(both);
                *sum = self.floats(lost.abs().if_less(a.all(f32::INFINITY), lost, a.all(0.0)));
            }
        }

        fn normalize(&self, output: &mut [Chunk], sums: &[Chunk], factor: f32) -> bool {
            let mut zero_if_finite = self.splat(0.0);
            for (chunk, sums) in output.iter_mut().zip(sums) {
                let x = self.load(sums).mul(self.splat(factor));
                *chunk = self.floats(x);
                zero_if_finite = zero_if_finite.add(x.sub(x));
            }
            self.less_bits(zero_if_finite, self.splat(1.0)) == u16::MAX
        }
    }
}
