//! `--model`: the products of one token, on a model's own weights and in its own order.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lowbit::{Cpu, Kernel, Matrix};
use lowbit_vectors::Platform;
use lowbit_vectors::matmul::Multiplier;

use super::report::{FULL_COVERAGE, TokenTime, covered};
use super::{Args, Report, Row};
use crate::commands::inventory::Unsupported;
use crate::commands::options::Subject;
use crate::gguf::Gguf;
use crate::host;
use crate::io::output;
use crate::measure::buffer::Aligned;
use crate::measure::cases::{Case, Work};
use crate::measure::check::Sample;
use crate::measure::machine::Machine;
use crate::measure::timing::{self, Timing};
use crate::model::{self, Operand};

const BUDGET: Duration = Duration::from_secs(1);

/// One matrix that a token is multiplied by: a tensor, or an expert in it.
#[derive(Clone, Copy)]
struct Step<'a> {
    operand: &'a Operand<'a>,
    expert: usize,
    kernel: Kernel,
}

/// The steps of one kernel and shape, which share a row of the table.
struct Group {
    kernel: Kernel,
    case: Case,
    multiplier: Multiplier<Machine>,
    /// The steps in a token, and how many of them are in memory.
    steps: usize,
    loaded: usize,
    /// The mean time of a step, in each pass.
    samples: Vec<f64>,
}

/// The steps of a token, and their share of its multiply-adds.
fn steps<'a>(args: &Args, operands: &'a [Operand<'a>]) -> Result<(Vec<Step<'a>>, f64)> {
    let named = &args.selection.subjects;
    let (mut steps, mut covered, mut total) = (Vec::new(), 0.0, 0.0);
    for operand @ &Operand { format, rows, cols, used, .. } in operands {
        let work = used as f64 * rows as f64 * cols as f64;
        total += work;
        let suits = |kernel: &Kernel| {
            Some(kernel.format()) == format && (kernel.runs_raw() || !args.unpacked)
        };
        let kernels = || Kernel::ALL.iter().copied().filter(suits);
        if let Some(kernel) =
            kernels().find(|&kernel| named.contains(&Subject::Matmul(kernel))).or(kernels().next())
        {
            covered += work;
            ensure!(steps.len() + used <= 1 << 20, "a token takes more than 1,048,576 products");
            steps.extend((0..used).map(|expert| Step { operand, expert, kernel }));
        }
    }
    if let Some(idle) =
        named.iter().find(|&&name| steps.iter().all(|step| Subject::Matmul(step.kernel) != name))
    {
        bail!(
            "no tensor of this model would run on {}; name at most one kernel for each of its types",
            idle.name()
        );
    }
    Ok((steps, covered / total))
}

pub(super) fn time(args: &Args, path: &Path, machine: &Machine, report: &mut Report) -> Result<()> {
    let checkpoint = if args.quant.is_some() || !model::is_gguf(path) {
        model::open(path)?.0
    } else {
        let file = Gguf::open(path)?;
        let operands = Operand::stored(&file);
        report.unsupported = Some(Unsupported::of(&file));
        // A file of floats is quantized, if `run` would take it.
        let floats = operands
            .iter()
            .all(|operand| operand.format.is_none_or(|format| format.block_len() == 1));
        match floats.then(|| model::open(path)) {
            Some(Ok((checkpoint, _))) => checkpoint,
            refusal => {
                if let Some(Err(error)) = refusal {
                    output::warn(format_args!("cannot load it as `run` would: {error:#}"));
                }
                return time_operands(args, &operands, machine, report);
            }
        }
    };
    report.unsupported = Some(Unsupported::default());
    time_operands(args, &Operand::loaded(&checkpoint, args.quant)?, machine, report)
}

