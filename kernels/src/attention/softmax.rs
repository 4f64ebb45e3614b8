//! From one row's raw scores to its weights: the cap, the mask, the choice of keys, and `exp`.

use core::ops::Range;

use super::Stats;
use super::inputs::Call;
use super::loops::{AHEAD, Loops};
use super::mask::Biases;
use super::numerics::{self as fixed, HIDDEN, RUN, Rule};
use super::picks::{for_each_bit, scatter};
use super::row::Row;
use super::scratch::Scratch;
use super::strip::{Shown, Strip};
use crate::math::constants::FLOOR;
use crate::simd::{CHUNK, Chunk, Vector, fold, in_chunks};

/// What the softmax of a row came to.
#[derive(Clone, Copy, Default)]
pub(super) struct Weights {
    /// What turns the weighted sum of V rows into the output.
    pub factor: f32,
    /// How many weights there are, if they stand side by side from the row's first position on, with
    /// their keys listed in `Scratch::kept`. If not, each stands at its key's position.
    pub gathered: Option<usize>,
}

/// One row's share of the scratch. Keys and chunks count from the first position that it sees.
pub(super) struct Softmax<'a> {
    loops: &'a dyn Loops,
    strip: &'a Strip,
    shown: &'a Shown,
    seen: Range<usize>,
    /// The cells of the strip's span before those of `scores`, and after them.
    margins: [&'a mut [f32]; 2],
    scores: &'a mut [Chunk],
    kept: &'a mut [u32],
    estimates: &'a mut [Chunk],
    bits: &'a mut [u16],
}

/// The sum of a row's weights, in the making.
struct Total {
    /// Of the runs before the one in hand.
    earlier: f64,
    lanes: Chunk,
    /// The chunk that starts the next run.
    run_end: usize,
}

impl Total {
    const ZERO: Self = Self { earlier: 0.0, lanes: [0.0; CHUNK], run_end: RUN / CHUNK };

    /// Turns some chunks of `scores` into weights, and adds those.
    fn weigh(
        &mut self,
        loops: &dyn Loops,
        scores: &mut [Chunk],
        mut chunks: Range<usize>,
        best: f32,
        spare_bits: u32,
    ) {
        while !chunks.is_empty() {
            if chunks.start >= self.run_end {
                let run_end = (chunks.start + 1).next_multiple_of(RUN / CHUNK);
                *self = Self { earlier: self.sum(), lanes: [0.0; CHUNK], run_end };
            }
            let end = chunks.end.min(self.run_end);
            loops.weigh(&mut scores[chunks.start..end], best, spare_bits, &mut self.lanes);
            chunks.start = end;
        }
    }

    fn sum(&self) -> f64 {
        self.earlier + f64::from(fold(self.lanes, |a, b| a + b))
    }
}

/// Visits the chunks of a row that are not wholly inside its strip's holes.
#[inline(always)]
fn each_piece(
    strip: &Strip,
    shown: &Shown,
    seen: &Range<usize>,
    mut visit: impl FnMut(Range<usize>),
) {
    strip.each_shown(shown, seen.clone(), |positions| {
        visit((positions.start - seen.start) / CHUNK..(positions.end - seen.start).div_ceil(CHUNK));
    });
}

impl<'a> Softmax<'a> {
    /// For the set's row number `row`, which is one of the strip's and sees `seen`.
    #[inline(always)]
    pub fn new(
        loops: &'a dyn Loops,
        scratch: &'a mut Scratch<'_>,
        strip: &'a Strip,
        row: usize,
        seen: Range<usize>,
    ) -> Self {
        let (start, len) = (row * scratch.stride, seen.len().next_multiple_of(CHUNK));
        let cells =
            &mut scratch.scores[start..][strip.span.start..strip.span.end.max(seen.start + len)];
        let (before, cells) = cells.split_at_mut(seen.start - strip.span.start);
        let (scores, after) = cells.split_at_mut(len);
        Self {
            loops,
            strip,
            shown: scratch.shown,
            seen,
            margins: [before, after],
            scores: scores.as_chunks_mut().0,
            kept: &mut scratch.kept[start..][..len + AHEAD],
            estimates: scratch.estimates[..len].as_chunks_mut().0,
            bits: scratch.bits,
        }
    }

