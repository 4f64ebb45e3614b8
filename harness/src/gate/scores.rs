//! Compares two predictions of one token.

use anyhow::Result;
use lowbit::{Cpu, math};

use crate::decoder::best_token;

/// A top token is clear when its logit leads by this much, so that it is e times as likely as the
/// next. Rounding alone swaps closer ones.
const CLEAR_MARGIN: f32 = 1.0;

/// The baseline's logits and those of the chosen settings, which are -inf where a head is pruned.
#[derive(Debug)]
pub struct Scores<'a> {
    cpu: Cpu,
    baseline: &'a [f32],
    chosen: &'a [f32],
    pub baseline_top: u32,
    pub chosen_top: u32,
}

impl<'a> Scores<'a> {
    pub fn new(cpu: Cpu, baseline: &'a [f32], chosen: &'a [f32]) -> Result<Self> {
        let (baseline_top, chosen_top) = (best_token(cpu, baseline)?, best_token(cpu, chosen)?);
        Ok(Self { cpu, baseline, chosen, baseline_top, chosen_top })
    }

    /// Whether the baseline's top token leads by a clear margin.
    pub fn is_clear(&self) -> bool {
        let near = self.baseline[self.baseline_top as usize] - CLEAR_MARGIN;
        self.baseline.iter().filter(|&&logit| logit > near).count() <= 1
    }

    /// Whether the chosen head gives a token no logit at all.
    pub fn is_unreachable(&self, token: u32) -> bool {
        self.chosen[token as usize] == f32::NEG_INFINITY
    }

    /// The weight of each token, their sum, and the logarithm of the softmax's denominator.
    fn softmax(&self, logits: &[f32], top: u32) -> (Vec<f32>, f64, f64) {
        let top = logits[top as usize];
        let mut weights: Vec<f32> = logits.iter().map(|logit| logit - top).collect();
        math::exp(self.cpu, &mut weights);
        let sum: f64 = weights.iter().copied().map(f64::from).sum();
        (weights, sum, f64::from(top) + sum.ln())
    }
}

/// Sums over the scored tokens.
#[derive(Debug, Default)]
pub struct Tally {
    pub scored: usize,
    pub baseline_loss: f64,
    pub loss: f64,
    /// KL(chosen ‖ baseline). The other direction is infinite for any pruned head.
    pub kl: f64,
    pub agreed: usize,
    pub clear: usize,
    pub clear_changes: usize,
    pub unreachable: usize,
}

impl Tally {
    /// Adds a position at which the text goes on with `target`.
    pub fn add(&mut self, scores: &Scores<'_>, target: u32) {
        let &Scores { baseline, chosen, baseline_top, chosen_top, .. } = scores;
        let (.., baseline_total) = scores.softmax(baseline, baseline_top);
        let (weights, sum, total) = scores.softmax(chosen, chosen_top);
        let terms =
            weights.iter().zip(chosen.iter().zip(baseline)).filter(|(weight, _)| **weight > 0.0);
        let gap: f64 = terms.map(|(&weight, (a, b))| f64::from(weight) * f64::from(a - b)).sum();
        self.kl += (gap / sum + (baseline_total - total)).max(0.0);

        let blind_guess = (baseline.len() as f64).ln();
        let baseline_loss = match baseline[target as usize] {
            // The file's own head is cut down.
            f32::NEG_INFINITY => blind_guess,
            logit => baseline_total - f64::from(logit),
        };
        self.baseline_loss += baseline_loss;
        self.loss += if scores.is_unreachable(target) {
            // Its true loss is infinite, and skipping it would reward a head for losing hard tokens.
            self.unreachable += 1;
            baseline_loss.max(blind_guess)
        } else {
            total - f64::from(chosen[target as usize])
        };

        let (agreed, clear) = (baseline_top == chosen_top, scores.is_clear());
        self.scored += 1;
        self.agreed += usize::from(agreed);
        self.clear += usize::from(clear);
        self.clear_changes += usize::from(clear && !agreed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From probabilities, with logits shifted differently on each side.
    fn tally(baseline: [f32; 4], chosen: [f32; 4], target: u32) -> Tally {
        let (baseline, chosen) = (baseline.map(|p| p.ln() + 7.0), chosen.map(|p| p.ln() - 2.0));
        let mut tally = Tally::default();
        tally.add(&Scores::new(Cpu::detect(), &baseline, &chosen).unwrap(), target);
        tally
    }

    fn assert_near(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
    }

    #[test]
    fn losses_and_kl_follow_their_definitions() {
        let tally = tally([0.5, 0.25, 0.125, 0.125], [0.25; 4], 2);
        assert_near(tally.baseline_loss, 8f64.ln());
        assert_near(tally.loss, 4f64.ln());
        assert_near(tally.kl, 2f64.ln() / 4.0);
    }

    #[test]
    fn a_token_outside_the_head_is_counted_and_never_free() {
        let baseline = [0.4, 0.3, 0.2, 0.1];
        let likely = tally(baseline, [0.4, 0.0, 0.2, 0.1], 1);
        assert_eq!(likely.unreachable, 1);
        assert_near(likely.loss, 4f64.ln());
        assert_near(likely.kl, -0.7f64.ln());
        assert_near(tally(baseline, [0.4, 0.3, 0.2, 0.0], 3).loss, 10f64.ln());
    }

    #[test]
    fn a_changed_top_token_counts_only_where_the_margin_was_clear() {
        let swapped = [0.1, 0.7, 0.1, 0.1];
        let close = tally([0.5, 0.3, 0.1, 0.1], swapped, 0);
        let clear = tally([0.7, 0.1, 0.1, 0.1], swapped, 0);
        assert_eq!((close.agreed, close.clear, close.clear_changes), (0, 0, 0));
        assert_eq!((clear.agreed, clear.clear, clear.clear_changes), (0, 1, 1));
    }
}
