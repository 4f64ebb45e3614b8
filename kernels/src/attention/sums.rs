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
use crate::ops::Q8_0_LEN;
use crate::simd::{CHUNK, Chunk};

/// How far a row's sum of V rows has got. The current run of [`RUN`] terms is in `Sums::running`, and the
/// earlier ones are in `Sums::totals`.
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

fn chunks(sums: &mut [f32], stride: usize, row: usize) -> &mut [Chunk] {
    sums[row * stride..][..stride].as_chunks_mut().0
}

/// The sums of V rows of a whole set, in the caller's scratch.
pub(super) struct Sums<'a> {
    pub loops: &'static dyn Loops,
    /// For each row, the weighted sum of the V rows of its current run.
    pub running: &'a mut [f32],
    /// The same for its earlier runs. It is empty if the call has too few positions for more than one.
    pub totals: &'a mut [f32],
    /// The distance between the rows of both.
    pub stride: usize,
    /// For each row, a block of weights times the scales of a Q8_0 cache.
    pub factors: &'a mut [f32],
    pub stage: &'a mut [f32],
}

impl Sums<'_> {
    /// Clears the sums of a row whose first key is `origin`. If it dropped any, it has `kept` of the `keys`.
    pub fn begin(&mut self, row: usize, origin: usize, kept: Option<usize>, keys: &[u32]) -> Runs {
        chunks(self.running, self.stride, row).fill([0.0; CHUNK]);
        let mut runs = Runs { origin, kept, ..Runs::default() };
        runs.advance(keys);
        runs
    }

    /// Moves a row on to the run that holds `position`, and returns that run's end. Carrying twice changes
    /// nothing, so runs without a key can be passed over.
    #[inline(always)]
    pub fn reach(&mut self, row: usize, runs: &mut Runs, keys: &[u32], position: usize) -> usize {
        if position >= runs.end {
            self.carry(row, runs);
            while position >= runs.end {
                runs.advance(keys);
            }
        }
        runs.end
    }

    /// Adds the current run to the totals. What that addition loses starts the next run.
    fn carry(&mut self, row: usize, runs: &Runs) {
        let totals = chunks(self.totals, self.stride, row);
        let running = chunks(self.running, self.stride, row);
        if runs.has_totals() {
            self.loops.carry(totals, running);
        } else {
            // Adding to zero loses nothing.
            totals.iter_mut().zip(running).for_each(|(total, sum)| *total = core::mem::take(sum));
        }
    }

    /// Writes a row's sums times `factor`, and tells whether they are all finite.
    pub fn finish(&mut self, row: usize, runs: &Runs, factor: f32, output: &mut [f32]) -> bool {
        if runs.has_totals() {
            self.carry(row, runs);
        }
        let sums = if runs.has_totals() { &mut *self.totals } else { &mut *self.running };
        let (whole, last) = chunks(sums, self.stride, row).split_at(output.len() / CHUNK);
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
    pub fn add(&mut self, row: usize, values: Block<'_>, weights: Table<'_>, list: List<'_>) {
        let start = row * self.stride;
        match values.head_size {
            _ if values.element == Element::Q8_0 => self.add_q8_0(start, values, weights, list),
            size if size.is_multiple_of(CHUNK) => self.blend(start, values, weights, list),
            ..CHUNK => self.add_padded(start, values, weights, list),
            _ => self.add_overlapping(start, values, weights, list),
        }
    }

    /// [`Sums::add`] for rows of whole chunks, to the running sums from index `start` on.
    #[inline(always)]
    fn blend(&mut self, start: usize, values: Block<'_>, weights: Table<'_>, list: List<'_>) {
        let sums = &mut self.running[start..];
        if let Some((list, count)) = list {
            self.loops.blend_listed(values, list, &weights.cells[..count], sums, self.stage);
        } else {
            let sums = Table { cells: sums, rows: weights.rows, stride: self.stride };
            self.loops.blend(values, weights, sums, self.stage);
        }
    }

    /// A Q8_0 block's scale goes into the weight, so that the quants need only be widened.
    #[inline(never)]
    fn add_q8_0(&mut self, start: usize, values: Block, mut weights: Table, list: List) {
        let total = list.map_or(values.count, |(_, count)| count);
        let (mut scales, cells) = ([0; BLEND_BLOCK], core::mem::take(&mut self.factors));
        let mut factors = Table { cells, rows: weights.rows, stride: BLEND_BLOCK };
        for first in (0..total).step_by(BLEND_BLOCK) {
            let count = BLEND_BLOCK.min(total - first);
            let list = list.map(|(list, _)| (&list[first..], count));
            let values = if list.is_some() { values } else { values.rows(first..first + count) };
            for column in (0..values.head_size).step_by(Q8_0_LEN) {
                values.scales(column, list.map(|(list, _)| list), &mut scales[..count]);
                let scales = &scales.as_chunks().0[..count.div_ceil(CHUNK)];
                self.loops.scale_weights(weights.from(first), scales, factors.from(0));
                self.blend(start + column, values.quants(column), factors.from(0), list);
            }
        }
        self.factors = factors.cells;
    }

    /// For rows that end within a chunk. The last chunk of the sums takes the row's last 16 columns, so
    /// some columns are added up in two places. [`Sums::finish`] writes both over each other.
    #[inline(never)]
    fn add_overlapping(&mut self, start: usize, values: Block, mut weights: Table, list: List) {
        let (size, whole) = (values.head_size, values.head_size / CHUNK * CHUNK);
        for (columns, home) in [(0..whole, 0), (size - CHUNK..size, whole)] {
            self.blend(start + home, values.columns(columns), weights.from(0), list);
        }
    }

    /// For rows that are shorter than a chunk, by way of copies that are filled up with zeros.
    #[inline(never)]
    fn add_padded(&mut self, start: usize, values: Block, mut weights: Table, list: List) {
        let total = list.map_or(values.count, |(_, count)| count);
        for first in (0..total).step_by(Padded::ROWS) {
            let indexes = first..total.min(first + Padded::ROWS);
            let rows = indexes.map(|index| list.map_or(index, |(list, _)| list[index] as usize));
            self.blend(start, Padded::new(values, rows).block(), weights.from(first), None);
        }
    }
}
