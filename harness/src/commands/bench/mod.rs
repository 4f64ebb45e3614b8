//! `lowbit bench`: checks each kernel's output, then times it from f32 input to f32 output.

mod attention;
mod cold;
mod head;
mod matmul;
mod model;
mod report;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lowbit::Cpu;
use lowbit::attention::Pruning;

use super::Verdict;
use crate::commands::options::{self, HeadSetting, Selection, Shape, Subject};
use crate::host;
use crate::io::output;
use crate::measure::pool::{self, Pool};
use crate::measure::timing::{self, Task, Timing};
pub use report::Report;
use report::Row;

/// The time spent on each row of the table.
const BUDGET: Duration = Duration::from_millis(150);

/// Check each kernel, then time it
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lowbit bench
  lowbit bench --kernel q1_0.lut --shape 4096x2048 --batch 32 --threads 4
  lowbit bench --cold --json
  lowbit bench --model bonsai-1.7b-q1_0.gguf
  lowbit bench --kernel attention --shape 4096x128 --attention threshold:1e-3
  lowbit bench --kernel head --head shortlist:1024")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Rows x columns [default: 2048x2048]. For attention, keys x head size [1024x128]; for head,
    /// vocabulary x width [49152x576]
    #[arg(long, value_name = "RxC")]
    shape: Option<Shape>,
    /// The tokens in each call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::batch_parser())]
    batch: usize,
    /// The threads that share the work [default: 1, or one for each core with --model]
    #[arg(long, value_name = "N", value_parser = options::threads_parser())]
    threads: Option<usize>,
    /// Stream more weights than the caches hold, and show the share of memory bandwidth
    #[arg(long)]
    cold: bool,
    /// Read the blocks as they are stored, without packing them
    #[arg(long)]
    unpacked: bool,
    /// Time one token's products on the tensors of this GGUF file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["shape", "cold", "attention", "head"])]
    model: Option<PathBuf>,
    /// The keys that attention keeps: full, threshold:EPS or mass:DELTA [default: full]
    #[arg(long, value_name = "A")]
    attention: Option<Pruning>,
    /// The rows that the head scores: full, subset:FILE or shortlist:N [default: full]
    #[arg(long, value_name = "H")]
    head: Option<HeadSetting>,
}

impl Args {
    /// Every kernel at its usual shape.
    pub fn standard() -> Self {
        let (selection, batch) = (Selection::default(), 1);
        let (shape, threads, model, attention, head) = (None, None, None, None, None);
        Self {
            selection,
            shape,
            batch,
            threads,
            cold: false,
            unpacked: false,
            model,
            attention,
            head,
        }
    }

    /// The kernels named by `--kernel`, or else those that the other options speak of.
    fn subjects(&self) -> Result<Vec<Subject>> {
        let settings =
            [(Subject::Attention, self.attention.is_some()), (Subject::Head, self.head.is_some())];
        let configured = Vec::from_iter(
            settings.into_iter().filter_map(|(subject, set)| set.then_some(subject)),
        );
        if !self.selection.subjects.is_empty() {
            for subject in configured {
                let name = subject.name();
                ensure!(
                    self.selection.subjects.contains(&subject),
                    "--{name} has no effect without --kernel {name}"
                );
            }
            return Ok(self.selection.subjects());
        }
        if !configured.is_empty() {
            return Ok(configured);
        }
        let for_matmul = self.shape.is_some() || self.cold || self.unpacked;
        let suits = |subject: &Subject| match subject {
            Subject::Matmul(kernel) => kernel.runs_raw() || !self.unpacked,
            _ => !for_matmul,
        };
        Ok(Subject::all().filter(suits).collect())
    }
}

/// One kernel on one tier with its data, ready to run.
pub trait Workload {
    /// Runs once and compares the output with the reference's.
    fn check(&mut self, pool: &Pool) -> Result<()>;

    fn run(&mut self, pool: &Pool) -> Result<()>;

    /// The row of the table, with whatever this kind of work adds to `row`.
    fn finish(self: Box<Self>, row: Row) -> Result<Row>;
}

/// A workload that is planned and not yet allocated.
pub struct Cell<'a> {
    pub subject: Subject,
    pub cpu: Cpu,
    shape: Shape,
    pub multiply_adds: f64,
    /// What one run reads from memory: the weights, or the KV cache.
    streamed_bytes: u64,
    /// Everything else that it allocates.
    other_bytes: u64,
    build: Builder<'a>,
}

