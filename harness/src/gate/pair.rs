//! The baseline and the chosen settings, fed the same tokens in step.

use std::time::{Duration, Instant};

use anyhow::Result;
use lowbit::Cpu;
use lowbit::attention::{Pruning, Stats};

use super::report::ExpertCounts;
use crate::decoder::{CacheType, DEFAULT_BATCH, Decoder, Profile, Scorer, Steering};
use crate::measure::pool::Pool;
use crate::model::{Head, Model, Vocabulary};

/// What the same tokens took on each side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub baseline: Duration,
    pub chosen: Duration,
}

impl Times {
    pub fn add(&mut self, other: Self) {
        self.baseline += other.baseline;
        self.chosen += other.chosen;
    }
}

pub struct Pair<'a> {
    model: &'a Model,
    vocabulary: &'a Vocabulary,
    decoder: Decoder<'a>,
    /// Absent if the settings leave the decoder alone: the baseline's decoder then serves both sides.
    pruned: Option<Decoder<'a>>,
    full_head: Scorer<'a>,
    /// Absent if nothing is pruned: the baseline's logits then serve both sides.
    chosen_head: Option<Scorer<'a>>,
    baseline_logits: Vec<f32>,
    chosen_logits: Vec<f32>,
}

impl<'a> Pair<'a> {
    pub fn new(
        model: &'a Model,
        pruned_head: Option<&'a Head>,
        chosen: (Pruning, CacheType, Steering),
        pool: &'a Pool,
        vocabulary: &'a Vocabulary,
        capacity: usize,
    ) -> Result<Self> {
        let decoder = |(pruning, cache, steering)| {
            let mut decoder = Decoder::new(model, pool, cache, capacity)?;
            decoder.pruning = pruning;
            decoder.steer(steering);
            anyhow::Ok(decoder)
        };
        let baseline = (Pruning::Full, CacheType::F16, Steering::default());
        let pruned = (chosen != baseline).then(|| decoder(chosen)).transpose()?;
        let chosen_head = pruned_head.or(pruned.as_ref().map(|_| &model.head));
        Ok(Self {
            model,
            vocabulary,
            decoder: decoder(baseline)?,
            pruned,
            full_head: Scorer::new(&model.head, pool),
            chosen_head: chosen_head.map(|head| Scorer::new(head, pool)),
            baseline_logits: Vec::new(),
            chosen_logits: Vec::new(),
        })
    }

    pub fn cpu(&self) -> Cpu {
        self.model.cpu
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.model.config.context
    }

    /// What the chosen attention has kept so far.
    pub fn stats(&self) -> Stats {
        self.pruned.as_ref().unwrap_or(&self.decoder).stats
    }

    /// How often the experts were resident so far, if the model has any.
    pub fn experts(&self) -> Option<ExpertCounts> {
        let counts =
            |decoder: &Decoder<'_>| decoder.mixture.as_ref().map(|mixture| mixture.residency);
        let [expert_hits, expert_misses] = counts(self.pruned.as_ref().unwrap_or(&self.decoder))?;
        let [_, baseline_expert_misses] = counts(&self.decoder)?;
        Some(ExpertCounts { expert_hits, expert_misses, baseline_expert_misses })
    }

    /// Starts a sequence with the first `count` tokens of a prompt.
    ///
    /// As in `lowbit run`, the head also scores the prompt's tokens. Stop tokens are left out: a chat
    /// template holds them, and would hide a list that lacks them.
    pub fn start(&mut self, prompt: &[u32], count: usize) -> Result<()> {
        for decoder in std::iter::once(&mut self.decoder).chain(&mut self.pruned) {
            decoder.clear();
            for batch in prompt[..count].chunks(DEFAULT_BATCH.get()) {
                decoder.forward(batch, 0)?;
            }
        }
        if let Some(head) = &mut self.chosen_head {
            let words = prompt.iter().copied().filter(|&id| !self.vocabulary.is_stop(id));
            head.also_score(&words.collect::<Vec<_>>());
        }
        Ok(())
    }

    /// Appends a batch, and computes the logits after each of its tokens.
    pub fn advance(&mut self, tokens: &[u32]) -> Result<Times> {
        let forward = |decoder: &mut Decoder<'_>| timed(|| decoder.forward(tokens, tokens.len()));
        let baseline = forward(&mut self.decoder)?;
        let pruned = self.pruned.as_mut().map(forward).transpose()?;
        let chosen = pruned.as_ref().unwrap_or(&baseline);
        let mut times = self.score(&baseline.0, &chosen.0)?;
        times.add(Times { baseline: baseline.1, chosen: chosen.1 });
        Ok(times)
    }

    /// Computes the logits of each side's states.
    pub fn score(&mut self, baseline: &[f32], chosen: &[f32]) -> Result<Times> {
        let score = |head: &mut Scorer<'_>, states, logits| {
            timed(|| head.logits(states, logits, &mut Profile::default())).map(|((), time)| time)
        };
        let baseline = score(&mut self.full_head, baseline, &mut self.baseline_logits)?;
        let chosen = match &mut self.chosen_head {
            Some(head) => score(head, chosen, &mut self.chosen_logits)?,
            None => baseline,
        };
        Ok(Times { baseline, chosen })
    }

    /// The latest logits, token by token: the baseline's, then those of the chosen settings.
    pub fn logits(&self) -> impl Iterator<Item = (&[f32], &[f32])> {
        let chosen =
            if self.chosen_head.is_some() { &self.chosen_logits } else { &self.baseline_logits };
        let size = self.vocabulary.size();
        self.baseline_logits.chunks(size).zip(chosen.chunks(size))
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}
