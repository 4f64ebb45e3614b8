//! A small transformer decoder, on the public API of `lowbit` alone.
//!
//! Every float operation here is an IEEE one in a fixed order, and each token is computed by itself,
//! so the result has the same bits on every CPU, at any thread count and batch size.

mod attention;
mod faults;
mod matmul;
mod mixture;
mod profile;
mod scorer;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lowbit::attention::{Pruning, Stats};
use lowbit::ops::{self, Function, Norm};

use crate::measure::pool::Pool;
use crate::model::{FeedForward, Layer, Model, Weights};
pub use attention::CacheType;
use attention::KvCache;

use matmul::Multiplier;
pub use mixture::{Mixture, READERS, Steering, Traffic};
pub use profile::{Profile, Step};
pub use scorer::{Scorer, best_token};

/// The tokens of a prompt that go through the model together, unless the user says otherwise.
pub const DEFAULT_BATCH: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// One sequence of tokens in a model.
#[derive(Debug)]
pub struct Decoder<'a> {
    model: &'a Model,
    pool: &'a Pool,
    multiplier: Multiplier,
    cache: KvCache,
    /// The tokens that the cache holds.
    position: usize,
    // The buffers hold one row for each token of a batch.
    hidden: Vec<f32>,
    /// The input of a sublayer, and then its output.
    branch: Vec<f32>,
    angles: Vec<f32>,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
    attended: Vec<f32>,
    gate: Vec<f32>,
    up: Vec<f32>,
    /// Absent in a dense model.
    pub mixture: Option<Mixture<'a>>,
    /// Which keys attention keeps.
    pub pruning: Pruning,
    /// What pruning has done so far.
    pub stats: Stats,
    /// Where the time has gone so far.
    pub profile: Profile,
}

impl<'a> Decoder<'a> {
    /// An empty sequence with room for `capacity` tokens.
    pub fn new(
        model: &'a Model,
        pool: &'a Pool,
        cache: CacheType,
        capacity: usize,
    ) -> Result<Self> {
        Ok(Self {
            model,
            pool,
            multiplier: Multiplier::default(),
            cache: KvCache::new(model, cache, capacity, pool.threads())?,
            position: 0,
            hidden: Vec::new(),
            branch: Vec::new(),
            angles: Vec::new(),
            queries: Vec::new(),
            keys: Vec::new(),
            values: Vec::new(),
            attended: Vec::new(),
            gate: Vec::new(),
            up: Vec::new(),
            mixture: model
                .config
                .mixture
                .map(|shape| Mixture::new(model, shape, pool))
                .transpose()?,
            pruning: Pruning::Full,
            stats: Stats::default(),
            profile: Profile::default(),
        })
    }

    /// Sets how a mixture departs from the model's own choice of experts.
    pub fn steer(&mut self, steering: Steering) {
        self.mixture.iter_mut().for_each(|mixture| mixture.steering = steering);
    }

    /// Forgets the sequence.
    pub fn clear(&mut self) {
        self.position = 0;
    }

    /// Appends a prompt, `batch` tokens at a time, and gives the state that predicts the next token.
    /// `done` is told the size of each batch.
    pub fn prefill(
        &mut self,
        tokens: &[u32],
        batch: usize,
        done: impl Fn(usize),
    ) -> Result<Vec<f32>> {
        let mut state = Vec::new();
        let mut batches = tokens.chunks(batch).peekable();
        while let Some(tokens) = batches.next() {
            state = self.forward(tokens, usize::from(batches.peek().is_none()))?;
            done(tokens.len());
        }
        Ok(state)
    }

    /// Appends one batch, and gives the head's input for each of its last `outputs` tokens.
    pub fn forward(&mut self, tokens: &[u32], outputs: usize) -> Result<Vec<f32>> {
        let Model { config, layers, .. } = self.model;
        let capacity = self.cache.capacity();
        ensure!(
            tokens.len() <= capacity - self.position,
            "the context of {capacity} tokens is full"
        );
        self.embed(tokens)?;
        self.check_embedding()?;
        for (index, layer) in layers.iter().enumerate() {
            self.project_heads(index, layer)?;
            self.check_cache(index)?;
            if index + 1 == layers.len() {
                // Later tokens need only this layer's keys and values.
                let unwanted = tokens.len() - outputs;
                self.hidden.drain(..unwanted * config.width);
                self.queries.drain(..unwanted * config.query_width());
            }
            if !self.hidden.is_empty() {
                self.attend(index, layer, self.position + tokens.len())?;
                self.check_attention(index)?;
                self.feed_forward(index, layer)?;
                self.check_feed_forward(index)?;
            }
        }
        self.position += tokens.len();
        self.normalize(&self.model.output_norm)?;
        // The head is linear, so dividing its input divides the logits.
        Ok(self.branch.iter().map(|value| value / config.scales.logits).collect())
    }