/// Makes a workload that takes turns among this many copies of its streamed data.
type Builder<'a> = Box<dyn Fn(usize) -> Result<Box<dyn Workload>> + 'a>;

impl std::fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.label())
    }
}

impl Cell<'_> {
    fn label(&self) -> String {
        format!("{} on {} at {}", self.subject.name(), self.cpu.tier(), self.shape)
    }

    fn bytes(&self) -> u64 {
        self.streamed_bytes.saturating_add(self.other_bytes)
    }

    /// The workload, once it has given the reference's bits.
    pub fn checked(&self, copies: usize, pool: &Pool) -> Result<Box<dyn Workload>> {
        let mut workload = (self.build)(copies).with_context(|| self.label())?;
        workload.check(pool).with_context(|| self.label())?;
        Ok(workload)
    }

    fn row(&self, args: &Args, pool: &Pool, timing: Timing) -> Row {
        Row::new(
            self.subject,
            self.cpu,
            self.shape,
            args.batch,
            pool.threads(),
            self.multiply_adds,
            timing,
        )
    }
}

/// The work that `args` asks for, in the order of the table.
pub fn plan(args: &Args) -> Result<Vec<Cell<'_>>> {
    let (cpus, mut cells) = (args.selection.cpus()?, Vec::new());
    let (subset, mut refusals) = (head::subset(args)?, Vec::new());
    for subject in args.subjects()? {
        let planned = cpus.iter().map(|&cpu| match subject {
            Subject::Matmul(kernel) => matmul::plan(args, cpu, kernel),
            Subject::Attention => attention::plan(args, cpu),
            Subject::Head => head::plan(args, cpu, subset.clone()),
        });
        match planned.collect::<Result<Vec<_>>>().context(subject.name()) {
            Ok(planned) => cells.extend(planned),
            Err(error) => refusals.push(error),
        }
    }
    // A width such as 576 suits only some formats. That is an error only for a kernel that was named.
    if !refusals.is_empty() && (cells.is_empty() || !args.selection.subjects.is_empty()) {
        return Err(refusals.swap_remove(0));
    }
    refusals.iter().for_each(|error| output::warn(format_args!("left out {error:#}")));
    cells.iter().try_for_each(|cell| host::ensure_room(&cell.label(), cell.bytes()))?;
    Ok(cells)
}

/// Times the cells in turns: all together, or as many at once as memory allows.
fn time_warm(args: &Args, pool: &Pool) -> Result<Vec<Row>> {
    let (cells, mut rows) = (plan(args)?, Vec::new());
    let bar = output::progress("bench", cells.len());
    let room = host::free_bytes().map_or(u64::MAX, |free| free / 4).min(512 << 20);
    let mut rest = cells.as_slice();
    while !rest.is_empty() {
        let mut total = 0;
        let fitting = rest.iter().take_while(|cell| {
            total += cell.bytes();
            total <= room
        });
        let group;
        (group, rest) = rest.split_at(fitting.count().max(1));
        let mut workloads =
            group.iter().map(|cell| cell.checked(1, pool)).collect::<Result<Vec<_>>>()?;
        let mut runs = Vec::from_iter(
            workloads.iter_mut().map(|workload| || black_box(&mut *workload).run(pool)),
        );
        let mut tasks = Vec::from_iter(runs.iter_mut().map(|run| run as Task));
        let timings = timing::measure(&mut tasks, BUDGET, &bar)?;
        for ((cell, workload), timing) in group.iter().zip(workloads).zip(timings) {
            rows.push(workload.finish(cell.row(args, pool, timing))?);
        }
    }
    Ok(rows)
}

pub fn measure(args: &Args) -> Result<Report> {
    let threads = args.threads.unwrap_or(if args.model.is_some() { pool::cores() } else { 1 });
    let pool = Pool::new(threads)?;
    let mut report = Report::default();
    host::timing_warnings(host::emulator(), host::governor().as_deref())
        .into_iter()
        .for_each(|text| report.warn(text));
    if threads > pool::cores() {
        report.warn(format!("{threads} threads share {} cores", pool::cores()));
    }
    match &args.model {
        Some(path) => model::time(args, path, &pool, &mut report)?,
        None if args.cold => cold::time(args, &pool, &mut report)?,
        None => report.results = time_warm(args, &pool)?,
    }
    Ok(report)
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let report = measure(args)?;
    output::print_report(&report, json)?;
    Ok(Verdict::from_passed(!report.results.is_empty()))
}
