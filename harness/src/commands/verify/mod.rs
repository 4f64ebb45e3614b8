//! `lowbit verify`: every kernel on every tier, against the vectors and the references.

mod model;
mod registers;
mod report;

use std::fmt::{Debug, Display};
use std::path::PathBuf;

use anyhow::Result;
use lowbit::Cpu;
use lowbit_vectors::ops::Operator;
use lowbit_vectors::{Attention, DeltaNet, Engine, Head, Matmul, Ops, Rng, Run};

use super::Verdict;
use super::inventory::Unsupported;
use super::options::{Selection, Subject, threads_parser};
use crate::gguf::Gguf;
use crate::host;
use crate::io::output;
use crate::measure::check;
use crate::measure::machine::Machine;
pub use report::Report;

const SEED: u64 = 1;
const CASES: u32 = 100;

/// Check every kernel on every tier, bit for bit
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lowbit verify
  lowbit verify --kernel q2_k.lut --tier neon --seed 7 --cases 10000
  lowbit verify --model bonsai-1.7b-q1_0.gguf
  lowbit verify --each-core --json")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Chooses the random cases, and the sampled rows of a model
    #[arg(long, value_name = "N", default_value_t = SEED)]
    seed: u64,
    /// The random cases for each kernel, after its vectors
    #[arg(long, value_name = "N", default_value_t = CASES, conflicts_with = "model")]
    cases: u32,
    /// Check the tensors of this GGUF file instead
    #[arg(short, long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The threads that share the parts of a split case
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = threads_parser())]
    threads: usize,
    /// Repeat the checks pinned to each core in turn, for phones whose cores differ
    #[arg(long)]
    each_core: bool,
}

impl Args {
    /// Every kernel and tier, with the usual cases.
    pub fn standard() -> Self {
        Self {
            selection: Selection::default(),
            seed: SEED,
            cases: CASES,
            model: None,
            threads: 1,
            each_core: false,
        }
    }

    /// The command that repeats the checks of one kernel and tier.
    fn replay(&self, subject: Subject, cpu: Cpu) -> String {
        let inputs = match &self.model {
            Some(path) => {
                format!("--model '{}'", path.display().to_string().replace('\'', r"'\''"))
            }
            None => format!("--cases {}", self.cases),
        };
        let (kernel, tier, seed) = (subject.name(), cpu.tier(), self.seed);
        let pinning = if self.each_core { " --each-core" } else { "" };
        let threads =
            if self.threads > 1 { format!(" --threads {}", self.threads) } else { String::new() };
        format!(
            "lowbit verify --kernel {kernel} --tier {tier} --seed {seed} {inputs}{threads}{pinning}"
        )
    }
}

/// The generator of one case of a seed, which depends on no other case. A seed gives the same values
/// on every machine, so a case from a device replays under an emulator.
fn stream(seed: u64, case: usize) -> Rng {
    Rng::new(Rng::new(seed).bits() ^ Rng::new(case as u64).bits().rotate_left(32))
}

/// Lets tests spoil a tier's output, to prove that the comparison notices.
type Tamper<'a> = &'a (dyn Fn(Cpu, &mut [f32]) + Sync);

/// Runs checks on the chosen tiers, and keeps the score.
struct Checker<'a> {
    args: &'a Args,
    cpus: Vec<Cpu>,
    core: Option<usize>,
    machine: Machine,
    tamper: Tamper<'a>,
    report: &'a mut Report,
}

