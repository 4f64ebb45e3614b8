//! What `bench` found, as JSON and as tables.

use std::fmt;

use lowbit::Cpu;
use serde::Serialize;

use crate::commands::inventory::Unsupported;
use crate::commands::options::{Shape, Subject};
use crate::io::output::{self, Table, figure, percent};
use crate::measure::cases::Case;
use crate::measure::timing::Timing;

/// With less of a token's work than this, its time says little of the model's speed. A mixture of
/// experts falls just short of all, as its routers stay floats.
pub(super) const FULL_COVERAGE: f64 = 0.99;

/// With more spread than this, a time says more of the machine's other work than of the kernel.
const NOISY: f64 = 0.25;

/// Rounded down, so that only the whole shows as 100%.
pub(super) fn covered(share: f64) -> String {
    percent((share * 100.0 + 1e-9).floor() / 100.0)
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub(crate) results: Vec<Row>,
    /// The median of the bandwidths measured beside the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) bandwidth_gb_s: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tokens: Vec<TokenTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unsupported: Option<Unsupported>,
    warnings: Vec<String>,
}

impl Report {
    /// Says it at once, and keeps it with the figures.
    pub(super) fn warn(&mut self, text: String) {
        output::warn(&text);
        self.warnings.push(text);
    }

    pub(super) fn warn_of_noise(&mut self) {
        let noisy = self.results.iter().filter(|row| row.spread > NOISY);
        if let Some(worst) = noisy.clone().max_by(|a, b| a.spread.total_cmp(&b.spread)) {
            self.warn(format!(
                "{} of {} times are unreliable, with a spread of up to {} ({} on {}); stop other \
                 programs, let the device cool, and run this again",
                noisy.count(),
                self.results.len(),
                percent(worst.spread),
                worst.kernel,
                worst.tier,
            ));
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Row {
    kernel: &'static str,
    tier: &'static str,
    rows: usize,
    cols: usize,
    batch: usize,
    threads: usize,
    gmacs: f64,
    spread: f64,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) setting: Option<String>,
    /// Only where it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prefetch: Option<bool>,
    /// The share of the keys, or of the vocabulary, that got the exact computation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kept: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pack_gb_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) read_gb_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) bandwidth_share: Option<f64>,
    /// How many products of this shape a token of the model takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) per_token: Option<usize>,
}

/// The products of one token of a model, on one tier.
#[derive(Debug, Serialize)]
pub(super) struct TokenTime {
    pub tier: &'static str,
    pub seconds: f64,
    /// Absent if too little of the work was timed for it to be the model's speed.
    pub tok_s: Option<f64>,
    pub spread: f64,
    /// The share of a token's multiply-adds that has a kernel, and so was timed.
    pub coverage: f64,
}

impl Row {
    pub(super) fn new(
        subject: Subject,
        cpu: Cpu,
        case: &Case,
        threads: usize,
        timing: Timing,
    ) -> Self {
        let (kernel, tier, gmacs) =
            (subject.name(), cpu.tier().name(), timing.billions(case.multiply_adds()));
        let (Case { rows, cols, batch, .. }, Timing { seconds, spread }) = (*case, timing);
        Self { kernel, tier, rows, cols, batch, threads, gmacs, spread, seconds, ..Self::default() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        type Column = (&'static str, fn(&Row) -> Option<String>);
        let columns: [Column; 15] = [
            ("kernel", |row| Some(row.kernel.into())),
            ("tier", |row| Some(row.tier.into())),
            ("shape", |row| Some(Shape { rows: row.rows, cols: row.cols }.to_string())),
            ("per token", |row| row.per_token.map(|count| count.to_string())),
            ("batch", |row| Some(row.batch.to_string())),
            ("threads", |row| Some(row.threads.to_string())),
            ("prefetch", |row| row.prefetch.map(|on| if on { "on" } else { "off" }.into())),
            ("ms", |row| Some(figure(row.seconds * 1e3))),
            ("GMAC/s", |row| Some(figure(row.gmacs))),
            ("spread", |row| Some(percent(row.spread))),
            ("pack GB/s", |row| row.pack_gb_s.map(figure)),
            ("read GB/s", |row| row.read_gb_s.map(figure)),
            ("of bandwidth", |row| row.bandwidth_share.map(percent)),
            ("setting", |row| row.setting.clone()),
            ("kept", |row| row.kept.map(percent)),
        ];
        let mut table = Table::new(columns.map(|(heading, _)| heading));
        self.results
            .iter()
            .for_each(|row| table.row(columns.map(|(_, cell)| cell(row).unwrap_or_default())));
        if self.results.is_empty() {
            writeln!(f, "FAILED: nothing was timed")
        } else {
            write!(f, "{table}")
        }?;

        if let Some(bandwidth) = self.bandwidth_gb_s {
            writeln!(f, "\nmemory bandwidth: {} GB/s", figure(bandwidth))?;
        }
        if !self.tokens.is_empty() {
            let mut table = Table::new([
                "tier",
                "matmul ms/token",
                "spread",
                "allows tokens/s",
                "work covered",
            ]);
            for &TokenTime { tier, seconds, tok_s, spread, coverage } in &self.tokens {
                table.row([
                    tier.into(),
                    figure(seconds * 1e3),
                    percent(spread),
                    tok_s.map(figure).unwrap_or_default(),
                    covered(coverage),
                ]);
            }
            write!(f, "\n{table}")?;
            if self.tokens[0].tok_s.is_none() {
                let share = covered(self.tokens[0].coverage);
                writeln!(f, "No speed in tokens is given: only {share} of the work was timed.")?;
            }
        }
        self.unsupported.iter().try_for_each(|unsupported| write!(f, "{unsupported}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_spread_is_warned_of_once_with_the_worst_row() {
        let warnings = |spreads: &[f64]| {
            let row = |&spread| Row { kernel: "k", tier: "t", spread, ..Row::default() };
            let results = spreads.iter().map(row).collect();
            let mut report = Report { results, ..Report::default() };
            report.warn_of_noise();
            report.warnings
        };
        assert!(warnings(&[0.0, 0.25]).is_empty());
        let [warning] = &warnings(&[0.3, 5.88, 0.1])[..] else { panic!("not one warning") };
        assert!(
            warning.starts_with("2 of 3 times") && warning.contains("588% (k on t)"),
            "{warning}"
        );
    }
}
