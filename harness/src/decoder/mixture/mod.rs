//! The feed-forward branch of a mixture of experts: route each token, then visit each expert once.

mod pager;
mod readers;
mod workers;

use std::time::Instant;

use anyhow::{Context, Result};
use lowbit::experts::{Choice, Router, SlotCache, group};
use serde::Serialize;

use super::Profile;
use super::matmul::Multiplier;
use super::rms_norm;
use crate::measure::pool::Pool;
use crate::model::{Experts, FeedForward, MixtureShape, Model, Weights};
use pager::Pager;
pub use readers::READERS;
use workers::{Task, Workers};

/// Departures from the model's own choice of experts. Both change the output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Steering {
    /// The experts for a token, in place of the model's number.
    pub used: Option<usize>,
    /// What is added to the score of a resident expert, in the choice only.
    pub bias: f32,
}

/// What the experts have cost so far. An expert counts once for each batch that uses it. The counts
/// depend on neither the threads nor the timing of reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Traffic {
    /// Experts that were in memory, or on their way, when they were chosen.
    #[serde(rename = "expert_hits")]
    pub hits: u64,
    /// Experts that were read only then.
    #[serde(rename = "expert_misses")]
    pub misses: u64,
    /// Experts that were read on a guess, right or wrong.
    #[serde(rename = "expert_prefetches")]
    pub prefetches: u64,
    #[serde(rename = "expert_bytes_read")]
    pub bytes_read: u64,
}

/// The state of every layer's mixture.
#[derive(Debug)]
pub struct Mixture<'a> {
    model: &'a Model,
    pool: &'a Pool,
    shape: MixtureShape,
    pager: Option<Pager>,
    workers: Workers,
    multiplier: Multiplier,
    logits: Vec<f32>,
    choices: Vec<Choice>,
    /// The picks, expert by expert.
    order: Vec<u32>,
    /// The output for each pick, in that order.
    outputs: Vec<f32>,
    pub steering: Steering,
    pub traffic: Traffic,
    /// Of all choices, how many were inside the resident set and how many outside: the hits and the
    /// misses that there would be if tokens came one at a time and nothing were prefetched.
    pub residency: [u64; 2],
    /// Each layer's choices, token by token, once it is given a list for each layer.
    pub trace: Vec<Vec<Choice>>,
}

impl<'a> Mixture<'a> {
    pub(super) fn new(model: &'a Model, shape: MixtureShape, pool: &'a Pool) -> Result<Self> {
        Ok(Self {
            model,
            pool,
            shape,
            pager: model.expert_slots.map(|slots| Pager::new(model, shape, slots)).transpose()?,
            workers: Workers::new(model.cpu, pool.threads())?,
            multiplier: Multiplier::default(),
            logits: Vec::new(),
            choices: Vec::new(),
            order: Vec::new(),
            outputs: Vec::new(),
            steering: Steering::default(),
            traffic: Traffic::default(),
            residency: [0; 2],
            trace: Vec::new(),
        })
    }

