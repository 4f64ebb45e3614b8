//! `lowbit survey`: everything about one device, as a report that `lowbit report` reads.

mod llama;
mod threads;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::FromArgMatches;
use lowbit::Kernel;
use serde::Serialize;

use super::{Verdict, bench, cpu, verify};
use crate::commands::options::{Selection, Subject};
use crate::host;
use crate::io::output;
use crate::measure::pool;
pub use llama::CAVEAT;

/// The value of a report's `lowbit_report` key. It changes only if an existing key changes its meaning.
pub const FORMAT: u64 = 1;
/// The tokens in each call of the prefill benchmark.
const PREFILL_BATCH: usize = 32;

/// Verify each core, time the best tier and find the best threads, for a report on this device
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lowbit survey --output pi3.json
  lowbit survey --model model.gguf
  lowbit survey --tier neon --json")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Also write the JSON report to this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also time this GGUF file in llama-bench, without lowbit and with it
    #[arg(short, long, value_name = "F")]
    model: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
struct Survey {
    lowbit_report: u64,
    version: &'static str,
    cpu: cpu::Report,
    verify: verify::Report,
    /// The cores that were offline, or not this process's to use.
    unchecked_cores: Vec<u64>,
    bench: Vec<bench::Report>,
    /// Decoding from memory with software prefetch and without.
    prefetch: Option<bench::Report>,
    threads: Option<threads::Report>,
    llama_bench: Option<llama::Report>,
}

fn unchecked_cores(verify: &verify::Report) -> Result<Vec<u64>> {
    let report = serde_json::to_value(verify)?;
    let results = report["results"].as_array().map_or(&[][..], Vec::as_slice);
    let is_checked = |&core: &u64| results.iter().any(|result| result["core"] == core);
    Ok(host::all_cores().into_iter().filter(|core| !is_checked(core)).collect())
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

/// The options of the `bench` run that settles whether to prefetch. The quantized kernels that read the fewest
/// and the most bytes for a weight stand for the rest.
fn prefetch_trial(kernels: &[Kernel]) -> Option<String> {
    let kernels = kernels.iter().copied();
    let bytes = |kernel: &Kernel| kernel.format().block_bytes() * 256 / kernel.format().block_len();
    let is_quantized = |kernel: &Kernel| kernel.format().block_len() > 1;
    let ends = [
        kernels.clone().min_by_key(bytes)?,
        kernels.max_by_key(|kernel| (is_quantized(kernel), bytes(kernel)))?,
    ];
    Some(repeated("kernel", ends.map(Kernel::name)) + "--cold --prefetch on,off")
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    // Each table is shown when it is ready, because a slow device takes minutes.
    let show =
        |table: &dyn Display| if json { Ok(()) } else { output::print(format!("{table}\n")) };
    let subjects = args.selection.subjects();
    let kernels = Vec::from_iter(subjects.iter().filter_map(|subject| match subject {
        Subject::Matmul(kernel) => Some(*kernel),
        _ => None,
    }));
    let cpus = args.selection.cpus()?;
    let tiers = Vec::from_iter(cpus.iter().map(|cpu| cpu.tier().name()));
    let race = args.model.as_deref().map(llama::Race::new).transpose()?;
    ensure!(
        race.is_none() || !kernels.is_empty(),
        "--model needs a matmul kernel, to choose the threads by"
    );
    let cpu = cpu::Report::detect();
    show(&cpu)?;

    let verify = verify::check(&arguments(&format!(
        "{}{}{}",
        repeated("kernel", subjects.iter().copied().map(Subject::name)),
        repeated("tier", tiers.iter().copied()),
        if host::CAN_PIN { "--each-core" } else { "" },
    ))?)?;
    show(&verify)?;
    let unchecked_cores = unchecked_cores(&verify)?;
    if !unchecked_cores.is_empty() {
        output::warn(format_args!(
            "not checked, being offline or barred: cores {unchecked_cores:?}"
        ));
    }

    let (verdict, mut bench, mut prefetch) = (verify.verdict(), Vec::new(), None);
    let (mut threads, mut llama_bench) = (None, None);
    // The speed of a wrong answer is of no interest.
    if verdict == Verdict::Passed {
        let first_timed = if args.selection.tiers.is_empty() { tiers.len() - 1 } else { 0 };
        let tiers = repeated("tier", tiers[first_timed..].iter().copied());
        let time = |options: String| {
            let report = bench::measure(&arguments(&format!("{tiers}{options}"))?)?;
            show(&report).map(|()| report)
        };
        bench =
            benchmarks(&subjects, pool::cores()).into_iter().map(time).collect::<Result<_>>()?;
        prefetch = prefetch_trial(&kernels).map(time).transpose()?;

        // Most files that people run are mostly Q4_K.
        let usual = kernels.iter().find(|&&kernel| kernel == Kernel::Q4_K_DOT).or(kernels.first());
        if let Some((&kernel, &best)) = usual.zip(cpus.last()) {
            let found = threads.insert(threads::measure(best, kernel)?);
            show(found)?;
            if let Some(race) = race {
                show(llama_bench.insert(race.run(best.tier(), found)))?;
            }
        }
    }

    let version = env!("CARGO_PKG_VERSION");
    let survey = Survey {
        lowbit_report: FORMAT,
        version,
        cpu,
        verify,
        unchecked_cores,
        bench,
        prefetch,
        threads,
        llama_bench,
    };
    let text = serde_json::to_string_pretty(&survey)? + "\n";
    if json {
        output::print(&text)?;
    }
    if let Some(path) = &args.output {
        output::write_file(path, text.as_bytes())?;
    }
    Ok(verdict)
}
