//! `lowbit bench`: checks each kernel's output, then times it from f32 input to f32 output.

pub(super) mod cold;
mod model;
mod report;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lowbit::attention::Pruning;
use lowbit::ops::Function;
use lowbit::{Cpu, Format, Layout, Matrix};
use lowbit_vectors::Platform;
use lowbit_vectors::ops::Operator;

use super::Verdict;
use super::options::{self, HeadSetting, Selection, Shape, Subject};
use crate::host;
use crate::io::{output, text};
use crate::measure::buffer::Aligned;
use crate::measure::cases::{Bytes, Case, HEAD_KERNEL, Tokens, Work, Workload};
use crate::measure::machine::Machine;
use crate::measure::pool;
use crate::measure::timing::{self, Task, Timing};
pub use report::Report;
use report::Row;

/// The time spent on each row of the table, unless that would make more than [`TOTAL_BUDGET`].
const BUDGET: Duration = Duration::from_millis(150);
const TOTAL_BUDGET: Duration = Duration::from_millis(3600);
/// The rows of a head, unless `--shape` says otherwise.
const VOCABULARY: usize = 49_152;

/// Check each kernel, then time it
#[derive(Debug, Default, clap::Args)]
#[command(after_help = "Examples:
  lowbit bench
  lowbit bench --kernel q1_0.lut --shape 4096x2048 --batch 32 --threads 4
  lowbit bench --cold --json
  lowbit bench --cold --prefetch on,off
  lowbit bench --model bonsai-1.7b-q1_0.gguf
  lowbit bench --model HuggingFaceTB/SmolLM2-135M-Instruct --quant q2_0
  lowbit bench --kernel attention --shape 4096x128 --attention threshold:1e-3
  lowbit bench --kernel head --head shortlist:1024
  lowbit bench --op rms_norm,rope,softmax")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Rows x columns [default: 2048x2048]. For attention, keys x head size [1024x128]; for head,
    /// vocabulary x width [49152x576]; for deltanet, heads x head size [16x128]; for ops, rows x their
    /// length [32x256]
    #[arg(long, value_name = "RxC")]
    shape: Option<Shape>,
    /// The tokens in each call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::batch_parser())]
    batch: usize,
    /// The threads that share the work [default: 1, or one for each core with --model]
    #[arg(short, long, value_name = "N", value_parser = options::threads_parser())]
    threads: Option<usize>,
    /// Stream more weights than the caches hold, and show the share of memory bandwidth
    #[arg(long)]
    cold: bool,
    /// Read the blocks as they are stored, without packing them
    #[arg(long)]
    unpacked: bool,
    /// Whether matmul loops prefetch weights; `on,off` times both [default: as the tier does]
    #[arg(
        long,
        value_name = "P",
        value_delimiter = ',',
        ignore_case = true,
        conflicts_with = "model"
    )]
    prefetch: Vec<Switch>,
    /// Whether to run the loops for in-order cores [default: as detected]
    #[arg(long, value_name = "O", ignore_case = true, conflicts_with = "model")]
    in_order: Option<Switch>,
    /// The L1 data cache that products are cut to fit, in KiB [default: 32]
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u16).range(1..), conflicts_with = "model")]
    l1: Option<u16>,
    /// A thread's share of the L2 cache, in KiB [default: 512 on x86, or else 256]
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u16).range(1..), conflicts_with = "model")]
    l2: Option<u16>,
    /// Time one token's products in this GGUF file, safetensors folder or Hugging Face model
    #[arg(short, long, value_name = "F", conflicts_with_all = ["shape", "cold", "attention", "head", "operators"])]
    model: Option<PathBuf>,
    /// The format that a model's float weights are quantized to [default: q8_0]
    #[arg(long, value_name = "Q", requires = "model", ignore_case = true)]
    #[arg(value_parser = options::format_parser())]
    quant: Option<Format>,
    /// The keys that attention keeps: full, threshold:EPS or mass:DELTA [default: full]
    #[arg(long, value_name = "A")]
    attention: Option<Pruning>,
    /// The rows that the head scores: full, subset:FILE or shortlist:N [default: full]
    #[arg(long, value_name = "H")]
    head: Option<HeadSetting>,
    /// The operator that `ops` times; may be repeated [default: swiglu]
    #[arg(long = "op", value_name = "OP", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = options::operator_parser())]
    operators: Vec<Operator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

impl Args {
    /// Every kernel at its usual shape.
    pub fn standard() -> Self {
        Self { batch: 1, ..Self::default() }
    }

