//! The search for a small squared error. A *level* is the integer that a quant stands for.
//!
//! ```text
//! for each sub-block:   fit a step, and any min, by rounding and least squares from several starts
//! block scale = the largest step / the largest sub-block scale; likewise the block min
//! for each sub-block:   try the scales and mins next to its fit, and keep those with the least error
//! ```

use core::{array, ops::RangeInclusive};

use super::{furthest, put_block_scale, put_quants, start};
use crate::matmul::dot::shape::{Coding, Field, Shape};
use crate::simd::ROUNDER;

/// Far above what any block can hold, and far below where squares overflow.
const LIMIT: f32 = 1e15;

pub(crate) fn search(shape: &Shape, values: &[f32], block: &mut [u8]) {
    if start(shape, values, LIMIT, block) {
        match shape.sub_len() {
            16 => search_subs::<16>(shape, values.as_chunks().0, block),
            _ => search_subs::<32>(shape, values.as_chunks().0, block),
        }
    }
}

fn search_subs<const LEN: usize>(shape: &Shape, subs: &[[f32; LEN]], block: &mut [u8]) {
    let sub = |index: usize| Sub { values: &subs[index], quants: shape.quants };
    let mut fits = [Fit { step: 0.0, min: 0.0 }; 16];
    let fits = &mut fits[..subs.len()];
    for (index, fit) in fits.iter_mut().enumerate() {
        *fit = if shape.scale.has_min { sub(index).fit_with_min() } else { sub(index).fit() };
    }
    let scales = if shape.has_sub_scales() { range(shape.sub_scales) } else { 1..=1 };
    let (lowest, highest) = (*scales.start() as f32, *scales.end() as f32);
    let block_scale = |part: fn(&Fit) -> f32| {
        let largest = furthest(fits.iter().map(part));
        if lowest >= 0.0 {
            return largest / highest;
        }
        // The largest takes the lowest scale, unless one of the other sign then passes the highest.
        let opposite = furthest(fits.iter().map(part).filter(|other| other * largest < 0.0));
        furthest([largest / lowest, opposite / highest].into_iter())
    };
    let (block_scale, block_min) =
        put_block_scale(shape, block, block_scale(|fit| fit.step), block_scale(|fit| fit.min));

    let around = |ratio: f32| {
        let nearest =
            ((ratio + 0.5f32.copysign(ratio)) as i32).clamp(*scales.start(), *scales.end());
        (nearest - 1).max(*scales.start())..=(nearest + 1).min(*scales.end())
    };
    let times = |(scale, min): (i32, i32)| Fit {
        step: block_scale * scale as f32,
        min: block_min * min as f32,
    };
    for (index, fit) in fits.iter().enumerate() {
        let mins = if shape.scale.has_min { around(fit.min / block_min) } else { 0..=0 };
        let pairs =
            mins.flat_map(|min| around(fit.step / block_scale).map(move |scale| (scale, min)));
        let pair = least(pairs, |&pair| sub(index).error(times(pair))).unwrap_or((0, 0));
        for (field, level) in [(shape.sub_scales, pair.0), (shape.sub_mins, pair.1)] {
            if let Some(place) = field.places.get(index) {
                place.put(block, number(field, level));
            }
        }
        let levels = sub(index).levels(times(pair));
        put_quants(shape, block, index * LEN, &levels, |level| number(shape.quants, level as i32));
    }
}

/// The lowest and the highest level.
fn range(field: Field) -> RangeInclusive<i32> {
    match field.coding {
        Coding::Signed => -128..=127,
        _ => field.value(0).into()..=field.value((1 << field.bits()) - 1).into(),
    }
}

/// The bits that stand for a level.
fn number(field: Field, level: i32) -> u8 {
    match field.coding {
        Coding::Table(table) => {
            table.values.partition_point(|&entry| i32::from(entry) < level) as u8
        }
        _ => (level + field.zero_point()) as u8,
    }
}

/// The first of the candidates with the least error. A NaN error counts as the largest.
fn least<T>(candidates: impl Iterator<Item = T>, error: impl Fn(&T) -> f32) -> Option<T> {
    let scored = candidates.map(|candidate| (error(&candidate).abs().to_bits(), candidate));
    scored.min_by_key(|&(error, _)| error).map(|(_, candidate)| candidate)
}

/// The values `step * level - min`.
#[derive(Clone, Copy)]
struct Fit {
    step: f32,
    min: f32,
}

impl Fit {
    fn value(self, level: f32) -> f32 {
        self.step * level - self.min
    }
}