    fn embed(&mut self, tokens: &[u32]) -> Result<()> {
        let (start, Model { config, rotation, .. }) = (Instant::now(), self.model);
        self.hidden.resize(tokens.len() * config.width, 0.0);
        for (&token, row) in tokens.iter().zip(self.hidden.chunks_mut(config.width)) {
            self.model.embed(token, row)?;
        }
        self.hidden.iter_mut().for_each(|value| *value *= config.scales.embedding);
        self.angles.resize(tokens.len() * config.head_size, 0.0);
        for (position, angles) in (self.position..).zip(self.angles.chunks_mut(config.head_size)) {
            rotation.angles(position, angles)?;
        }
        self.profile.record("embedding", None, start);
        Ok(())
    }

    /// Computes the queries, and stores the keys and values in the cache.
    fn project_heads(&mut self, index: usize, layer: &Layer) -> Result<()> {
        self.normalize(&layer.attn_norm)?;
        let products = [
            ("attn_q", layer.attn_q, &mut self.queries),
            ("attn_k", layer.attn_k, &mut self.keys),
            ("attn_v", layer.attn_v, &mut self.values),
        ];
        self.multiplier.multiply(self.pool, &self.branch, products, &mut self.profile)?;

        let (start, model @ Model { config, rotation, .. }) = (Instant::now(), self.model);
        let queries = self.queries.chunks_mut(config.query_width());
        let keys = self.keys.chunks_mut(config.kv_width());
        let tokens = queries.zip(keys).zip(self.angles.chunks(config.head_size));
        self.pool.try_for_each(tokens, |_, ((queries, keys), angles)| {
            for (heads, norm) in [(queries, &layer.attn_q_norm), (keys, &layer.attn_k_norm)] {
                for head in heads.chunks_mut(config.head_size) {
                    if let Some(weights) = norm {
                        rms_norm(model, weights, head)?;
                    }
                    ops::rotate(model.cpu, rotation.pairing, angles, head)?;
                }
            }
            anyhow::Ok(())
        })?;
        self.cache.store(index, self.position, &self.keys, &self.values)?;
        self.profile.record("RoPE, KV cache", None, start);
        Ok(())
    }

    /// Attends from the queries, which stand at the last of `positions` positions.
    fn attend(&mut self, index: usize, layer: &Layer, positions: usize) -> Result<()> {
        let start = Instant::now();
        let (queries, output) = (&self.queries, &mut self.attended);
        self.stats.merge(self.cache.attend(
            self.pool,
            index,
            positions,
            self.pruning,
            queries,
            output,
        )?);
        self.profile.record("attention", Some("attention"), start);

        let product = [("attn_output", layer.attn_output, &mut self.branch)];
        self.multiplier.multiply(self.pool, &self.attended, product, &mut self.profile)?;
        self.add_branch();
        Ok(())
    }

    fn feed_forward(&mut self, index: usize, layer: &Layer) -> Result<()> {
        self.normalize(&layer.ffn_norm)?;
        match &layer.ffn {
            FeedForward::Dense(weights) => self.feed_dense(*weights)?,
            FeedForward::Mixture { router, experts } => {
                let mixture = self.mixture.as_mut().context("the model has no experts")?;
                let (hidden, branch) = (&self.hidden, &mut self.branch);
                mixture.run(index, (*router, experts), hidden, branch, &mut self.profile)?;
            }
        }
        self.add_branch();
        Ok(())
    }

    fn feed_dense(&mut self, [gate, up, down]: [Weights<'_>; 3]) -> Result<()> {
        let products = [("ffn_gate", gate, &mut self.gate), ("ffn_up", up, &mut self.up)];
        self.multiplier.multiply(self.pool, &self.branch, products, &mut self.profile)?;

        let (start, cpu, width) = (Instant::now(), self.model.cpu, self.model.config.ffn_width);
        let tokens = self.gate.chunks_mut(width).zip(self.up.chunks(width));
        self.pool.try_for_each(tokens, |_, (gate, up)| ops::gate(cpu, Function::Silu, gate, up))?;
        self.profile.record("SwiGLU", None, start);

        let product = [("ffn_down", down, &mut self.branch)];
        self.multiplier.multiply(self.pool, &self.gate, product, &mut self.profile)
    }

    /// Starts a branch from the hidden state.
    fn normalize(&mut self, weights: &[f32]) -> Result<()> {
        let start = Instant::now();
        self.branch.clone_from(&self.hidden);
        for row in self.branch.chunks_mut(self.model.config.width) {
            rms_norm(self.model, weights, row)?;
        }
        self.profile.record("norms, residuals", None, start);
        Ok(())
    }

    fn add_branch(&mut self) {
        let (start, scale) = (Instant::now(), self.model.config.scales.residual);
        self.hidden
            .iter_mut()
            .zip(&self.branch)
            .for_each(|(hidden, branch)| *hidden += scale * branch);
        self.profile.record("norms, residuals", None, start);
    }
}

/// Scales a row to a mean square of one, and then by `weights`.
fn rms_norm(model: &Model, weights: &[f32], row: &mut [f32]) -> Result<(), lowbit::Error> {
    ops::normalize(model.cpu, Norm::Rms, model.config.norm_epsilon, row)?;
    ops::multiply(model.cpu, row, weights)
}