    /// Each chosen tier, with each choice of hints.
    fn cpus(&self) -> Result<Vec<Cpu>> {
        let [l1, l2] = [self.l1, self.l2].map(|kib| usize::from(kib.unwrap_or(0)) << 10);
        let cpus = self.selection.cpus()?.into_iter().map(|cpu| {
            let in_order = self.in_order.map_or(cpu.is_in_order(), |to| to == Switch::On);
            cpu.with_caches(l1, l2).with_in_order(in_order)
        });
        if self.prefetch.is_empty() {
            return Ok(cpus.collect());
        }
        let both =
            |cpu: Cpu| self.prefetch.iter().map(move |&to| cpu.with_prefetch(to == Switch::On));
        Ok(cpus.flat_map(both).collect())
    }

    /// The kernels named by `--kernel`, or else those that the other options speak of.
    fn subjects(&self) -> Result<Vec<Subject>> {
        let settings = [
            (Subject::Attention, self.attention.is_some()),
            (Subject::Head, self.head.is_some()),
            (Subject::Ops, !self.operators.is_empty()),
        ];
        let configured = Vec::from_iter(
            settings.into_iter().filter_map(|(subject, set)| set.then_some(subject)),
        );
        if !self.selection.subjects.is_empty() {
            for subject in configured {
                let name = subject.name();
                let option = if subject == Subject::Ops { "op" } else { name };
                ensure!(
                    self.selection.subjects.contains(&subject),
                    "--{option} has no effect without --kernel {name}"
                );
            }
            return Ok(self.selection.subjects());
        }
        if !configured.is_empty() {
            return Ok(configured);
        }
        let for_matmul =
            self.shape.is_some() || self.cold || self.unpacked || !self.prefetch.is_empty();
        let suits = |subject: &Subject| match subject {
            Subject::Matmul(kernel) => kernel.runs_raw() || !self.unpacked,
            _ => !for_matmul,
        };
        Ok(Subject::all().filter(suits).collect())
    }

    /// What the options make of one kernel.
    fn case(&self, subject: Subject, tokens: Tokens, operator: Operator) -> Result<Case> {
        let shape = |rows, cols| self.shape.unwrap_or(Shape { rows, cols });
        let (work, Shape { rows, cols }) = match subject {
            Subject::Matmul(kernel) => (Work::matmul(kernel, self.unpacked), shape(2048, 2048)),
            Subject::Attention => {
                ensure!(!self.unpacked, "--unpacked does not apply");
                (Work::Attention(self.attention.unwrap_or_default()), shape(1024, 128))
            }
            Subject::DeltaNet => {
                ensure!(!self.cold && !self.unpacked, "--cold and --unpacked do not apply");
                (Work::DeltaNet, shape(16, 128))
            }
            Subject::Ops => {
                ensure!(!self.cold && !self.unpacked, "--cold and --unpacked do not apply");
                (Work::Op(operator), shape(32, 256))
            }
            Subject::Head => {
                ensure!(
                    !self.cold && !self.unpacked,
                    "--cold and --unpacked do not apply; time {HEAD_KERNEL} at its shape"
                );
                (Work::Head(tokens), shape(VOCABULARY, 576))
            }
        };
        Ok(work.case(rows, cols, self.batch))
    }

    /// The ids of `subset:FILE` are read once, as the file may be a pipe.
    fn tokens(&self) -> Result<Tokens> {
        Ok(match &self.head {
            None | Some(HeadSetting::Full) => Tokens::All,
            Some(HeadSetting::Shortlist(count)) => Tokens::Shortlist(Some(*count)),
            Some(HeadSetting::Subset(path)) => {
                let mut ids =
                    text::read_ids(path, self.shape.map_or(VOCABULARY, |shape| shape.rows))?;
                ids.sort_unstable();
                ids.dedup();
                Tokens::Subset(Some(ids.leak()))
            }
        })
    }
}

/// A case on one tier, planned and not yet allocated.
#[derive(Debug)]
pub struct Cell {
    pub subject: Subject,
    pub cpu: Cpu,
    pub case: Case,
    bytes: Bytes,
}

impl Cell {
    fn label(&self) -> String {
        let Case { rows, cols, .. } = self.case;
        format!("{} on {} at {rows}x{cols}", self.subject.name(), self.cpu.tier())
    }

    /// The workload, once it has given the reference's bits.
    pub fn checked(&self, copies: usize, machine: &Machine) -> Result<Workload> {
        self.case.checked(self.cpu, copies, machine).with_context(|| self.label())
    }

    /// The row of the table, with whatever this kind of work adds.
    fn row(
        &self,
        args: &Args,
        workload: Workload,
        machine: &Machine,
        timing: Timing,
    ) -> Result<Row> {
        let mut row = Row::new(self.subject, self.cpu, &self.case, machine.threads(), timing);
        row.kept = workload.kept();
        row.prefetch = (!args.prefetch.is_empty()).then(|| self.cpu.prefetches());
        drop(workload);
        match self.case.work {
            Work::Packed(kernel) if !args.cold => {
                row.pack_gb_s = packing_gb_s(self.case.matmul(kernel, machine).layout(self.cpu)?)?;
            }
            Work::Packed(_) | Work::Raw(_) | Work::DeltaNet => {}
            Work::Op(operator) => row.setting = Some(operator.to_string()),
            Work::Attention(pruning) => row.setting = Some(pruning.to_string()),
            Work::Head(_) => row.setting = Some(args.head.clone().unwrap_or_default().to_string()),
        }
        Ok(row)
    }
}

