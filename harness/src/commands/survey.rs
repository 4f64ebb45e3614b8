//! `lowbit survey`: everything about one device, as a report that `lowbit report` reads.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use clap::FromArgMatches;
use serde::Serialize;

use super::{Verdict, bench, cpu, verify};
use crate::commands::options::{Selection, Subject};
use crate::io::output;
use crate::measure::pool;

/// The value of a report's `lowbit_report` key. It changes only if an existing key changes its meaning.
pub const FORMAT: u64 = 1;
/// The tokens in each call of the prefill benchmark.
const PREFILL_BATCH: usize = 32;

/// Verify each core and time the best tier, for a report on this device
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lowbit survey --output pi3.json
  lowbit survey --tier neon --json")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Also write the JSON report to this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
struct Survey {
    lowbit_report: u64,
    version: &'static str,
    cpu: cpu::Report,
    verify: verify::Report,
    bench: Vec<bench::Report>,
}

/// Another command's arguments, from the words that a user would give it.
fn arguments<A: clap::Args + FromArgMatches>(words: &str) -> Result<A> {
    let command = A::augment_args(clap::Command::new("lowbit").no_binary_name(true));
    Ok(A::from_arg_matches(&command.try_get_matches_from(words.split_whitespace())?)?)
}

fn repeated(flag: &str, names: impl IntoIterator<Item = &'static str>) -> String {
    names.into_iter().map(|name| format!("--{flag} {name} ")).collect()
}

/// The options of each `bench` run: decoding from cache, prefill, and decoding from memory on one
/// thread and on all.
fn benchmarks(subjects: &[Subject], cores: usize) -> Vec<String> {
    let kernels = |keep: fn(&Subject) -> bool| {
        repeated("kernel", subjects.iter().copied().filter(keep).map(Subject::name))
    };
    let mut runs = vec![kernels(|_| true)];
    let matmul = kernels(|subject| matches!(subject, Subject::Matmul(_)));
    if !matmul.is_empty() {
        runs.extend([format!("{matmul}--batch {PREFILL_BATCH}"), format!("{matmul}--cold")]);
        runs.extend((cores > 1).then(|| format!("{matmul}--cold --threads {cores}")));
    }
    runs
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    // Each table is shown when it is ready, because a slow device takes minutes.
    let show =
        |table: &dyn Display| if json { Ok(()) } else { output::print(format!("{table}\n")) };
    let subjects = args.selection.subjects();
    let tiers = Vec::from_iter(args.selection.cpus()?.iter().map(|cpu| cpu.tier().name()));
    let cpu = cpu::Report::detect();
    show(&cpu)?;

    let can_pin = cfg!(any(target_os = "linux", target_os = "android"));
    let verify = verify::check(&arguments(&format!(
        "{}{}{}",
        repeated("kernel", subjects.iter().copied().map(Subject::name)),
        repeated("tier", tiers.iter().copied()),
        if can_pin { "--each-core" } else { "" },
    ))?)?;
    show(&verify)?;

    let (verdict, mut bench) = (verify.verdict(), Vec::new());
    // The speed of a wrong answer is of no interest.
    if verdict == Verdict::Passed {
        let first_timed = if args.selection.tiers.is_empty() { tiers.len() - 1 } else { 0 };
        let tiers = repeated("tier", tiers[first_timed..].iter().copied());
        for options in benchmarks(&subjects, pool::cores()) {
            let report = bench::measure(&arguments(&format!("{tiers}{options}"))?)?;
            show(&report)?;
            bench.push(report);
        }
    }

    let version = env!("CARGO_PKG_VERSION");
    let survey = Survey { lowbit_report: FORMAT, version, cpu, verify, bench };
    let text = serde_json::to_string_pretty(&survey)? + "\n";
    if json {
        output::print(&text)?;
    }
    if let Some(path) = &args.output {
        output::write_file(path, text.as_bytes())?;
    }
    Ok(verdict)
}
