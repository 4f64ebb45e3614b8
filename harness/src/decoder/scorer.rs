//! From hidden states to logits, and to a token.

use std::time::Instant;

use anyhow::{Result, ensure};
use lowbit::Cpu;
use lowbit::head::{Part, Query, Token, top_k};

use super::Profile;
use super::matmul::parts;
use crate::measure::pool::Pool;
use crate::model::Head;

/// Runs a head on the thread pool.
#[derive(Debug)]
pub struct Scorer<'a> {
    head: &'a Head,
    pool: &'a Pool,
    extra: Vec<u32>,
    scratch: Vec<u8>,
}

impl<'a> Scorer<'a> {
    pub fn new(head: &'a Head, pool: &'a Pool) -> Self {
        Self { head, pool, extra: Vec::new(), scratch: Vec::new() }
    }

    /// Sets the tokens that a pruned head scores beside its own: a reply repeats words of its prompt.
    pub fn also_score(&mut self, ids: &[u32]) {
        self.extra = ids.iter().copied().filter(|&id| self.head.has_row(id)).collect();
        self.extra.sort_unstable();
        self.extra.dedup();
    }

    /// Gives `logits` a whole vocabulary for each of `states`, with -inf for what is pruned.
    pub fn logits(
        &mut self,
        states: &[f32],
        logits: &mut Vec<f32>,
        profile: &mut Profile,
    ) -> Result<()> {
        let (start, Head { rows, layout, .. }) = (Instant::now(), self.head);
        self.scratch.resize(rows.scratch_bytes(self.extra.len())?, 0);
        let size = rows.vocabulary();
        logits.resize(states.len() / layout.cols() * size, 0.0);
        for (state, logits) in states.chunks(layout.cols()).zip(logits.chunks_mut(size)) {
            let mut query = Query::new(state);
            query.extra = &self.extra;
            let mut job = rows.job(&query, &mut self.scratch)?;
            self.pool.for_each(job.split(parts(self.pool)), Part::run);
            job.finish().scatter(logits)?;
        }
        profile.record("head", Some(layout.kernel().name()), start);
        Ok(())
    }
}

/// The token with the highest logit, and the lowest id among equals.
pub fn best_token(cpu: Cpu, logits: &[f32]) -> Result<u32> {
    let mut best = [Token::default()];
    // A NaN ranks first, so one anywhere shows here.
    let found = top_k(cpu, logits, &mut best)?;
    ensure!(
        found == 1 && best[0].logit.is_finite(),
        "the logits are not numbers: the head gives {} for token {}, so its row in output.weight \
         (token_embd.weight, if tied) or output_norm.weight is damaged or far too large",
        best[0].logit,
        best[0].id
    );
    Ok(best[0].id)
}
