//! `lowbit cpu`: what this CPU has.

use std::fmt;

use anyhow::Result;
use lowbit::Cpu;
use serde::Serialize;

use super::Verdict;
use crate::host;
use crate::io::output;
use crate::measure::pool;

/// Show the CPU's features, the tiers that it runs, and the tier chosen
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  lowbit cpu\n  lowbit cpu --json")]
pub struct Args {}

#[derive(Debug, Serialize)]
pub struct Report {
    name: Option<String>,
    arch: &'static str,
    os: &'static str,
    cores: usize,
    features: Vec<&'static str>,
    tiers: Vec<&'static str>,
    selected: &'static str,
    governor: Option<String>,
    emulator: Option<&'static str>,
}

impl Report {
    pub fn detect() -> Self {
        let (cpu, emulator) = (Cpu::detect(), host::emulator());
        Self {
            // An emulator shows the name of the CPU underneath it.
            name: host::cpu_name().filter(|_| emulator.is_none()),
            arch: std::env::consts::ARCH,
            os: std::env::consts::OS,
            cores: pool::cores(),
            features: host::features(),
            tiers: cpu.tiers().map(|tier| tier.name()).collect(),
            selected: cpu.tier().name(),
            governor: host::governor(),
            emulator,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [
            ("cpu", self.name.clone()),
            ("system", Some(format!("{} {}", self.arch, self.os))),
            ("emulator", self.emulator.map(String::from)),
            ("cores", Some(self.cores.to_string())),
            ("governor", self.governor.clone()),
            ("features", (!self.features.is_empty()).then(|| self.features.join(" "))),
            ("tiers", Some(self.tiers.join(" "))),
            ("selected", Some(self.selected.to_owned())),
        ];
        let mut known = lines.into_iter().filter_map(|(label, value)| Some((label, value?)));
        known.try_for_each(|(label, value)| writeln!(f, "{label:10}{value}"))
    }
}

pub fn run(json: bool) -> Result<Verdict> {
    output::print_report(&Report::detect(), json)?;
    Ok(Verdict::Passed)
}
