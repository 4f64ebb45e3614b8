//! The quality gate: a model with the chosen settings, against the same model unpruned.

mod dead_rows;
mod pair;
mod report;
mod scores;
mod stop;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use lowbit::attention::Pruning;

use crate::decoder::{CacheType, Steering};
use crate::io::output::progress;
use crate::measure::pool::Pool;
use crate::model::{Head, HeadChoice, Model, Tokenizer, Vocabulary};
use pair::{Pair, Times};
pub use report::Report;
use report::{Check, OutsideToken};
use scores::{Scores, Tally};

/// The shortest window that has a token to score.
pub const MIN_WINDOW: usize = 3;
/// Scored tokens in a batch. Each holds two rows of logits.
const BATCH: usize = 32;
/// The last tokens of a window go one at a time, as generated tokens do, and are the ones timed.
const TIMED: usize = 16;
/// How many of the tokens outside a subset are shown.
const SHOWN: usize = 20;

/// How much the settings may cost.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The mean KL divergence, in nats.
    pub kl: f64,
    /// The share of the baseline's clear top tokens that change.
    pub changed: f64,
}

impl Limits {
    pub const DEFAULT: Self = Self { kl: 0.05, changed: 0.01 };
}

/// What to measure.
#[derive(Debug)]
pub struct Plan<'a> {
    /// The text.
    pub tokens: &'a [u32],
    /// The tokens in a window: at least [`MIN_WINDOW`], and at most all of them.
    pub window: usize,
    pub attention: Pruning,
    pub cache: CacheType,
    /// Taken as it is, so that a list is judged as another runtime would use it.
    pub head: HeadChoice,
    pub steering: Steering,
    pub limits: Limits,
}

/// Runs every check. `model` has the full head, and `pruned_head` is the plan's, unless that is full.
pub fn run(
    model: &Model,
    pruned_head: Option<&Head>,
    tokenizer: &Tokenizer,
    pool: &Pool,
    plan: &Plan<'_>,
) -> Result<Report> {
    let vocabulary = &tokenizer.vocabulary;
    let chats = stop::chats(tokenizer, model.config.context)?;
    let capacity =
        chats.iter().map(|chat| chat.len() + stop::MAX_REPLY).fold(plan.window, usize::max);
    let mut pair = Pair::new(
        model,
        pruned_head,
        (plan.attention, plan.cache, plan.steering),
        pool,
        vocabulary,
        capacity.min(model.config.context),
    )?;

    let dead_rows = dead_rows::check(&mut pair, model, vocabulary, &plan.head)?;
    let (tally, times) = score_text(&mut pair, tokenizer.first_token, plan)?;
    let (stats, experts) = (pair.stats(), pair.experts());
    let stop = stop::check(&mut pair, vocabulary, &plan.head, &chats)?;

    let (kl, limits) = (tally.kl / tally.scored as f64, plan.limits);
    let (changed, clear) = (tally.clear_changes, tally.clear);
    let prunes_head = match &plan.head {
        HeadChoice::Full => false,
        HeadChoice::Subset(ids) => BTreeSet::from_iter(ids).len() < vocabulary.size(),
        &HeadChoice::Shortlist(count) => count < vocabulary.size(),
    };
    let checks = vec![
        Check::new("kl", kl <= limits.kl, format!("{kl:.4} nats; the limit is {}", limits.kl)),
        Check::new(
            "top_token",
            changed as f64 <= limits.changed * clear as f64,
            match clear {
                0 => "nothing to compare: the baseline makes no clear choice in this text".into(),
                _ => format!(
                    "{changed} of {clear} clear choices changed; the limit is {:.1}%",
                    100.0 * limits.changed
                ),
            },
        ),
        stop,
        dead_rows,
    ];
    let mut outside = outside_subset(vocabulary, plan);
    let outside_subset = outside.iter().map(|token| token.count).sum();
    outside.truncate(SHOWN);
    Ok(Report {
        passed: checks.iter().all(|check| check.passed != Some(false)),
        compared: prunes_head
            || stats.kept < stats.visible
            || (plan.cache, plan.steering) != Default::default(),
        perplexity: (tally.loss / tally.scored as f64).exp(),
        baseline_perplexity: (tally.baseline_loss / tally.scored as f64).exp(),
        top1_agreement: tally.agreed as f64 / tally.scored as f64,
        kl,
        keys_kept: stats.kept as f64 / stats.visible as f64,
        dropped_mass: stats.dropped_mass,
        time_saved: 1.0 - times.chosen.div_duration_f64(times.baseline),
        experts,
        context: plan.window,
        text_tokens: plan.tokens.len(),
        scored_tokens: tally.scored,
        unreachable_tokens: tally.unreachable,
        outside_subset,
        outside_tokens: outside,
        checks,
    })
}

/// Scores the second half of each whole window. These are the tokens that `llama-perplexity` scores,
/// and those with enough keys behind them for pruning to matter.
fn score_text(
    pair: &mut Pair<'_>,
    first_token: Option<u32>,
    plan: &Plan<'_>,
) -> Result<(Tally, Times)> {
    let (mut tally, mut times) = (Tally::default(), Times::default());
    let windows = plan.tokens.chunks_exact(plan.window);
    let bar = progress("scoring", windows.len() * plan.window);
    for window in windows {
        let (prompt, reply) = window.split_at(plan.window / 2);
        let mut prompt = prompt.to_vec();
        prompt[0] = first_token.unwrap_or(prompt[0]);
        pair.start(&prompt, prompt.len())?;
        bar.inc(prompt.len() as u64);

        let (inputs, mut targets) = (&reply[..reply.len() - 1], reply[1..].iter());
        let (batched, timed) = inputs.split_at(inputs.len().saturating_sub(TIMED));
        let batches = batched.chunks(BATCH).map(|batch| (batch, false));
        for (batch, is_timed) in batches.chain(timed.chunks(1).map(|token| (token, true))) {
            let spent = pair.advance(batch)?;
            if is_timed {
                times.add(spent);
            }
            for ((baseline, chosen), &target) in pair.logits().zip(&mut targets) {
                tally.add(&Scores::new(pair.cpu(), baseline, chosen)?, target);
            }
            bar.inc(batch.len() as u64);
        }
    }
    Ok((tally, times))
}

/// The tokens of the whole text that a subset lacks, the most frequent first.
fn outside_subset(vocabulary: &Vocabulary, plan: &Plan<'_>) -> Vec<OutsideToken> {
    let HeadChoice::Subset(ids) = &plan.head else { return Vec::new() };
    let (inside, mut counts) = (BTreeSet::from_iter(ids), BTreeMap::new());
    for &id in plan.tokens.iter().filter(|id| !inside.contains(id)) {
        *counts.entry(id).or_default() += 1;
    }
    let describe = |(id, count)| OutsideToken {
        id,
        text: String::from_utf8_lossy(vocabulary.bytes(id)).into(),
        count,
    };
    let mut outside: Vec<_> = counts.into_iter().map(describe).collect();
    outside.sort_by_key(|token| Reverse(token.count));
    outside
}
