//! `lowbit apply`: one product on files, as an oracle for ports and a subject for tracers.

use std::fs::File;
use std::hint::black_box;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lowbit::{Kernel, Tier};
use lowbit_vectors::{Engine, Run};
use serde_json::json;

use super::Verdict;
use super::options::{self, Shape};
use crate::host;
use crate::io::output;
use crate::measure::buffer::filled;
use crate::measure::cases::Work;
use crate::measure::machine::Machine;

/// Multiply weights by activations, from files to a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lowbit apply --kernel q1_0.lut --shape 4096x2048 weights.bin input.f32 output.f32
  lowbit apply --kernel q8_0.dot --tier scalar --shape 64x576 --batch 8 w.bin x.f32 y.f32")]
pub struct Args {
    /// The kernel, or a format for its default one; it gives the format of the weights
    #[arg(long, value_name = "K", ignore_case = true, value_parser = options::kernel_parser())]
    kernel: Kernel,
    /// The tier [default: the best here]
    #[arg(long, value_name = "T", ignore_case = true, value_parser = options::tier_parser())]
    tier: Option<Tier>,
    /// The rows and columns of the weights
    #[arg(long, value_name = "RxC")]
    shape: Shape,
    /// The tokens in the input
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::batch_parser())]
    batch: usize,
    /// The threads that share the rows
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = options::threads_parser())]
    threads: usize,
    /// Read the blocks as they are stored, without packing them
    #[arg(long)]
    unpacked: bool,
    /// Raw GGUF blocks, row after row
    weights: PathBuf,
    /// batch x columns little-endian f32 values
    input: PathBuf,
    /// Gets batch x rows little-endian f32 values
    output: PathBuf,
}

/// A tracer starts counting here. The two marks differ so that the linker cannot merge them.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mark_begin() {
    black_box(0u8);
}

/// A tracer stops counting here.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mark_end() {
    black_box(1u8);
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let &Args { kernel, shape, batch, threads, .. } = args;
    let (cpu, machine) = (options::cpu_at(args.tier)?, &Machine::new(threads)?);
    let case = Work::matmul(kernel, args.unpacked).case(shape.rows, shape.cols, batch);
    let bytes = case.bytes(cpu, machine).with_context(|| format!("{kernel} at {shape}"))?;
    let input_bytes = batch as u64 * shape.cols as u64 * 4;
    let weights = Source::open(
        &args.weights,
        bytes.streamed,
        format!("{shape} {} weights", kernel.format()),
    )?;
    let input =
        Source::open(&args.input, input_bytes, format!("{batch} x {} f32 values", shape.cols))?;
    if let Some(target) = args.output.canonicalize().ok().filter(|target| target.is_file()) {
        let is_source = [&args.weights, &args.input]
            .iter()
            .any(|path| path.canonicalize().is_ok_and(|path| path == target));
        ensure!(
            !is_source,
            "{} is also read; the output needs a file of its own",
            args.output.display()
        );
    }
    // The input and the output are each held as bytes too.
    let copies = input_bytes + batch as u64 * shape.rows as u64 * 4;
    host::ensure_room("this product", bytes.total.saturating_add(copies))?;

    let matmul = case.matmul(kernel, machine);
    let mut product = matmul.load_from(Engine::Tier(cpu), machine, |raw, values| {
        let mut bytes = filled(size_of_val(values), 0)?;
        weights.read(raw).and_then(|()| input.read(&mut bytes))?;
        values.iter_mut().zip(bytes.as_chunks().0).for_each(|(x, &le)| *x = f32::from_le_bytes(le));
        Ok(())
    })?;

    mark_begin();
    let outcome = product.run(machine);
    mark_end();
    outcome?;

    output::write_file(
        &args.output,
        &Vec::from_iter(product.output().iter().flat_map(|x| x.to_le_bytes())),
    )?;
    if json {
        let (kernel, tier, Shape { rows, cols }) = (kernel.name(), cpu.tier().name(), shape);
        let done = json!({"kernel": kernel, "tier": tier, "rows": rows, "cols": cols, "batch": batch, "threads": threads});
        output::print(format_args!("{done:#}\n"))?;
    }
    Ok(Verdict::Passed)
}

/// A file or a pipe that must hold an exact number of bytes.
struct Source<'a> {
    path: &'a Path,
    file: File,
    /// What a wrong size is held against.
    rule: String,
}

impl<'a> Source<'a> {
    fn open(path: &'a Path, bytes: u64, contents: String) -> Result<Self> {
        let (name, rule) = (path.display(), format!("{contents} take {bytes} bytes"));
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let metadata = file.metadata()?;
        ensure!(
            !metadata.is_file() || metadata.len() == bytes,
            "{name} has {} bytes, but {rule}",
            metadata.len()
        );
        Ok(Self { path, file, rule })
    }

    fn read(mut self, out: &mut [u8]) -> Result<()> {
        let (name, rule) = (self.path.display(), &self.rule);
        match self.file.read_exact(out).and_then(|()| self.file.read(&mut [0])) {
            Ok(0) => Ok(()),
            Ok(_) => bail!("{name} is too long: {rule}"),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("{name} is too short: {rule}")
            }
            Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
        }
    }
}