/// The speed of packing in place, on one thread, if the kernel has a packed form.
fn packing_gb_s(layout: Layout) -> Result<Option<f64>> {
    if layout.scratch_bytes() == 0 {
        return Ok(None);
    }
    // Packing only moves bits, so it takes as long on any bytes.
    let mut storage = Aligned::at_offset(0, 1, layout.packed_bytes())?;
    let mut scratch = Aligned::zeroed(layout.scratch_bytes())?;
    let mut pack =
        || Ok(black_box(Matrix::pack_in_place(layout, &mut *storage, &mut scratch)).map(drop)?);
    let timings = timing::measure(&mut [&mut pack], Duration::ZERO, &|| {})?;
    Ok(Some(timings[0].billions(layout.raw_bytes() as f64)))
}

/// The work that `args` asks for, in the order of the table.
pub fn plan(args: &Args, machine: &Machine) -> Result<Vec<Cell>> {
    let (cpus, mut cells, mut refusals) = (args.cpus()?, Vec::new(), Vec::new());
    let tokens = args.tokens()?;
    for subject in args.subjects()? {
        let is_named = subject == Subject::Ops && !args.operators.is_empty();
        let operators =
            if is_named { &args.operators[..] } else { &[Operator::Gate(Function::Silu)] };
        let cell = |(&operator, &cpu)| {
            let case = args.case(subject, tokens, operator)?;
            Ok(Cell { subject, cpu, case, bytes: case.bytes(cpu, machine)? })
        };
        let pairs =
            operators.iter().flat_map(|operator| cpus.iter().map(move |cpu| (operator, cpu)));
        match pairs.map(cell).collect::<Result<Vec<_>>>().context(subject.name()) {
            Ok(planned) => cells.extend(planned),
            Err(error) => refusals.push(error),
        }
    }
    // A width such as 576 suits only some formats. That is an error only for a kernel that was named.
    if !refusals.is_empty() && (cells.is_empty() || !args.selection.subjects.is_empty()) {
        return Err(refusals.swap_remove(0));
    }
    refusals.iter().for_each(|error| output::warn(format_args!("left out {error:#}")));
    cells.iter().try_for_each(|cell| host::ensure_room(&cell.label(), cell.bytes.total))?;
    Ok(cells)
}

/// Times the cells in turns: all together, or as many at once as memory allows.
fn time_warm(args: &Args, machine: &Machine) -> Result<Vec<Row>> {
    let (cells, mut rows) = (plan(args, machine)?, Vec::new());
    let budget = BUDGET.min(TOTAL_BUDGET / cells.len() as u32);
    let bar = output::progress("bench", cells.len());
    let room = host::free_bytes().map_or(u64::MAX, |free| free / 4).min(512 << 20);
    let mut rest = cells.as_slice();
    while !rest.is_empty() {
        let mut total = 0;
        let fitting = rest.iter().take_while(|cell| {
            total += cell.bytes.total;
            total <= room
        });
        let group;
        (group, rest) = rest.split_at(fitting.count().max(1));
        let mut workloads =
            group.iter().map(|cell| cell.checked(1, machine)).collect::<Result<Vec<_>>>()?;
        let mut runs = Vec::from_iter(
            workloads.iter_mut().map(|workload| || black_box(&mut *workload).run(machine)),
        );
        let mut tasks = Vec::from_iter(runs.iter_mut().map(|run| run as Task));
        let timings = timing::measure(&mut tasks, budget, &|| bar.inc(1))?;
        for ((cell, workload), timing) in group.iter().zip(workloads).zip(timings) {
            rows.push(cell.row(args, workload, machine, timing)?);
        }
    }
    Ok(rows)
}

pub fn measure(args: &Args) -> Result<Report> {
    let threads = args.threads.unwrap_or(if args.model.is_some() { pool::cores() } else { 1 });
    let machine = &Machine::new(threads)?;
    let mut report = Report::default();
    host::timing_warnings(host::emulator(), host::governor().as_deref())
        .into_iter()
        .for_each(|text| report.warn(text));
    if threads > pool::cores() {
        report.warn(format!("{threads} threads share {} cores", pool::cores()));
    }
    match &args.model {
        Some(path) => model::time(args, path, machine, &mut report)?,
        None if args.cold => cold::time(args, machine, &mut report)?,
        None => report.results = time_warm(args, machine)?,
    }
    report.warn_of_noise();
    Ok(report)
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let report = measure(args)?;
    output::print_report(&report, json)?;
    Ok(Verdict::from_passed(!report.results.is_empty()))
}
