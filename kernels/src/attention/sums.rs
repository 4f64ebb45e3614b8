//! Weighted sums of V rows of any size and type, made by inner loops that know only whole chunks.
//!
//! In one long float sum, the small terms after a large one would vanish. So a sum is taken in *runs*:
//!
//! ```text
//! for each run of RUN keys:
//!     running += weight × V row, for each of them
//!     totals, running = totals + running, and exactly what that addition lost
//! ```

use super::Element;
use super::cache::{Block, Padded};
use super::loops::{BLEND_BLOCK, Loops, Table};
use super::numerics::RUN;
use super::scratch::Sums;
use crate::math::Q8_0_LEN;
use crate::simd::{CHUNK, Chunk};

/// How far a row's sum of V rows has got. It is added up in runs of [`RUN`] terms: the run in hand in
/// `Sums::running`, and the earlier ones in `Sums::totals`.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs {
    /// The row's first key.
    origin: usize,
    /// How many keys the mask and pruning kept. Only those count as terms of a run. If none was dropped,
    /// every key from the origin on is a term.
    kept: Option<usize>,
    /// The term that starts the next run, and its key.
    next_term: usize,
    end: usize,
}

impl Runs {
    /// Moves on by one run. `keys` lists the kept keys, counted from the origin.
    fn advance(&mut self, keys: &[u32]) {
        self.next_term += RUN;
        self.end = match self.kept {
            None => self.origin + self.next_term,
            Some(kept) if self.next_term < kept => self.origin + keys[self.next_term] as usize,
            Some(_) => usize::MAX,
        };
    }

    /// Whether a run has ended. Until then the totals are zero, and their memory is not touched.
    fn has_totals(&self) -> bool {
        self.next_term > RUN
    }
}

/// The rows of a block that one query adds, and how many: see `ProductLoops::blend_listed`.
type List<'a> = Option<(&'a [u32], usize)>;

#[derive(Clone, Copy)]
pub(super) struct Adder {
    pub loops: &'static dyn Loops,
}

fn chunks(sums: &mut [f32], stride: usize, row: usize) -> &mut [Chunk] {
    sums[row * stride..][..stride].as_chunks_mut().0
}

impl Adder {
    /// Clears the sums of a row whose first key is `origin`. If it dropped any, it has `kept` of the `keys`.
    pub fn begin(
        self,
        sums: &mut Sums<'_>,
        row: usize,
        origin: usize,
        kept: Option<usize>,
        keys: &[u32],
    ) -> Runs {
        chunks(sums.running, sums.stride, row).fill([0.0; CHUNK]);
        let mut runs = Runs { origin, kept, ..Runs::default() };
        runs.advance(keys);
        runs
    }

    /// Makes the run of `position` the one in hand, and returns its end. Carrying twice changes
    /// nothing, so runs without a key can be passed over.
    #[inline(always)]
    pub fn reach(
        self,
        sums: &mut Sums<'_>,
        row: usize,
        runs: &mut Runs,
        keys: &[u32],
        position: usize,
    ) -> usize {
        if position >= runs.end {
            self.carry(sums, row, runs);
            while position >= runs.end {
                runs.advance(keys);
            }
        }
        runs.end
    }

    /// Adds the run in hand to the totals. What that addition loses starts the next run.
    fn carry(self, sums: &mut Sums<'_>, row: usize, runs: &Runs) {
        let totals = chunks(sums.totals, sums.stride, row);
        let running = chunks(sums.running, sums.stride, row);
        if runs.has_totals() {
            self.loops.carry(totals, running);
        } else {
            // Adding to zero loses nothing.
            totals.iter_mut().zip(running).for_each(|(total, sum)| *total = core::mem::take(sum));
        }
    }

    /// Writes a row's sums times `factor`, and tells whether they are all finite.
    pub fn finish(
        self,
        sums: &mut Sums<'_>,
        row: usize,
        runs: &Runs,
        factor: f32,
        output: &mut [f32],
    ) -> bool {
        if runs.has_totals() {
            self.carry(sums, row, runs);
        }
        let sums =
            chunks(if runs.has_totals() { sums.totals } else { sums.running }, sums.stride, row);
        let (whole, last) = sums.split_at(output.len() / CHUNK);
        let mut finite = self.loops.normalize(output.as_chunks_mut().0, whole, factor);
        if !last.is_empty() {
            let mut chunk = [[0.0; CHUNK]];
            finite &= self.loops.normalize(&mut chunk, last, factor);
            let start = output.len().saturating_sub(CHUNK);
            let end = &mut output[start..];
            end.copy_from_slice(&chunk[0][..end.len()]);
        }
        finite
    }

