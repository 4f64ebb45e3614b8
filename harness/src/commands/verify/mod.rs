//! `lowbit verify`: every kernel on every tier, against the vectors and the references.

mod attention;
mod head;
mod matmul;
mod model;
mod registers;
mod report;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use lowbit::Cpu;

use super::Verdict;
use crate::commands::inventory::Unsupported;
use crate::commands::options::{Selection, Subject};
use crate::gguf::Gguf;
use crate::host;
use crate::io::output;
use crate::measure::buffer::Aligned;
use crate::measure::{check, random};
pub use report::Report;

const SEED: u64 = 1;
const CASES: u32 = 100;
/// Fills an output beforehand, and stays in the gaps where nothing may be written.
const UNTOUCHED: f32 = -1234.5;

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
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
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
        format!("lowbit verify --kernel {kernel} --tier {tier} --seed {seed} {inputs}{pinning}")
    }
}

/// Inputs, with the output that the reference gives for them. It prints what sets it apart.
trait Case: Display {
    fn expected(&self) -> &[f32];

    /// The output of a tier. An error counts as a mismatch.
    fn run(&self, cpu: Cpu) -> Result<Vec<f32>>;
}

/// A buffer that holds junk, as reused memory does.
fn dirty(len: usize) -> Result<Aligned> {
    let mut buffer = Aligned::zeroed(len)?;
    buffer.fill(0xff);
    Ok(buffer)
}

/// Lets tests spoil a tier's output, to prove that the comparison notices.
type Tamper<'a> = &'a (dyn Fn(Cpu, &mut [f32]) + Sync);

/// Runs checks on the chosen tiers, and keeps the score.
struct Checker<'a> {
    args: &'a Args,
    cpus: Vec<Cpu>,
    core: Option<usize>,
    tamper: Tamper<'a>,
    report: &'a mut Report,
}

impl Checker<'_> {
    fn on_each_tier(
        &mut self,
        subject: Subject,
        label: &dyn Display,
        mut check: impl FnMut(Cpu) -> Result<()>,
    ) {
        for &cpu in &self.cpus {
            let outcome = registers::watch(|| check(cpu)).flatten();
            let failure = outcome.err().map(|error| format!("{label}: {error:#}"));
            self.report.record(subject, cpu, self.core, failure, || self.args.replay(subject, cpu));
        }
    }

    fn case(&mut self, subject: Subject, label: impl Display, case: &dyn Case) {
        let tamper = self.tamper;
        self.on_each_tier(subject, &format_args!("{label} ({case})"), |cpu| {
            let mut output = case.run(cpu)?;
            tamper(cpu, &mut output);
            Ok(check::same_bits(&output, case.expected())?)
        });
    }

    fn vectors_and_random_cases(&mut self) -> Result<()> {
        let (subjects, cases) = (self.args.selection.subjects(), self.args.cases as usize);
        let bar = output::progress("verify", subjects.len().saturating_mul(cases));
        let mut buffer = vec![0; lowbit_vectors::BUFFER_BYTES];
        for subject in subjects {
            bar.set_message(subject.name());
            for vector in lowbit_vectors::all().filter(|vector| vector.kernel() == subject.name()) {
                let label = format_args!("vector `{vector}`");
                self.on_each_tier(subject, &label, |cpu| Ok(vector.check(cpu, &mut buffer)?));
            }
            for index in 0..cases {
                let rng = &mut random::stream(self.args.seed, index);
                let case: &dyn Case = match subject {
                    Subject::Matmul(kernel) => &matmul::Product::random(kernel, rng)?,
                    Subject::Attention => &attention::Attend::random(rng)?,
                    Subject::Head => &head::Score::random(rng)?,
                };
                self.case(subject, format_args!("case {}", index + 1), case);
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
        let mut checker =
            Checker { args, cpus: args.selection.cpus()?, core, tamper, report: &mut report };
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
