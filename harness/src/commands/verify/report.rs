//! What `verify` found, as JSON and as a table.

use std::fmt;

use lowbit::Cpu;
use serde::Serialize;

use crate::commands::Verdict;
use crate::commands::inventory::Unsupported;
use crate::commands::options::Subject;
use crate::io::output::Table;

#[derive(Debug, Serialize)]
pub struct Report {
    /// False until something has been checked.
    passed: bool,
    seed: u64,
    results: Vec<Score>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unsupported: Option<Unsupported>,
}

#[derive(Debug, Default, Serialize)]
struct Score {
    kernel: &'static str,
    tier: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    core: Option<usize>,
    cases: u64,
    mismatches: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_mismatch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<String>,
}

impl Report {
    pub(super) fn new(seed: u64, unsupported: Option<Unsupported>) -> Self {
        Self { passed: false, seed, results: Vec::new(), unsupported }
    }

    pub(super) fn record(
        &mut self,
        subject: Subject,
        cpu: Cpu,
        core: Option<usize>,
        failure: Option<String>,
        replay: impl FnOnce() -> String,
    ) {
        self.passed = (self.passed || self.results.is_empty()) && failure.is_none();
        let (kernel, tier) = (subject.name(), cpu.tier().name());
        let is_this =
            |score: &Score| (score.kernel, score.tier, score.core) == (kernel, tier, core);
        let index = self.results.iter().position(is_this).unwrap_or_else(|| {
            self.results.push(Score { kernel, tier, core, ..Score::default() });
            self.results.len() - 1
        });
        let score = &mut self.results[index];
        score.cases += 1;
        if let Some(failure) = failure {
            score.mismatches += 1;
            score.first_mismatch.get_or_insert(failure);
            score.replay.get_or_insert_with(replay);
        }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::from_passed(self.passed)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["core", "kernel", "tier", "cases", "mismatches"]);
        for &Score { core, kernel, tier, cases, mismatches, .. } in &self.results {
            let core = core.map(|core| core.to_string()).unwrap_or_default();
            table.row([
                core,
                kernel.into(),
                tier.into(),
                cases.to_string(),
                mismatches.to_string(),
            ]);
        }
        write!(f, "{table}")?;
        self.unsupported.iter().try_for_each(|unsupported| write!(f, "{unsupported}"))?;
        for Score { kernel, tier, first_mismatch, replay, .. } in &self.results {
            if let (Some(mismatch), Some(replay)) = (first_mismatch, replay) {
                writeln!(f, "\n{kernel} on {tier}, {mismatch}\n  replay: {replay}")?;
            }
        }
        let total = |count: fn(&Score) -> u64| self.results.iter().map(count).sum::<u64>();
        match (total(|score| score.cases), total(|score| score.mismatches)) {
            (0, _) => writeln!(f, "\nFAILED: nothing was checked"),
            (cases, 0) => writeln!(f, "\npassed: {cases} cases, every bit as expected"),
            (cases, mismatches) => writeln!(f, "\nFAILED: {mismatches} of {cases} cases"),
        }
    }
}