/// A sub-block's values, and the levels that they may take.
#[derive(Clone, Copy)]
struct Sub<'a, const LEN: usize> {
    values: &'a [f32; LEN],
    quants: Field,
}

impl<const LEN: usize> Sub<'_, LEN> {
    fn ends(self) -> (f32, f32) {
        let range = range(self.quants);
        (*range.start() as f32, *range.end() as f32)
    }

    /// The nearest level for each value.
    #[inline(never)]
    fn levels(self, fit: Fit) -> [f32; LEN] {
        let (inverse, (low, high)) = (1.0 / fit.step, self.ends());
        let round = |x: f32, high: f32| {
            let above = if x > low { x } else { low };
            ((if above < high { above } else { high }) + ROUNDER) - ROUNDER
        };
        let value = |at: usize| self.values[at];
        match self.quants.coding {
            Coding::Table(table) => array::from_fn(|at| {
                table.nearest[((value(at) * (2.0 * inverse) + 256.0) as usize).min(511)].into()
            }),
            Coding::Unsigned => array::from_fn(|at| {
                let below = round((value(at) + fit.min) * inverse - 0.5, high - 1.0);
                below + f32::from(value(at) > fit.value(below + 0.5))
            }),
            _ => array::from_fn(|at| round(value(at) * inverse, high)),
        }
    }

    #[inline(never)]
    fn error(self, fit: Fit) -> f32 {
        let misses =
            self.levels(fit).into_iter().zip(self.values).map(|(level, x)| fit.value(level) - x);
        misses.map(|miss| miss * miss).sum()
    }

    /// Rounding and refitting finds only a local optimum, so it takes the best of several starts.
    fn best(self, starts: &mut dyn Iterator<Item = Fit>, with_min: bool) -> Fit {
        // Among fits that are all but exact the first wins, so that like sub-blocks get like scales.
        let squares: f32 = self.values.iter().map(|value| value * value).sum();
        let noise = 1e-9 * squares;
        let best = least(starts.map(|start| self.refit(start, with_min)), |&fit| {
            Some(self.error(fit)).filter(|error| error.is_nan() || *error > noise).unwrap_or(0.0)
        });
        self.refit(best.unwrap_or(Fit { step: 0.0, min: 0.0 }), with_min)
    }

    /// Starts with the value of the largest magnitude near either end of the levels.
    fn fit(self) -> Fit {
        let (largest, (low, high)) = (furthest(self.values.iter().copied()), self.ends());
        let nudge = 0.25 / f32::from(1u8 << (self.quants.bits() - 1));
        let ends = [low, high].into_iter().flat_map(|end| {
            [0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 4.0, -4.0]
                .map(|times| end * (1.0 + times * nudge))
        });
        self.best(&mut ends.map(|end| Fit { step: largest / end, min: 0.0 }), false)
    }

    /// Starts from the range of the values, cut short at either end by different shares of three steps.
    fn fit_with_min(self) -> Fit {
        const CUTS: [f32; 3] = [0.0, 0.12, 0.25];
        // `min` cannot be negative, so the lowest level is never above zero.
        let low = self.values.iter().fold(0.0, |low, &value| if value < low { value } else { low });
        let range = self.values.iter().fold(low, |high, &value| high.max(value)) - low;
        let (top, share) = (self.ends().1, 3.0 / self.ends().1);
        let start = |below: f32, above: f32| Fit {
            step: range * (1.0 - below * share - above * share) / top,
            min: -(low + range * (below * share)),
        };
        let starts = CUTS.into_iter().flat_map(|below| CUTS.map(|above| start(below, above)));
        // Weights that were quantized before may span one level fewer.
        self.best(&mut starts.chain([start(0.0, -0.5), start(-0.5, 0.0)]), true)
    }

    /// The least-squares fit for the levels that this one gives.
    #[inline(never)]
    fn refit(self, fit: Fit, with_min: bool) -> Fit {
        let (mut sum_c, mut sum_cc, mut sum_x, mut sum_cx) = (0.0, 0.0, 0.0, 0.0);
        for (level, value) in self.levels(fit).into_iter().zip(self.values) {
            sum_c += level;
            sum_cc += level * level;
            sum_x += value;
            sum_cx += level * value;
        }
        let count = LEN as f32;
        let spread = count * sum_cc - sum_c * sum_c;
        let step = if spread > 0.0 { (count * sum_cx - sum_c * sum_x) / spread } else { 0.0 };
        let min = (step * sum_c - sum_x) / count;
        if with_min && min >= 0.0 {
            Fit { step, min }
        } else {
            Fit { step: sum_cx / sum_cc.max(1.0), min: 0.0 }
        }
    }
}
