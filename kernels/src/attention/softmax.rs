//! From one row's raw scores to its weights: the cap, the mask, the choice of keys, and `exp`.

use core::ops::Range;

use super::Stats;
use super::inputs::Call;
use super::loops::{AHEAD, Loops};
use super::numerics::{self as fixed, HIDDEN, RUN, Rule};
use super::picks::{for_each_bit, scatter};
use super::row::Row;
use super::scratch::Scratch;
use super::strip::Strip;
use crate::simd::{CHUNK, Chunk, Vector, fold};

/// The result of a row's softmax, beside the weights themselves.
#[derive(Clone, Copy, Default)]
pub(super) struct Weights {
    /// What turns the weighted sum of V rows into the output.
    pub factor: f32,
    /// If the weights have been moved side by side, how many there are. They then start at the row's first
    /// key, and `Scratch::kept` lists their keys. Otherwise each weight stands at its key's number.
    pub gathered: Option<usize>,
}

/// One row's share of the scratch. Keys and chunks count from the first key that it sees.
pub(super) struct Softmax<'a> {
    loops: &'a dyn Loops,
    /// The keys from the row's first to its last.
    len: usize,
    /// The cells of the strip's span before those of `scores`, and after them.
    margins: [&'a mut [f32]; 2],
    scores: &'a mut [Chunk],
    kept: &'a mut [u32],
    /// With a mask, it starts as the row's biases, filled up to whole chunks with hidden keys.
    estimates: &'a mut [Chunk],
    bits: &'a mut [u16],
}

impl<'a> Softmax<'a> {
    /// For the set's row number `row`, which is one of the strip's and sees `seen`.
    #[inline(always)]
    pub fn new(
        loops: &'a dyn Loops,
        scratch: &'a mut Scratch<'_>,
        strip: &Strip,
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
            len: seen.len(),
            margins: [before, after],
            scores: scores.as_chunks_mut().0,
            kept: &mut scratch.kept[start..][..len + AHEAD],
            estimates: scratch.estimates[..len].as_chunks_mut().0,
            bits: scratch.bits,
        }
    }

    pub fn run(&mut self, call: &Call<'_>, rule: Rule, row: Row) -> (Weights, Stats) {
        let (loops, spare_bits) = (self.loops, fixed::spare_bits(call.inputs.values.element));
        let (visible, mut best) = self.adjust(call);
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

        // Hidden keys are taken out first, so that where they stood changes no bit of any sum.
        let has_holes = visible < self.len;
        if has_holes {
            loops.pick(self.estimates, f32::MIN, &mut self.bits[..self.scores.len()]);
            self.gather(self.scores.len());
        }
        let chunks = visible.div_ceil(CHUNK);
        let dropped = match rule {
            Rule::KeepAll => {
                let total = self.weigh(chunks, best, spare_bits) + f64::from(sink_weight);
                let gathered = has_holes.then_some(visible);
                let weights = Weights { factor: 1.0 / total as f32, gathered };
                return (weights, Stats::row(visible, visible, 0.0));
            }
            Rule::Gap(least) => {
                let (bits, room) = (&mut self.bits[..chunks], &mut self.estimates[..chunks]);
                loops.pick_by_gap(&self.scores[..chunks], best, least, bits, room)
            }
            Rule::Mass(delta) => {
                let (scores, estimates) = (&self.scores[..chunks], &mut self.estimates[..chunks]);
                let total = loops.estimate(scores, best, estimates);
                self.pick_by_mass(fixed::budget(delta, total + sink_weight, visible), visible)
            }
        };

        // If hidden keys were taken out above, this second gathering gives indexes into the list of visible
        // keys. That list waits in `estimates`, which are no longer needed, to turn them back into keys.
        if has_holes {
            let waiting = self.estimates.as_flattened_mut().iter_mut();
            waiting.zip(&self.kept[..visible]).for_each(|(to, &key)| *to = f32::from_bits(key));
        }
        let kept = self.gather(chunks);
        if has_holes {
            let unmasked = self.estimates.as_flattened();
            self.kept[..kept].iter_mut().for_each(|key| *key = unmasked[*key as usize].to_bits());
        }
        let total = self.weigh(kept.div_ceil(CHUNK), best, spare_bits) + f64::from(sink_weight);
        let total = total as f32;
        let stats = Stats::row(visible, kept, fixed::dropped_share(dropped, visible - kept, total));
        (Weights { factor: 1.0 / total, gathered: Some(kept) }, stats)
    }

    /// Turns the first chunks of scores into weights, and returns their sum.
    #[inline(always)]
    fn weigh(&mut self, chunks: usize, best: f32, spare_bits: u32) -> f64 {
        self.scores[..chunks].chunks_mut(RUN / CHUNK).fold(0.0, |total, run| {
            let mut lanes = [0.0; CHUNK];
            self.loops.weigh(run, best, spare_bits, &mut lanes);
            total + f64::from(fold(lanes, |a, b| a + b))
        })
    }

    /// Moves each weight back to its key's place, with zero for any other key that the row's strip reads.
    pub fn spread(&mut self, gathered: Option<usize>) {
        if let Some(count) = gathered {
            scatter(self.scores.as_flattened_mut(), &self.kept[..count]);
        }
        for margin in self.margins.iter_mut().filter(|margin| !margin.is_empty()) {
            margin.fill(0.0);
        }
    }

    /// Moves the scores that are picked in the first chunks to the front, lists their keys in `kept`, and
    /// counts them.
    fn gather(&mut self, chunks: usize) -> usize {
        let scores = self.scores.as_flattened_mut();
        let count = self.loops.gather(scores, &self.bits[..chunks], self.kept);
        scores[count..count.next_multiple_of(CHUNK)].fill(HIDDEN);
        // Stale entries would send prefetches, and their page walks, all over memory.
        self.kept[count..][..AHEAD].fill(0);
        count
    }

    /// Applies the cap and the mask, and returns the count of the keys that are left and their best score.
    fn adjust(&mut self, call: &Call<'_>) -> (usize, f32) {
        if let Some(cap) = call.inputs.soft_cap {
            self.loops.cap(self.scores, cap);
        }
        let visible = if call.inputs.mask.is_some() {
            self.scores.len() * CHUNK - self.loops.mask(self.scores, self.estimates)
        } else {
            self.scores.as_flattened_mut()[self.len..].fill(HIDDEN);
            self.len
        };
        (visible, if visible == 0 { HIDDEN } else { self.loops.best(self.scores) })
    }

    /// Picks as `reference::drop_mass` does, and returns the sum of the dropped estimates.
    fn pick_by_mass(&mut self, budget: f32, visible: usize) -> f32 {
        let (loops, estimates) = (self.loops, &self.estimates[..visible.div_ceil(CHUNK)]);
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
        loops.pick(estimates, low, kept);
        loops.pick(estimates, high, doubtful);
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
