//! A product of random weights.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use lowbit::{Cpu, Error, Kernel, Layout, Matrix};

use super::{Args, Cell, Row, Workload};
use crate::commands::options::{Shape, Subject};
use crate::measure::buffer::{Aligned, filled};
use crate::measure::multiply::{self, Multiplier};
use crate::measure::pool::Pool;
use crate::measure::random::{Draw, Rng};
use crate::measure::{check, timing};

const SHAPE: Shape = Shape { rows: 2048, cols: 2048 };
/// No tile has more rows, so a copy that starts at a multiple of this starts a tile.
const TILE_ROWS: usize = 64;
/// The weights repeat after this many rows, so that the raw ones take little memory.
const DISTINCT_ROWS: usize = 251;

pub(super) fn plan(args: &Args, cpu: Cpu, kernel: Kernel) -> Result<Cell<'_>> {
    let shape = args.shape.unwrap_or(SHAPE);
    let layout = Layout::new(cpu, kernel, shape.rows, shape.cols)?;
    ensure!(kernel.runs_raw() || !args.unpacked, Error::NeedsPacking);
    Ok(Cell {
        subject: Subject::Matmul(kernel),
        cpu,
        shape,
        multiply_adds: shape.rows as f64 * shape.cols as f64 * args.batch as f64,
        streamed_bytes: layout.raw_bytes() as u64,
        other_bytes: Multiplier::bytes(layout, args.batch)? + Weights::extra_bytes(layout),
        build: Box::new(move |copies| {
            let mut rng = Rng::new(0);
            let weights = Weights::new(layout, copies, !args.unpacked, &mut rng)?;
            let multiplier = Multiplier::new(layout, rng.gaussians(args.batch * shape.cols, 1.0)?)?;
            Ok(Box::new(Product {
                weights,
                multiplier,
                report_packing: !args.unpacked && !args.cold,
            }))
        }),
    })
}

/// Copies of one random matrix, stacked as experts are.
pub(super) struct Weights {
    layout: Layout,
    /// Row `r` of the matrix is row `r` of these, counting round.
    raw: Vec<u8>,
    stacked: Matrix<Aligned>,
    /// The first row of the copy whose turn it is.
    next: usize,
}

impl Weights {
    /// What it allocates beyond the copies: the distinct rows, padding and packing scratch.
    pub fn extra_bytes(layout: Layout) -> u64 {
        (layout.raw_bytes() / layout.rows()) as u64
            * (layout.rows().min(DISTINCT_ROWS) + 2 * TILE_ROWS) as u64
    }

    pub fn new(layout: Layout, copies: usize, packed: bool, rng: &mut Rng) -> Result<Self> {
        let row_bytes = layout.raw_bytes() / layout.rows();
        let mut raw = filled(layout.rows().min(DISTINCT_ROWS) * row_bytes, 0)?;
        lowbit_vectors::Weights::Random.fill(layout.kernel().format(), rng, &mut raw);
        // Padding takes the place of some copies, so that the memory is what was planned.
        let stride = layout.rows().next_multiple_of(TILE_ROWS);
        let rows = (copies * layout.rows()).next_multiple_of(stride);
        let all = Layout::new(layout.cpu(), layout.kernel(), rows, layout.cols())?;
        let stacked = multiply::load(all, packed, |bytes| {
            let pieces =
                bytes.chunks_mut(stride * row_bytes).flat_map(|copy| copy.chunks_mut(raw.len()));
            pieces.for_each(|piece| piece.copy_from_slice(&raw[..piece.len()]));
            Ok(())
        })?;
        Ok(Self { layout, raw, stacked, next: 0 })
    }

    /// The copy that has been out of use the longest.
    pub fn next(&mut self) -> Result<Matrix<&[u8]>> {
        let (first, rows) = (self.next, self.layout.rows());
        self.next = (first + rows.next_multiple_of(TILE_ROWS)) % self.stacked.rows();
        Ok(self.stacked.slice(first..first + rows)?)
    }

    /// The blocks that went into a row.
    pub fn raw_row(&self, row: usize, blocks: &mut [u8]) -> Result<()> {
        blocks.copy_from_slice(&self.raw[row % DISTINCT_ROWS * blocks.len()..][..blocks.len()]);
        Ok(())
    }

    /// The speed of packing one copy in place, on one thread, if the kernel has a packed form.
    fn packing_gb_s(self) -> Result<Option<f64>> {
        let (layout, mut storage) = (self.layout, self.stacked.into_storage());
        if layout.scratch_bytes() == 0 {
            return Ok(None);
        }
        let mut scratch = Aligned::zeroed(layout.scratch_bytes())?;
        // Packing only moves bits, so it takes as long on bytes that are already packed.
        let mut pack =
            || Ok(black_box(Matrix::pack_in_place(layout, &mut *storage, &mut scratch)).map(drop)?);
        let timings = timing::measure(&mut [&mut pack], Duration::ZERO, &ProgressBar::hidden())?;
        Ok(Some(timings[0].billions(layout.raw_bytes() as f64)))
    }
}

struct Product {
    weights: Weights,
    multiplier: Multiplier,
    report_packing: bool,
}

impl Workload for Product {
    fn check(&mut self, pool: &Pool) -> Result<()> {
        self.run(pool)?;
        let (layout, Multiplier { input, output, .. }) = (self.weights.layout, &self.multiplier);
        check::sampled_product(
            layout.kernel(),
            layout.cols(),
            |row, out| self.weights.raw_row(row, out),
            input,
            output,
        )
    }

    fn run(&mut self, pool: &Pool) -> Result<()> {
        self.multiplier.run(self.weights.next()?, pool)
    }

    fn finish(self: Box<Self>, mut row: Row) -> Result<Row> {
        if self.report_packing {
            row.pack_gb_s = self.weights.packing_gb_s()?;
        }
        Ok(row)
    }
}
