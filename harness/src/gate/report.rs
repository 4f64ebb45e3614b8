//! What the gate found, as JSON and as text.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::io::output::Table;

/// The fields are the JSON keys, which the manual describes.
#[derive(Debug, Serialize)]
pub struct Report {
    pub passed: bool,
    /// False if the settings pruned nothing, so that the model was held against itself.
    pub compared: bool,
    pub perplexity: f64,
    pub baseline_perplexity: f64,
    pub top1_agreement: f64,
    pub kl: f64,
    pub keys_kept: f64,
    pub dropped_mass: f32,
    pub time_saved: f64,
    #[serde(flatten)]
    pub experts: Option<ExpertCounts>,
    pub context: usize,
    pub text_tokens: usize,
    pub scored_tokens: usize,
    pub unreachable_tokens: usize,
    pub outside_subset: usize,
    pub outside_tokens: Vec<OutsideToken>,
    pub checks: Vec<Check>,
}

/// The text's choices of experts, as if its tokens were generated one at a time with no prefetching.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ExpertCounts {
    pub expert_hits: u64,
    pub expert_misses: u64,
    pub baseline_expert_misses: u64,
}

/// A token of the text that the subset lacks.
#[derive(Debug, Serialize)]
pub struct OutsideToken {
    pub id: u32,
    pub text: String,
    pub count: usize,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// `None` if the model gives it nothing to check.
    pub passed: Option<bool>,
    pub detail: String,
}

impl Check {
    pub fn new(name: &'static str, passed: bool, detail: String) -> Self {
        Self { name, passed: Some(passed), detail }
    }

    pub fn skipped(name: &'static str, detail: String) -> Self {
        Self { name, passed: None, detail }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scored_tokens, text_tokens, context, perplexity, baseline_perplexity, .. } =
            self;
        writeln!(
            f,
            "Scored {scored_tokens} of {text_tokens} tokens: the second half of each whole window of {context}.\n"
        )?;
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let change = 100.0 * (perplexity / baseline_perplexity - 1.0);
        let dropped = percent(self.dropped_mass.into());
        let mut lines = vec![
            (
                "perplexity",
                format!("{perplexity:.4} (baseline {baseline_perplexity:.4}, {change:+.2}%)"),
            ),
            ("KL", format!("{:.4} nats", self.kl)),
            ("top-1 agreement", percent(self.top1_agreement)),
            (
                "keys kept",
                format!("{} (no head lost over {dropped} of its mass)", percent(self.keys_kept)),
            ),
            (
                "time saved",
                format!("{} of a token at the end of a window", percent(self.time_saved)),
            ),
        ];
        if let Some(counts) = self.experts.filter(|counts| counts.expert_misses > 0) {
            let ExpertCounts { expert_hits: hits, expert_misses: misses, .. } = counts;
            let (share, baseline) =
                (percent(misses as f64 / (hits + misses) as f64), counts.baseline_expert_misses);
            lines.push((
                "expert misses",
                format!("{misses}, {share} of choices (baseline {baseline})"),
            ));
        }
        if self.unreachable_tokens > 0 {
            let count = self.unreachable_tokens;
            lines.push((
                "unreachable",
                format!("{count} scored tokens had no logit; each cost at least a blind guess"),
            ));
        }
        if self.outside_subset > 0 {
            let show = |token: &OutsideToken| format!("{:?} x{}", token.text, token.count);
            let shown: Vec<_> = self.outside_tokens.iter().map(show).collect();
            lines.push((
                "outside subset",
                format!("{} tokens of the text, most often:", self.outside_subset),
            ));
            lines.extend(shown.chunks(5).map(|line| ("", line.join("  "))));
        }
        lines.iter().try_for_each(|(name, value)| writeln!(f, "{name:17}{value}"))?;

        let verdict = |passed| match passed {
            Some(true) => "passed",
            Some(false) => "FAILED",
            None => "not run",
        };
        let mut table = Table::new(["check", "result", "detail"]);
        for check in &self.checks {
            table.row([check.name, verdict(check.passed), &check.detail].map(String::from));
        }
        write!(f, "\n{table}\n")?;
        if self.compared || !self.passed {
            return writeln!(f, "The gate {}.", verdict(Some(self.passed)));
        }
        writeln!(
            f,
            "Nothing was compared: these settings prune no key and no row of the head, so only the \
             perplexity and dead_rows say anything. Choose --attention or --head."
        )
    }
}
