//! `--model`: the products of one token, on a model's own weights and in its own order.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lowbit::{Cpu, Kernel, Matrix};
use lowbit_vectors::Platform;
use lowbit_vectors::matmul::Multiplier;

use super::report::TokenTime;
use super::{Args, Report, Row};
use crate::commands::inventory::{self, Unsupported};
use crate::commands::options::Subject;
use crate::gguf::{Gguf, Tensor};
use crate::host;
use crate::io::output;
use crate::measure::buffer::Aligned;
use crate::measure::cases::{Case, Work};
use crate::measure::check;
use crate::measure::machine::Machine;
use crate::measure::timing::{self, Timing};

const BUDGET: Duration = Duration::from_secs(1);

/// One matrix that a token is multiplied by: a tensor, or an expert in it.
#[derive(Clone, Copy)]
struct Step<'a> {
    tensor: Tensor<'a>,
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

/// The tensors that a token is multiplied by, each with the number of its matrices that it uses.
fn multiplied(model: &Gguf) -> impl Iterator<Item = (Tensor<'_>, usize)> {
    let architecture = model.get("general.architecture").and_then(|name| name.as_str());
    let chosen =
        architecture.and_then(|name| model.get(&format!("{name}.expert_used_count"))?.as_u64());
    let chosen = chosen.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
    let tied = model.tensor("output.weight").is_none();
    // An embedding is only looked up, unless it is also the head.
    let is_lookup =
        move |name: &str| name.ends_with("embd.weight") && !(tied && name == "token_embd.weight");
    let matrices =
        model.tensors().filter(move |tensor| tensor.dims.len() > 1 && !is_lookup(tensor.name));
    matrices.map(move |tensor| {
        let used = chosen.filter(|_| tensor.name.contains("_exps")).unwrap_or(usize::MAX);
        (tensor, tensor.experts().min(used))
    })
}

/// The steps of a token, and their share of its multiply-adds.
fn steps<'a>(args: &Args, model: &'a Gguf) -> Result<(Vec<Step<'a>>, f64)> {
    let named = &args.selection.subjects;
    let (mut steps, mut covered, mut total) = (Vec::new(), 0.0, 0.0);
    for (tensor, used) in multiplied(model) {
        let work = used as f64 * tensor.rows() as f64 * tensor.cols() as f64;
        total += work;
        let kernels =
            || inventory::kernels_for(&tensor).filter(|kernel| kernel.runs_raw() || !args.unpacked);
        if let Some(kernel) =
            kernels().find(|&kernel| named.contains(&Subject::Matmul(kernel))).or(kernels().next())
        {
            covered += work;
            ensure!(steps.len() + used <= 1 << 20, "a token takes more than 1,048,576 products");
            steps.extend((0..used).map(|expert| Step { tensor, expert, kernel }));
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
    // A whole model on the scalar tier takes minutes on a small device, so it has to be asked for.
    let cpus = if args.selection.tiers.is_empty() {
        vec![Cpu::detect()]
    } else {
        args.selection.cpus()?
    };
    let model = Gguf::open(path)?;
    report.unsupported = Some(Unsupported::of(&model));
    let (steps, coverage) = steps(args, &model)?;
    if steps.is_empty() {
        return Ok(());
    }
    let bytes: usize =
        steps.iter().map(|step| step.tensor.data.len() / step.tensor.experts()).sum();
    let fitting = host::free_bytes().map_or(1.0, |free| 0.75 * free as f64 / bytes as f64);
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
            tok_s: 1.0 / seconds,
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
        for &Step { tensor, expert, kernel } in bar.wrap_iter(steps.iter()) {
            let (rows, cols) = (tensor.rows(), tensor.cols());
            let case = Work::matmul(kernel, args.unpacked).case(rows, cols, args.batch);
            let matmul = case.matmul(kernel, machine);
            let index = *indices.entry((kernel.name(), rows, cols)).or_insert(token.groups.len());
            if index == token.groups.len() {
                host::ensure_room(&format!("{tensor:?}"), case.bytes(cpu, machine)?.total)?;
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
            let start = expert * matmul.layout(cpu)?.raw_bytes();
            let matrix = matmul.matrix(cpu, machine, |raw| tensor.read_at(start, raw))?;
            if group.loaded == 0 {
                group.multiplier.run(matrix.view(), machine)?;
                let read_row =
                    |row, blocks: &mut [u8]| tensor.read_at(start + row * blocks.len(), blocks);
                check::sampled_product(
                    kernel,
                    cols,
                    read_row,
                    &group.multiplier.input,
                    &group.multiplier.output,
                )
                .with_context(|| format!("{kernel} on {} with {tensor:?}", cpu.tier()))?;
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
