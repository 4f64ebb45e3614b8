//! The command line, and the exit status: 0 good, 1 a check failed, 2 bad usage or input.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::commands::{self, Verdict};
use crate::io::output;
use crate::measure::check::Mismatch;

/// Proves and times the lowbit kernels on this CPU. With no command: cpu, verify, then bench
#[derive(Debug, Parser)]
#[command(name = "lowbit", version)]
#[command(after_help = "Examples:
  lowbit
  lowbit verify --model model.gguf
  lowbit bench --kernel q1_0.lut --cold
  lowbit run --prompt 'Why is the sky blue?'
  lowbit help bench

Exit status: 0 good, 1 a check failed, 2 bad usage or input.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print one JSON document instead of tables
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    Cpu(commands::cpu::Args),
    Verify(commands::verify::Args),
    Bench(commands::bench::Args),
    Apply(commands::apply::Args),
    Run(commands::run::Args),
    Gate(commands::gate::Args),
    Fit(commands::fit::Args),
    Subset(commands::subset::Args),
    Survey(commands::survey::Args),
    Report(commands::report::Args),
}

fn dispatch(Cli { command, json }: Cli) -> Result<Verdict> {
    match command {
        None => commands::overview::run(json),
        Some(Command::Cpu(_)) => commands::cpu::run(json),
        Some(Command::Verify(args)) => commands::verify::run(&args, json),
        Some(Command::Bench(args)) => commands::bench::run(&args, json),
        Some(Command::Apply(args)) => commands::apply::run(&args, json),
        Some(Command::Run(args)) => commands::run::run(&args, json),
        Some(Command::Gate(args)) => commands::gate::run(&args, json),
        Some(Command::Fit(args)) => commands::fit::run(&args, json),
        Some(Command::Subset(args)) => commands::subset::run(&args, json),
        Some(Command::Survey(args)) => commands::survey::run(&args, json),
        Some(Command::Report(args)) => commands::report::run(&args, json),
    }
}

pub fn main() -> ExitCode {
    crate::host::share_one_heap();
    match dispatch(Cli::parse()) {
        Ok(Verdict::Passed) => ExitCode::SUCCESS,
        Ok(Verdict::Failed) => ExitCode::from(1),
        Err(error) => {
            // A reader such as `head` that has seen enough needs no message.
            let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
            if cause != Some(io::ErrorKind::BrokenPipe) {
                output::complain(&error);
            }
            ExitCode::from(if error.is::<Mismatch>() { 1 } else { 2 })
        }
    }
}