    pub fn run(&mut self, call: &Call<'_>, rule: Rule, row: Row) -> (Weights, Stats) {
        let (loops, spare_bits) = (self.loops, fixed::spare_bits(call.inputs.values.element));
        let (visible, mut best) = self.adjust(call, row);
        let mut sink_weight = 0.0;
        if let Some(sinks) = call.inputs.sinks.filter(|_| best.is_finite()) {
            let mut sink = [[sinks[row.head]; CHUNK]];
            best = Vector::max(best, sink[0][0]);
            loops.weigh(&mut sink, best, spare_bits, &mut [0.0; CHUNK]);
            sink_weight = sink[0][0];
        }
        if !best.is_finite() {
            let factor = if best == HIDDEN { 1.0 } else { f32::NAN };
            let weights = Weights { factor, gathered: Some(0) };
            return (weights, Stats::row(visible, visible, 0.0));
        }

        let with_sink = |total: Total| (total.sum() + f64::from(sink_weight)) as f32;
        let dropped = match rule {
            Rule::KeepAll => {
                let mut total = Total::ZERO;
                each_piece(self.strip, self.shown, &self.seen, |chunks| {
                    total.weigh(loops, self.scores, chunks, best, spare_bits);
                });
                let weights = Weights { factor: 1.0 / with_sink(total), gathered: None };
                return (weights, Stats::row(visible, visible, 0.0));
            }
            Rule::Gap(least) => {
                self.fill_holes(HIDDEN);
                loops.pick(self.scores, best, least, &mut self.bits[..self.scores.len()]);
                loops.estimate(self.scores, best, least, self.estimates)
            }
            Rule::Mass(delta) => {
                self.fill_holes(HIDDEN);
                let total = loops.estimate(self.scores, best, f32::INFINITY, self.estimates);
                self.pick_by_mass(fixed::budget(delta, total + sink_weight, visible), visible)
            }
        };

        let kept = self.gather();
        self.scores.as_flattened_mut()[kept..kept.next_multiple_of(CHUNK)].fill(HIDDEN);
        let mut total = Total::ZERO;
        total.weigh(loops, self.scores, 0..kept.div_ceil(CHUNK), best, spare_bits);
        let total = with_sink(total);
        let stats = Stats::row(visible, kept, fixed::dropped_share(dropped, visible - kept, total));
        (Weights { factor: 1.0 / total, gathered: Some(kept) }, stats)
    }

    /// Leaves a weight at every position that the strip reads: zero for a key that this row has not.
    pub fn spread(&mut self, gathered: Option<usize>) {
        if let Some(count) = gathered {
            scatter(self.scores.as_flattened_mut(), &self.kept[..count]);
        }
        for margin in self.margins.iter_mut().filter(|margin| !margin.is_empty()) {
            margin.fill(0.0);
        }
    }

    /// Gathers the weights that are not zero, and counts them.
    pub fn gather_nonzero(&mut self) -> usize {
        self.fill_holes(0.0);
        self.loops.pick(self.scores, 0.0, FLOOR, &mut self.bits[..self.scores.len()]);
        self.gather()
    }

    fn gather(&mut self) -> usize {
        let bits = &self.bits[..self.scores.len()];
        let count = self.loops.gather(self.scores.as_flattened_mut(), bits, self.kept);
        // Stale entries would send prefetches, and their page walks, all over memory.
        self.kept[count..][..AHEAD].fill(0);
        count
    }

    /// A row's first and last keys are never in a hole.
    fn fill_holes(&mut self, value: f32) {
        let mut done = 0;
        each_piece(self.strip, self.shown, &self.seen, |chunks| {
            self.scores[done..chunks.start].fill([value; CHUNK]);
            done = chunks.end;
        });
    }

    /// Applies the cap and the mask, and returns the count of the keys that are left and their best score.
    fn adjust(&mut self, call: &Call<'_>, row: Row) -> (usize, f32) {
        let (loops, seen) = (self.loops, &self.seen);
        let (mut visible, mut best) = (0, HIDDEN);
        each_piece(self.strip, self.shown, seen, |chunks| {
            let first = seen.start + chunks.start * CHUNK;
            let positions = first..seen.end.min(first + chunks.len() * CHUNK);
            let chunks = &mut self.scores[chunks];
            if let Some(cap) = call.inputs.soft_cap {
                loops.cap(chunks, cap);
            }
            let (scores, padding) = chunks.as_flattened_mut().split_at_mut(positions.len());
            visible += scores.len();
            if let Some(mask) = call.inputs.mask {
                let biases = match mask.row(mask.start(row.query, row.head), positions) {
                    Biases::F32(biases) => biases,
                    Biases::F16(halves) => {
                        let floats = &mut self.estimates.as_flattened_mut()[..halves.len()];
                        in_chunks(floats, halves, |floats, halves| loops.widen(floats, halves));
                        floats
                    }
                };
                in_chunks(scores, biases, |scores, biases| visible -= loops.mask(scores, biases));
            }
            padding.fill(HIDDEN);
            best = Vector::max(best, loops.best(chunks));
        });
        (visible, best)
    }

    /// Picks as `reference::drop_mass` does, and returns the sum of the dropped estimates.
    fn pick_by_mass(&mut self, budget: f32, visible: usize) -> f32 {
        let (loops, estimates) = (self.loops, &*self.estimates);
        let (mut low, mut high, mut below_low) = (budget / visible as f32, budget, None);
        for _ in 0..fixed::BISECTIONS {
            let middle = fixed::midpoint(low, high);
            match loops.sum_below(estimates, middle) {
                sum if sum <= budget => (low, below_low) = (middle, Some(sum)),
                _ => high = middle,
            }
        }
        let mut dropped = f64::from(below_low.unwrap_or_else(|| loops.sum_below(estimates, low)));

        let (kept, doubtful) = self.bits.split_at_mut(estimates.len());
        let doubtful = &mut doubtful[..estimates.len()];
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