    /// Replaces `branch`, which is `hidden` normalized, by the output of a layer's experts.
    pub(super) fn run(
        &mut self,
        layer: usize,
        (router, experts): (Weights<'_>, &Experts),
        hidden: &[f32],
        branch: &mut [f32],
        profile: &mut Profile,
    ) -> Result<()> {
        let (pool, width, used) = (self.pool, self.model.config.width, self.router().used);
        let product = [("ffn_gate_inp", router, &mut self.logits)];
        self.multiplier.multiply(pool, branch, product, profile)?;
        let start = Instant::now();
        self.route(layer).with_context(|| {
            format!("the logits are not numbers: blk.{layer}.ffn_gate_inp is damaged, or its input")
        })?;
        let likely = if hidden.len() == width { self.guess(layer + 1, hidden) } else { Vec::new() };
        profile.record("routing", None, start);

        let cache = self.pager.as_mut().map(|pager| {
            pager.judge_guesses(layer, &self.choices);
            pager.cache(layer).view()
        });
        self.order.resize(self.choices.len(), 0);
        self.outputs.resize(self.choices.len() * width, 0.0);
        let mut outputs = &mut self.outputs[..];
        let tasks = group(&self.choices, cache, &mut self.order)?.map_while(|(expert, picks)| {
            Some(Task { expert, picks, output: outputs.split_off_mut(..picks.len() * width)? })
        });
        let tasks = Vec::from_iter(tasks);

        let mut batch = self.workers.batch(pool, branch, width, used);
        match (experts, &mut self.pager) {
            (Experts::Resident(experts), _) => {
                self.traffic.hits += tasks.len() as u64;
                let wave = tasks.into_iter().map(|task| (experts[task.expert as usize], task));
                batch.run(wave.collect(), profile)?;
            }
            (Experts::Paged(_), pager) => {
                let pager = pager.as_mut().context("the experts have no slots")?;
                pager.run(layer, tasks, likely, &mut batch, &mut self.traffic, profile)?;
            }
        }

        let start = Instant::now();
        self.mix(branch);
        profile.record("norms, residuals", None, start);
        Ok(())
    }

    fn router(&self) -> Router<'static> {
        let Steering { used, bias } = self.steering;
        let mut router = Router::new(self.shape.experts, used.unwrap_or(self.shape.used));
        (router.normalize, router.resident_bias) = (self.shape.normalize, bias);
        router
    }

    /// Turns the logits into choices. Each token sees the resident set that those before it leave, so
    /// the size of the batch does not matter.
    fn route(&mut self, layer: usize) -> Result<(), lowbit::Error> {
        let router = self.router();
        let mut cache = self.pager.as_mut().map(|pager| pager.cache(layer));
        self.choices.resize(self.logits.len() / router.experts * router.used, Choice::default());
        let tokens =
            self.logits.chunks_mut(router.experts).zip(self.choices.chunks_mut(router.used));
        for (logits, choices) in tokens {
            router.route(self.model.cpu, logits, cache.as_deref().map(SlotCache::view), choices)?;
            let outside = cache.as_mut().map_or(Ok(0), |cache| cache.record(choices))?;
            self.residency[0] += (router.used - outside) as u64;
            self.residency[1] += outside as u64;
        }
        if let Some(trace) = self.trace.get_mut(layer) {
            trace.extend(&self.choices);
        }
        Ok(())
    }

    /// The experts that a later layer is likely to choose, by its router on this earlier state; none if
    /// that fails, which the layer itself will report.
    fn guess(&mut self, layer: usize, hidden: &[f32]) -> Vec<Choice> {
        let (settings, Model { layers, cpu, .. }) = (self.router(), self.model);
        let (Some(pager), Some(next)) = (&mut self.pager, layers.get(layer)) else {
            return Vec::new();
        };
        let FeedForward::Mixture { router, .. } = next.ffn else { return Vec::new() };
        let (mut input, mut likely) = (hidden.to_vec(), vec![Choice::default(); settings.used]);
        if rms_norm(self.model, &next.ffn_norm, &mut input).is_err() {
            return Vec::new();
        }
        let (product, cache) = ([("", router, &mut self.logits)], pager.cache(layer).view());
        let routed = self.multiplier.multiply(self.pool, &input, product, &mut Profile::default());
        let routed = routed
            .and_then(|()| Ok(settings.route(*cpu, &mut self.logits, Some(cache), &mut likely)?));
        routed.map_or(Vec::new(), |()| likely)
    }

    /// Adds up each token's outputs in the order of its choices, which no cache can change.
    fn mix(&self, branch: &mut [f32]) {
        let (width, used) = (self.model.config.width, self.router().used);
        let mut outputs = vec![&[][..]; self.order.len()];
        for (&pick, output) in self.order.iter().zip(self.outputs.chunks(width)) {
            outputs[pick as usize] = output;
        }
        let picks = self.choices.chunks(used).zip(outputs.chunks(used));
        self.pool.for_each(branch.chunks_mut(width).zip(picks), |(sums, (choices, outputs))| {
            sums.fill(0.0);
            for (choice, output) in choices.iter().zip(outputs) {
                sums.iter_mut().zip(*output).for_each(|(sum, value)| *sum += choice.weight * value);
            }
        });
    }
}
