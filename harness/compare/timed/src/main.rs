//! lowbit beside ggml in one process. `harness/compare/run build` builds it for each tier.

mod agree;
#[cfg_attr(not(feature = "graphs"), path = "dots.rs")]
mod ggml;
mod race;
mod sweep;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use compare_cases::{Work, in_ggml, trace};
use compare_report::{Method, Printer};
use lowbit::{Cpu, Format};

use race::Track;

/// Compares lowbit with ggml on the tier that this program was built for.
///
/// Exit status: 0 good, 1 the two disagree or a sweep flagged something, 2 bad usage.
#[derive(Debug, Parser)]
enum Command {
    /// Time a decode and a prefill of each kernel, and check that both sides agree
    Time {
        #[command(flatten)]
        options: Options,
        /// Rows x columns, or for attention keys x head size
        #[arg(long, value_name = "RxC", value_parser = parse_shape)]
        shape: Option<(usize, usize)>,
        /// Tokens at a time; may be repeated [default: 1, 32 and 512]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        batch: Vec<u16>,
        /// Threads for each side
        #[arg(long, value_name = "N", default_value = "1")]
        threads: NonZeroUsize,
        /// Milliseconds for each case
        #[arg(long, value_name = "N", default_value_t = 500)]
        millis: u32,
    },
    /// Time the shapes of real models, and flag every cliff
    Sweep {
        #[command(flatten)]
        options: Options,
        /// Leave out cases of more than this many G multiply-adds
        #[arg(long, value_name = "G", default_value_t = 3)]
        max_work: u32,
    },
    /// Check the quantizers and dequantizers against ggml's
    Codecs,
    /// Run each side once between the marks that a QEMU trace looks for
    #[command(hide = true)]
    Trace { kernels: Vec<String> },
}

#[derive(Debug, Args)]
struct Options {
    /// Only this kernel, or a format's default one; may be repeated
    #[arg(long, value_name = "K")]
    kernel: Vec<String>,
    /// Print one JSON document, and the table on stderr
    #[arg(long)]
    json: bool,
}

fn parse_shape(text: &str) -> Result<(usize, usize), String> {
    let number = |text: &str| text.parse().ok().filter(|n| (1..=1 << 20).contains(n));
    let shape = text.split_once('x').and_then(|(rows, cols)| number(rows).zip(number(cols)));
    shape.ok_or_else(|| "expected two numbers from 1 to 1048576, such as 2048x2048".into())
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(good) => ExitCode::from(u8::from(!good)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<agree::Disagreement>() { 1 } else { 2 })
        }
    }
}

fn run(command: Command) -> Result<bool> {
    let tier = option_env!("GGML_TIER").context("build this program with harness/compare/run")?;
    let cpu = Cpu::detect().with_tier(tier.parse()?)?;
    let track =
        |millis: u32| Track { cpu, core: core_name(), time: Duration::from_millis(millis.into()) };
    ggml::quieten();
    match command {
        Command::Time { options, shape, batch, threads, millis } => {
            let (track, mut printer) =
                (track(millis), Printer::new(Method::Timed, tier, options.json));
            for work in works(&options.kernel)? {
                let usual = work.timed();
                let (rows, cols) = shape.unwrap_or((usual[0].rows, usual[0].cols));
                let mut batches: Vec<usize> = batch.iter().map(|&batch| batch.into()).collect();
                if batches.is_empty() {
                    batches.extend(usual.iter().map(|case| case.batch));
                }
                let entry = |batch| (work.case(rows, cols, batch), threads.get());
                for outcome in track.race(&batches.into_iter().map(entry).collect::<Vec<_>>())? {
                    printer.row(outcome.row)?;
                }
            }
            printer.finish()
        }
        Command::Sweep { options, max_work } => {
            let (track, mut printer) = (track(30), Printer::new(Method::Timed, tier, options.json));
            for work in works(&options.kernel)? {
                sweep::sweep(&track, work, f64::from(max_work) * 1e9, &mut printer)?;
            }
            printer.finish()
        }
        Command::Codecs => {
            for format in Format::ALL.iter().copied().filter(|&format| in_ggml(format)) {
                println!("{:6} {}", format.name(), agree::codec(format)?);
            }
            Ok(true)
        }
        Command::Trace { kernels } => run_traced(trace::emulated(cpu), &kernels).map(|()| true),
    }
}

/// The work with these names, or all that this build of ggml can do.
fn works(names: &[String]) -> Result<Vec<Work>> {
    let mut works = Work::compared(names)?;
    if !cfg!(feature = "graphs") && names.is_empty() {
        // Without graphs, ggml has only its dot products of quantized blocks.
        works
            .retain(|work| matches!(work, Work::Packed(kernel) if kernel.format().block_len() > 1));
    }
    Ok(works)
}

fn run_traced(cpu: Cpu, kernels: &[String]) -> Result<()> {
    for case in works(kernels)?.into_iter().flat_map(Work::modelled) {
        let engines = race::engines(cpu, &case)?;
        let mut steps = Vec::new();
        for engine in &engines {
            let mut step = engine.step(&case, 1)?;
            trace::region(engine.name(), &case, &mut *step)?;
            steps.push(step);
        }
        steps[1..].iter().try_for_each(|theirs| agree::outputs(&case, &*steps[0], &**theirs))?;
    }
    Ok(())
}

/// What Linux calls this processor. Many ARM kernels give only a part number.
fn core_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |key| info.lines().find_map(|line| line.strip_prefix(key)?.split_once(':'));
    let name = field("model name").or_else(|| field("CPU part"));
    name.map_or("unknown", |(_, name)| name.trim()).into()
}