fn time_operands(
    args: &Args,
    operands: &[Operand<'_>],
    machine: &Machine,
    report: &mut Report,
) -> Result<()> {
    // A whole model on the scalar tier takes minutes on a small device, so it has to be asked for.
    let cpus = if args.selection.tiers.is_empty() {
        vec![Cpu::detect()]
    } else {
        args.selection.cpus()?
    };
    let (steps, coverage) = steps(args, operands)?;
    if steps.is_empty() {
        return Ok(());
    }
    if coverage < FULL_COVERAGE {
        report.warn(format!(
            "only {} of a token's multiply-adds were timed, so the times are not the whole model's",
            covered(coverage)
        ));
    }
    let bytes = steps.iter().map(|&Step { operand, kernel, .. }| {
        Ok(operand.rows as f64 * kernel.format().row_bytes(operand.cols)? as f64)
    });
    let bytes = bytes.sum::<Result<f64>>()?;
    let fitting = host::free_bytes().map_or(1.0, |free| 0.75 * free as f64 / bytes);
    if fitting < 1.0 {
        report.warn(format!(
            "{:.0}% of the weights fit in memory; they stand for the rest",
            100.0 * fitting
        ));
    }
    for cpu in cpus {
        let mut token = Token::load(args, &steps, fitting, cpu, machine)?;
        token.pass(machine)?;
        token.groups.iter_mut().for_each(|group| group.samples.clear());
        let mut passes = Vec::new();
        timing::rounds(BUDGET, || {
            token.pass(machine).map(|seconds| passes.push(seconds / args.batch as f64))
        })?;
        let Timing { seconds, spread } = Timing::of(passes);
        report.tokens.push(TokenTime {
            tier: cpu.tier().name(),
            seconds,
            tok_s: (coverage >= FULL_COVERAGE).then_some(1.0 / seconds),
            spread,
            coverage,
        });
        for Group { kernel, case, steps, samples, .. } in token.groups {
            let (subject, timing) = (Subject::Matmul(kernel), Timing::of(samples));
            let mut row = Row::new(subject, cpu, &case, machine.threads(), timing);
            row.per_token = Some(steps);
            report.results.push(row);
        }
    }
    Ok(())
}

struct Token {
    groups: Vec<Group>,
    /// Each with the index of its group.
    matrices: Vec<(usize, Matrix<Aligned>)>,
}

impl Token {
    /// Loads and checks the share `fitting` of each group's steps, and at least one.
    fn load(
        args: &Args,
        steps: &[Step<'_>],
        fitting: f64,
        cpu: Cpu,
        machine: &Machine,
    ) -> Result<Self> {
        let mut token = Self { groups: Vec::new(), matrices: Vec::new() };
        let mut indices = BTreeMap::new();
        let bar = output::progress("load", steps.len());
        for &Step { operand, expert, kernel } in bar.wrap_iter(steps.iter()) {
            let Operand { rows, cols, .. } = *operand;
            let case = Work::matmul(kernel, args.unpacked).case(rows, cols, args.batch);
            let matmul = case.matmul(kernel, machine);
            let index = *indices.entry((kernel.name(), rows, cols)).or_insert(token.groups.len());
            if index == token.groups.len() {
                host::ensure_room(&format!("{operand:?}"), case.bytes(cpu, machine)?.total)?;
                let mut multiplier = matmul.multiplier(cpu, machine)?;
                case.fill_input(&mut multiplier.input);
                token.groups.push(Group {
                    kernel,
                    case,
                    multiplier,
                    steps: 0,
                    loaded: 0,
                    samples: Vec::new(),
                });
            }
            let group = &mut token.groups[index];
            group.steps += 1;
            if group.loaded as f64 >= fitting * group.steps as f64 {
                continue;
            }
            let mut sample = None;
            let matrix = matmul.matrix(cpu, machine, |raw| {
                (operand.read)(expert, raw)?;
                if group.loaded == 0 {
                    let read_row = |row: usize, blocks: &mut [u8]| {
                        blocks.copy_from_slice(&raw[row * blocks.len()..][..blocks.len()]);
                        Ok(())
                    };
                    sample =
                        Some(Sample::new(kernel, [rows, cols], read_row, &group.multiplier.input)?);
                }
                Ok(())
            })?;
            if let Some(sample) = sample {
                group.multiplier.run(matrix.view(), machine)?;
                sample
                    .check(&group.multiplier.output)
                    .with_context(|| format!("{kernel} on {} with {operand:?}", cpu.tier()))?;
            }
            group.loaded += 1;
            token.matrices.push((index, matrix));
        }
        Ok(token)
    }

    /// Multiplies by every matrix once, so that each comes from as far away as it does in a decoder.
    /// Returns the time for all the steps.
    fn pass(&mut self, machine: &Machine) -> Result<f64> {
        let mut spent = vec![Duration::ZERO; self.groups.len()];
        let mut last = Instant::now();
        for (index, matrix) in &self.matrices {
            black_box(&mut self.groups[*index].multiplier).run(matrix.view(), machine)?;
            let now = Instant::now();
            spent[*index] += now - std::mem::replace(&mut last, now);
        }
        let times = self.groups.iter_mut().zip(spent).map(|(group, spent)| {
            let mean = spent.as_secs_f64() / group.loaded as f64;
            group.samples.push(mean);
            mean * group.steps as f64
        });
        Ok(times.sum())
    }
}
