//! From one row's raw scores to its weights: the cap, the mask, the choice of keys, and `exp`.

use core::ops::Range;

use super::Stats;
use super::inputs::Call;
use super::loops::{AHEAD, Loops};
use super::numerics::{self as fixed, HIDDEN, Rule};
use super::picks::{for_each_bit, scatter};
use super::row::Row;
use super::scratch::Scratch;
use crate::math::constants::FLOOR;
use crate::simd::{CHUNK, Chunk, in_chunks};

/// What the softmax of a row came to.
#[derive(Clone, Copy, Default)]
pub(super) struct Weights {
    /// What turns the weighted sum of V rows into the output.
    pub factor: f32,
    /// How many weights there are, if they stand side by side from the row's [`origin`] on, with their
    /// keys listed in `Scratch::kept`. If not, each stands at its key's position, amid zeros.
    pub gathered: Option<usize>,
}

/// The position from which a row with this span counts its kept keys.
pub(super) fn origin(span: &Range<usize>) -> usize {
    span.start / CHUNK * CHUNK
}

/// One row's share of the scratch. Every index here counts from the row's [`origin`].
pub(super) struct Softmax<'a> {
    loops: &'a dyn Loops,
    origin: usize,
    /// The whole chunks that the V pass may read.
    values: &'a mut [f32],
    kept: &'a mut [u32],
    estimates: &'a mut [Chunk],
    bits: &'a mut [u16],
}

/// The whole chunks that cover `range`.
fn covering(range: &Range<usize>) -> Range<usize> {
    range.start / CHUNK..range.end.div_ceil(CHUNK)
}

fn chunks<'a>(values: &'a mut [f32], range: &Range<usize>) -> &'a mut [Chunk] {
    &mut values.as_chunks_mut().0[covering(range)]
}

impl<'a> Softmax<'a> {
    /// `span` holds every position that the set's row number `row` sees.
    pub fn new(
        loops: &'a dyn Loops,
        scratch: &'a mut Scratch<'_>,
        row: usize,
        span: &Range<usize>,
    ) -> Self {
        let (origin, start) = (origin(span), row * scratch.stride);
        let values = &mut scratch.scores[start..][origin..span.end.next_multiple_of(CHUNK)];
        let kept = &mut scratch.kept[start..][..values.len() + AHEAD];
        let estimates = scratch.estimates.as_chunks_mut().0;
        Self { loops, origin, values, kept, estimates, bits: scratch.bits }
    }

    pub fn run(&mut self, call: &Call<'_>, rule: Rule, row: Row) -> (Weights, Stats) {
        let (loops, seen) = (self.loops, call.seen(row.query));
        let seen = seen.start - self.origin..seen.end - self.origin;
        let visible = if seen.is_empty() { 0 } else { self.adjust(call, row, &seen) };
        let best = if visible == 0 { HIDDEN } else { loops.best(chunks(self.values, &seen)) };
        if !best.is_finite() {
            let factor = if best == HIDDEN { 1.0 } else { f32::NAN };
            return (Weights { factor, gathered: Some(0) }, Stats::row(visible, visible, 0.0));
        }

        let (spare_bits, cover) = (fixed::spare_bits(call.inputs.values.element), covering(&seen));
        let scores = chunks(self.values, &seen);
        let dropped = match rule {
            Rule::KeepAll => {
                let factor = 1.0 / loops.weigh(scores, best, spare_bits);
                let all = self.values.as_chunks_mut().0;
                all[..cover.start].fill([0.0; CHUNK]);
                all[cover.end..].fill([0.0; CHUNK]);
                return (Weights { factor, gathered: None }, Stats::row(visible, visible, 0.0));
            }
            Rule::Gap(least) => {
                loops.pick(scores, best, least, &mut self.bits[cover.clone()]);
                loops.estimate(scores, best, least, &mut self.estimates[cover.clone()])
            }
            Rule::Mass(delta) => {
                let total =
                    loops.estimate(scores, best, f32::INFINITY, &mut self.estimates[cover.clone()]);
                self.pick_by_mass(cover.clone(), fixed::budget(delta, total, visible), visible)
            }
        };

        self.bits[..cover.start].fill(0);
        let kept = self.gather(cover.end);
        self.values[kept..kept.next_multiple_of(CHUNK)].fill(HIDDEN);
        let total = loops.weigh(chunks(self.values, &(0..kept)), best, spare_bits);
        let stats = Stats::row(visible, kept, fixed::dropped_share(dropped, visible - kept, total));
        (Weights { factor: 1.0 / total, gathered: Some(kept) }, stats)
    }

    /// Puts gathered weights back at their keys' positions.
    pub fn scatter(&mut self, count: usize) {
        scatter(self.values, &self.kept[..count]);
    }

    /// Gathers the weights that are not zero, and counts them.
    pub fn gather_nonzero(&mut self) -> usize {
        let weights = self.values.as_chunks().0;
        self.loops.pick(weights, 0.0, FLOOR, &mut self.bits[..weights.len()]);
        self.gather(weights.len())
    }

    /// Gathers what is picked in the first `chunks` chunks.
    fn gather(&mut self, chunks: usize) -> usize {
        let count = self.loops.gather(self.values, &self.bits[..chunks], self.kept);
        // Stale entries would send prefetches, and their page walks, all over memory.
        self.kept[count..][..AHEAD].fill(0);
        count
    }

    /// Applies the cap and the mask, hides what shares a chunk with the range, and counts what is left.
    fn adjust(&mut self, call: &Call<'_>, row: Row, seen: &Range<usize>) -> usize {
        if let Some(cap) = call.inputs.soft_cap {
            self.loops.cap(chunks(self.values, seen), cap);
        }
        let mut visible = seen.len();
        if let Some(mask) = call.inputs.mask {
            let biases = mask.row(row.query, row.head, call.seen(row.query));
            in_chunks(&mut self.values[seen.clone()], biases, |scores, biases| {
                visible -= self.loops.mask(scores, biases);
            });
        }
        self.values[seen.start / CHUNK * CHUNK..seen.start].fill(HIDDEN);
        self.values[seen.end..seen.end.next_multiple_of(CHUNK)].fill(HIDDEN);
        visible
    }

    /// Picks as `reference::drop_mass` does, and returns the sum of the dropped estimates.
    fn pick_by_mass(&mut self, cover: Range<usize>, budget: f32, visible: usize) -> f32 {
        let (loops, estimates) = (self.loops, &self.estimates[cover.clone()]);
        let (mut low, mut high, mut below_low) = (budget / visible as f32, budget, None);
        for _ in 0..fixed::BISECTIONS {
            let middle = fixed::midpoint(low, high);
            match loops.sum_below(estimates, middle) {
                sum if sum <= budget => (low, below_low) = (middle, Some(sum)),
                _ => high = middle,
            }
        }
        let mut dropped = f64::from(below_low.unwrap_or_else(|| loops.sum_below(estimates, low)));

        let (kept, doubtful) = self.bits.split_at_mut(cover.end);
        let (kept, doubtful) = (&mut kept[cover.start..], &mut doubtful[..cover.len()]);
        loops.pick(estimates, 0.0, low, kept);
        loops.pick(estimates, 0.0, high, doubtful);
        doubtful.iter_mut().zip(&*kept).for_each(|(safe, kept)| *safe = kept & !*safe);
        for_each_bit(doubtful, |key| {
            let more = dropped + f64::from(estimates.as_flattened()[key]);
            if more <= f64::from(budget) {
                dropped = more;
                kept[key / CHUNK] ^= 1 << (key % CHUNK);
            }
        });
        dropped as f32
    }
}