    /// Adds the rows of `values`, or the listed ones, to the sums of the queries from `row` on.
    #[inline(always)]
    pub fn add(
        self,
        sums: &mut Sums<'_>,
        row: usize,
        values: Block<'_>,
        weights: Table<'_>,
        list: List<'_>,
    ) {
        let (size, start) = (values.head_size, row * sums.stride);
        if values.element == Element::Q8_0 {
            self.add_q8_0(sums, start, values, weights, list);
        } else if size.is_multiple_of(CHUNK) {
            self.blend(values, weights, list, &mut sums.running[start..], sums.stride, sums.stage);
        } else if size < CHUNK {
            self.add_padded(sums, start, values, weights, list);
        } else {
            self.add_overlapping(sums, start, values, weights, list);
        }
    }

    #[inline(always)]
    fn blend(
        self,
        values: Block<'_>,
        weights: Table<'_>,
        list: List<'_>,
        sums: &mut [f32],
        stride: usize,
        stage: &mut [f32],
    ) {
        if let Some((list, count)) = list {
            self.loops.blend_listed(values, list, &weights.cells[..count], sums, stage);
        } else {
            let sums = Table { cells: sums, rows: weights.rows, stride };
            self.loops.blend(values, weights, sums, stage);
        }
    }

    /// A block's scale goes into the weight, so that the quants need only be widened.
    #[inline(never)]
    fn add_q8_0(
        self,
        sums: &mut Sums<'_>,
        start: usize,
        values: Block<'_>,
        mut weights: Table<'_>,
        list: List<'_>,
    ) {
        let total = list.map_or(values.count, |(_, count)| count);
        let mut scales = [0; BLEND_BLOCK];
        for first in (0..total).step_by(BLEND_BLOCK) {
            let count = BLEND_BLOCK.min(total - first);
            let list = list.map(|(list, _)| (&list[first..], count));
            let values = if list.is_some() { values } else { values.rows(first..first + count) };
            for column in (0..values.head_size).step_by(Q8_0_LEN) {
                match list {
                    Some((list, _)) => values.scales(
                        column,
                        list.iter().map(|&key| key as usize),
                        &mut scales[..count],
                    ),
                    None => values.scales(column, 0..count, &mut scales[..count]),
                }
                let mut factors =
                    Table { cells: sums.factors, rows: weights.rows, stride: BLEND_BLOCK };
                let scales = &scales.as_chunks().0[..count.div_ceil(CHUNK)];
                self.loops.scale_weights(weights.from(first), scales, factors.from(0));
                let running = &mut sums.running[start + column..];
                self.blend(values.quants(column), factors, list, running, sums.stride, sums.stage);
            }
        }
    }

    /// Where the size is no whole number of chunks, the last chunk of the sums is that of the last 16
    /// columns, some of which are thus added up twice.
    #[inline(never)]
    fn add_overlapping(
        self,
        sums: &mut Sums<'_>,
        start: usize,
        values: Block<'_>,
        mut weights: Table<'_>,
        list: List<'_>,
    ) {
        let (size, whole) = (values.head_size, values.head_size / CHUNK * CHUNK);
        for (columns, home) in [(0..whole, 0), (size - CHUNK..size, whole)] {
            let running = &mut sums.running[start + home..];
            self.blend(
                values.columns(columns),
                weights.from(0),
                list,
                running,
                sums.stride,
                sums.stage,
            );
        }
    }

    #[inline(never)]
    fn add_padded(
        self,
        sums: &mut Sums<'_>,
        start: usize,
        values: Block<'_>,
        mut weights: Table<'_>,
        list: List<'_>,
    ) {
        let total = list.map_or(values.count, |(_, count)| count);
        for first in (0..total).step_by(Padded::ROWS) {
            let indexes = first..total.min(first + Padded::ROWS);
            let rows = indexes.map(|index| list.map_or(index, |(list, _)| list[index] as usize));
            let (padded, running) = (Padded::new(values, rows), &mut sums.running[start..]);
            self.blend(padded.block(), weights.from(first), None, running, sums.stride, sums.stage);
        }
    }
}
