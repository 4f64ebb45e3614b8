//! From a router's logits to a token's experts and their weights.

use super::{Choice, SlotCache, check_count, require};
use crate::Cpu;
use crate::error::{self, Result};
use crate::ops::functions;

/// How logits become scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scoring {
    /// Over all the experts.
    #[default]
    Softmax,
    /// Of each logit by itself.
    Sigmoid,
}

/// How a layer chooses its experts.
///
/// An expert's *merit* is its score, plus its selection bias, plus the resident bias if it is resident.
/// The highest merits are chosen, and among equals the lowest index. Weights come from the scores
/// alone.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Router<'a> {
    /// The experts in the layer, at most [`MAX_EXPERTS`](super::MAX_EXPERTS).
    pub experts: usize,
    /// How many of them a token uses.
    pub used: usize,
    /// Softmax by default.
    pub scoring: Scoring,
    /// A value for each expert, or none: GGUF's `exp_probs_b`.
    pub selection_bias: &'a [f32],
    /// The experts form this many equal runs, at most 64; one by default.
    pub groups: usize,
    /// Only experts of this many groups are chosen. A group ranks by the sum of its two highest
    /// merits, and among equals by the lowest index.
    pub groups_used: usize,
    /// Whether the chosen scores are divided by their sum; not by default.
    pub normalize: bool,
    /// The last factor on every weight; 1 by default.
    pub scale: f32,
    /// What being [resident](SlotCache::is_resident) adds to a merit; 0 by default.
    pub resident_bias: f32,
}

impl Router<'_> {
    /// The top `used` of a softmax over `experts`.
    #[must_use]
    pub fn new(experts: usize, used: usize) -> Self {
        Self {
            experts,
            used,
            scoring: Scoring::Softmax,
            selection_bias: &[],
            groups: 1,
            groups_used: 1,
            normalize: false,
            scale: 1.0,
            resident_bias: 0.0,
        }
    }

    /// Replaces one token's `logits` by their scores, and fills `choices`, the highest merit first.
    /// Without a `cache`, no expert is resident.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) unless there is a logit for each expert and a choice for
    /// each used one, and [`Error::Invalid`](crate::Error::Invalid) if a number is not finite or the
    /// counts do not fit each other.
    pub fn route(
        &self,
        cpu: Cpu,
        logits: &mut [f32],
        cache: Option<SlotCache<&[u8]>>,
        choices: &mut [Choice],
    ) -> Result<()> {
        self.check(logits, cache, choices)?;
        match self.scoring {
            Scoring::Softmax => softmax(cpu, logits),
            Scoring::Sigmoid => sigmoid(cpu, logits),
        }
        let scores = &*logits;
        let merit = |expert: usize| {
            let merit = scores[expert] + self.selection_bias.get(expert).unwrap_or(&0.0);
            let is_resident = cache.is_some_and(|cache| cache.is_resident(expert as u32));
            if is_resident { merit + self.resident_bias } else { merit }
        };

        let size = self.experts / self.groups;
        let members = |group: usize| group * size..(group + 1) * size;
        let open = self.open_groups(|group| members(group).map(merit));
        let candidates = (0..self.groups).filter(|group| open >> group & 1 == 1).flat_map(members);
        keep_best(choices, candidates.map(|expert| (expert, merit(expert))));

        choices.iter_mut().for_each(|choice| choice.weight = scores[choice.expert as usize]);
        let sum = choices.iter().fold(0.0, |sum, choice| sum + choice.weight);
        let divisor = if self.normalize && sum > 0.0 { sum } else { 1.0 };
        choices.iter_mut().for_each(|choice| choice.weight = choice.weight / divisor * self.scale);
        Ok(())
    }

    /// A bit for each group whose experts may be chosen.
    fn open_groups<I: Iterator<Item = f32>>(&self, merits: impl Fn(usize) -> I) -> u64 {
        if self.groups_used == self.groups {
            return u64::MAX;
        }
        let rank = |group| {
            let mut best = [Choice::default(); 2];
            keep_best(&mut best, merits(group).enumerate());
            (group, best[0].weight + best[1].weight)
        };
        let best = &mut [Choice::default(); u64::BITS as usize][..self.groups_used];
        keep_best(best, (0..self.groups).map(rank));
        best.iter().map(|group| 1 << group.expert).sum()
    }

    pub(super) fn check(
        &self,
        logits: &[f32],
        cache: Option<SlotCache<&[u8]>>,
        choices: &[Choice],
    ) -> Result<()> {
        let &Self { experts, used, groups, groups_used, selection_bias, .. } = self;
        check_count(experts)?;
        require(
            (1..=u64::BITS as usize).contains(&groups) && experts.is_multiple_of(groups),
            "the groups must be 1 to 64, and divide the experts",
        )?;
        require((1..=groups).contains(&groups_used), "the groups used must be 1 to all")?;
        require(
            (1..=experts / groups * groups_used).contains(&used),
            "the experts used must be 1 to all of those in the groups used",
        )?;
        error::exactly("logits", logits.len(), experts)?;
        error::exactly("choices", choices.len(), used)?;
        if !selection_bias.is_empty() {
            error::exactly("selection bias", selection_bias.len(), experts)?;
        }
        let fits = cache.is_none_or(|cache| cache.experts() == experts);
        require(fits, "the slot cache is for another number of experts")?;
        let finite = |values: &[f32]| values.iter().all(|value| value.is_finite());
        require(
            finite(selection_bias) && finite(&[self.scale, self.resident_bias]),
            "a router's biases and scale must be finite",
        )?;
        require(finite(logits), "a router's logit is not finite")
    }
}

fn softmax(cpu: Cpu, values: &mut [f32]) {
    let largest = values.iter().copied().fold(f32::MIN, f32::max);
    values.iter_mut().for_each(|value| *value -= largest);
    functions::exp(cpu, values);
    let sum = values.iter().fold(0.0, |sum, value| sum + value);
    values.iter_mut().for_each(|value| *value /= sum);
}

fn sigmoid(cpu: Cpu, values: &mut [f32]) {
    values.iter_mut().for_each(|value| *value = -*value);
    functions::exp(cpu, values);
    values.iter_mut().for_each(|value| *value = 1.0 / (1.0 + *value));
}

/// Fills `best` with the indices of the highest merits, which it keeps in the place of the weights. The
/// indices ascend, so an equal that comes later stays behind.
fn keep_best(best: &mut [Choice], merits: impl Iterator<Item = (usize, f32)>) {
    for (seen, (index, merit)) in merits.enumerate() {
        let mut place = seen.min(best.len());
        while place > 0 && best[place - 1].weight < merit {
            if place < best.len() {
                best[place] = best[place - 1];
            }
            place -= 1;
        }
        if let Some(entry) = best.get_mut(place) {
            *entry = Choice { expert: index as u32, weight: merit };
        }
    }
}
