//! The inner loops that each tier supplies. Everything around them is shared.
//!
//! To *score* is to multiply queries by K rows, and to *blend* is to add up V rows times their weights. A
//! *chunk* is 16 floats. The *stage* is a small buffer, in L1, for cache rows that have been widened to f32.

use core::ops::Range;

use super::cache::Block;
use crate::simd::{CHUNK, Chunk};

/// How many rows ahead of their use a tier prefetches. Hardware loses rows that lie kilobytes apart.
pub(super) const AHEAD: usize = 16;
/// The K rows and the V rows that a tier may widen into the `stage` of [`ProductLoops`].
pub(super) const STAGE_KEYS: usize = 8;
pub(super) const STAGE_ROWS: usize = 16;
/// The positions whose V rows stay in L1 while every tile of a strip reads them.
pub(super) const BLEND_BLOCK: usize = 64;

/// Loops over one row of scores. A gap is a score minus `best`, and sums are ordered as the
/// reference's. Where there are two slices, they have one length.
pub(super) trait RowLoops {
    /// Multiplies query values by the scale, zeroes those that are tiny, and rounds off their
    /// `numerics::spare_bits`.
    fn prepare(&self, prepared: &mut [Chunk], query: &[Chunk], scale: f32, spare_bits: u32);
    /// Applies a soft cap.
    fn cap(&self, scores: &mut [Chunk], cap: f32);
    /// Converts f16 values.
    fn widen(&self, floats: &mut [Chunk], halves: &[[u16; CHUNK]]);
    /// Adds a mask, and counts the keys that it hides.
    fn mask(&self, scores: &mut [Chunk], biases: &[Chunk]) -> usize;
    /// The highest score, or NaN or +∞ if any score is one of those.
    fn best(&self, scores: &[Chunk]) -> f32;
    /// Writes a quick estimate of `exp(gap)` for each key, and returns their sum.
    fn estimate(&self, scores: &[Chunk], best: f32, estimates: &mut [Chunk]) -> f32;
    /// Sets a bit for each key whose gap is at least `least`, and returns the sum of the others' estimates.
    /// `room` may be overwritten.
    fn pick_by_gap(
        &self,
        scores: &[Chunk],
        best: f32,
        least: f32,
        bits: &mut [u16],
        room: &mut [Chunk],
    ) -> f32;
    /// The sum of the values below `limit`.
    fn sum_below(&self, values: &[Chunk], limit: f32) -> f32;
    /// Sets a bit for each value that is at least `least`.
    fn pick(&self, values: &[Chunk], least: f32, bits: &mut [u16]);
    /// Moves the picked values to the front, in order, lists where they stood, and counts them. Both
    /// slices have a chunk for each element of `bits`, and past the count may be overwritten.
    fn gather(&self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize;
    /// Turns scores into weights, and adds each chunk of them to `sums`.
    fn weigh(&self, scores: &mut [Chunk], best: f32, spare_bits: u32, sums: &mut Chunk);
    /// Multiplies each row of weights by f16 scales; see `numerics::FACTOR_SPARE_BITS`.
    fn scale_weights(&self, weights: Table<'_>, scales: &[[u16; CHUNK]], factors: Table<'_>);
    /// Adds `sums` to `totals`, and leaves in `sums` exactly what that lost, or zero if it is not finite.
    fn carry(&self, totals: &mut [Chunk], sums: &mut [Chunk]);
    /// Multiplies by `factor`, and tells whether every result is finite.
    fn normalize(&self, output: &mut [Chunk], sums: &[Chunk], factor: f32) -> bool;
}

/// The two matrix products. Rows of scores or weights are `stride` apart, and start at the block's
/// first position.
pub(super) trait ProductLoops {
    /// Whether [`ProductLoops::blend`] is faster than [`ProductLoops::blend_listed`] for queries that each see
    /// `keys` keys, and have kept `kept` among them all. It reads every V row, but only once for all of them.
    fn blends_together(&self, queries: usize, keys: usize, kept: usize) -> bool;
    /// Scores queries, padded with zeros to whole chunks, against f16 or f32 keys of at least a chunk.
    /// Up to 15 scores after the block's may be overwritten.
    fn score(&self, keys: Block<'_>, queries: Table<'_>, scores: Table<'_>, stage: &mut [f32]);
    /// Adds each row of `values`, times a query's weight for it, to that query's row of `sums`. The
    /// rows are whole chunks, and those of Q8_0 are [`Block::quants`].
    fn blend(&self, values: Block<'_>, weights: Table<'_>, sums: Table<'_>, stage: &mut [f32]);
    /// The same for one query and only the listed rows. `positions` goes on past `weights` for
    /// [`AHEAD`] more, which are only prefetched.
    fn blend_listed(
        &self,
        values: Block<'_>,
        positions: &[u32],
        weights: &[f32],
        sums: &mut [f32],
        stage: &mut [f32],
    );
}

pub(super) trait Loops: RowLoops + ProductLoops {}
impl<T: RowLoops + ProductLoops> Loops for T {}

/// A row of numbers for each of some queries.
pub(super) struct Table<'a> {
    pub cells: &'a mut [f32],
    pub rows: usize,
    pub stride: usize,
}

impl<'a> Table<'a> {
    /// Some rows of `cells`, from a column on.
    #[inline(always)]
    pub fn of(cells: &'a mut [f32], stride: usize, rows: &Range<usize>, column: usize) -> Self {
        Self { cells: &mut cells[rows.start * stride + column..], rows: rows.len(), stride }
    }

    /// The same rows from a column on.
    #[inline(always)]
    pub fn from(&mut self, column: usize) -> Table<'_> {
        Table { cells: &mut self.cells[column..], rows: self.rows, stride: self.stride }
    }

    /// The first cell, after making sure that each row has `columns` of them.
    #[inline(always)]
    pub fn start(&mut self, columns: usize) -> *mut f32 {
        self.cells[..(self.rows - 1) * self.stride + columns].as_mut_ptr()
    }
}