impl Checker<'_> {
    fn on_each_tier(
        &mut self,
        subject: Subject,
        label: &dyn Display,
        check: &mut dyn FnMut(Cpu, &Machine) -> Result<()>,
    ) {
        for &cpu in &self.cpus {
            let outcome = registers::watch(|| check(cpu, &self.machine)).flatten();
            let failure = outcome.err().map(|error| format!("{label}: {error:#}"));
            self.report.record(subject, cpu, self.core, failure, || self.args.replay(subject, cpu));
        }
    }

    /// Holds each tier to the reference, on the case that `load` loads. A tier's error is a mismatch.
    fn case<R: Run<Machine>>(
        &mut self,
        subject: Subject,
        case: &dyn Debug,
        label: &dyn Display,
        load: impl Fn(Engine, &Machine) -> Result<R>,
    ) -> Result<()> {
        let results = |engine, machine: &Machine| {
            let mut loaded = load(engine, machine)?;
            loaded.run(machine).map(|()| check::results(&loaded))
        };
        let (expected, tamper) = (results(Engine::Reference, &self.machine)?, self.tamper);
        self.on_each_tier(subject, &format_args!("{label} ({case:?})"), &mut |cpu, machine| {
            let mut output = results(Engine::Tier(cpu), machine)?;
            tamper(cpu, &mut output);
            Ok(check::same_bits(&output, &expected)?)
        });
        Ok(())
    }

    fn vectors_and_random_cases(&mut self) -> Result<()> {
        let (subjects, cases) = (self.args.selection.subjects(), self.args.cases as usize);
        let bar = output::progress("verify", subjects.len().saturating_mul(cases));
        let mut buffer = vec![0; lowbit_vectors::BUFFER_BYTES];
        for subject in subjects {
            bar.set_message(subject.name());
            for vector in lowbit_vectors::all().filter(|vector| vector.kernel() == subject.name()) {
                let label = format_args!("vector `{vector}`");
                self.on_each_tier(subject, &label, &mut |cpu, _| {
                    Ok(vector.check(cpu, &mut buffer)?)
                });
            }
            for index in 0..cases {
                let rng = &mut stream(self.args.seed, index);
                self.machine.misalignment = rng.below(64);
                macro_rules! check {
                    ($case:expr) => {{
                        let (case, label) = ($case, format!("case {}", index + 1));
                        self.case(subject, &case, &label, |engine, on| case.load(engine, on))?
                    }};
                }
                match subject {
                    Subject::Matmul(kernel) => check!(Matmul::random(kernel, rng)),
                    Subject::Attention => check!(Attention::random(rng)),
                    Subject::DeltaNet => check!(DeltaNet::random(rng)),
                    Subject::Head => check!(Head::random(rng)),
                    // A case is quick, and there are many operators.
                    Subject::Ops => {
                        for (_, operator) in Operator::NAMED {
                            check!(Ops::random_of(operator, rng));
                        }
                    }
                }
                bar.inc(1);
            }
        }
        Ok(())
    }
}

pub fn check(args: &Args) -> Result<Report> {
    check_tampered(args, &|_, _| {})
}

fn check_tampered(args: &Args, tamper: Tamper<'_>) -> Result<Report> {
    registers::check_the_watch()?;
    let model = args.model.as_deref().map(Gguf::open).transpose()?;
    let mut report = Report::new(args.seed, model.as_ref().map(Unsupported::of));
    let mut check_on = |core| {
        let (cpus, machine) = (args.selection.cpus()?, Machine::new(args.threads)?);
        let mut checker = Checker { args, cpus, core, machine, tamper, report: &mut report };
        match &model {
            Some(model) => model::check(&mut checker, model),
            None => checker.vectors_and_random_cases(),
        }
    };
    if args.each_core {
        host::on_each_core(|core| {
            // A core that lacks an instruction kills the process, and then this line says which.
            output::note(format_args!("checking core {core}"));
            check_on(Some(core))
        })?;
    } else {
        check_on(None)?;
    }
    Ok(report)
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let report = check(args)?;
    output::print_report(&report, json)?;
    Ok(report.verdict())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spoils the last output of the best tier that is a number.
    fn planted(subject: Subject, fault: fn(f32) -> f32) -> Report {
        let selection = Selection { subjects: vec![subject], ..Selection::default() };
        let tamper = |cpu: Cpu, output: &mut [f32]| {
            let victim = output.iter_mut().rfind(|value| value.is_finite());
            if let Some(value) = victim.filter(|_| cpu == Cpu::detect()) {
                *value = fault(*value);
            }
        };
        check_tampered(&Args { selection, cases: 3, seed: 9, ..Args::standard() }, &tamper).unwrap()
    }

    #[test]
    fn a_planted_flipped_bit_or_nan_fails_and_says_how_to_replay() {
        for subject in Subject::all() {
            assert_eq!(planted(subject, |value| value).verdict(), Verdict::Passed);
            for fault in [|value: f32| f32::from_bits(value.to_bits() ^ 1), |_| f32::NAN] {
                let report = planted(subject, fault);
                assert_eq!(report.verdict(), Verdict::Failed);
                let (kernel, tier, text) =
                    (subject.name(), Cpu::detect().tier(), report.to_string());
                let replay =
                    format!("lowbit verify --kernel {kernel} --tier {tier} --seed 9 --cases 3");
                assert!(text.contains(&replay), "{text}");
                assert_eq!(text.matches("lowbit verify").count(), 1, "{text}");
            }
        }
    }
}
