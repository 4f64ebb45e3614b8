//! The inner loops that each tier supplies. Everything around them is shared.

use super::Attention;
use super::cache::Block;
use crate::simd::{CHUNK, Chunk};

/// A prepared query. The fixed size lets a tile reach many from one pointer, and the spare chunk keeps
/// them from sharing cache sets.
pub(super) type Query = [f32; Attention::MAX_HEAD_SIZE + CHUNK];

/// How many rows ahead of their use a tier prefetches. Hardware loses rows that lie kilobytes apart.
pub(super) const AHEAD: usize = 16;
/// The cache rows that a tier may widen into [`ProductLoops`]' `stage`.
pub(super) const STAGE_ROWS: usize = 16;

/// Loops over one row of scores. A gap is a score minus `best`, and sums are ordered as the
/// reference's. Where there are two slices, they have one length.
pub(super) trait RowLoops {
    /// Scales, floors and shortens query values; see `numerics::spare_bits`.
    fn prepare(&self, prepared: &mut [Chunk], query: &[Chunk], scale: f32, spare_bits: u32);
    /// Applies a soft cap.
    fn cap(&self, scores: &mut [Chunk], cap: f32);
    /// Adds a mask, and counts the keys that it hides.
    fn mask(&self, scores: &mut [Chunk], biases: &[Chunk]) -> usize;
    /// The highest score, or NaN or +∞ if any score is one of those.
    fn best(&self, scores: &[Chunk]) -> f32;
    /// Writes the estimates of the keys whose gap is below `limit`, zero for the rest, and sums them.
    fn estimate(&self, scores: &[Chunk], best: f32, limit: f32, estimates: &mut [Chunk]) -> f32;
    /// The sum of the values below `limit`.
    fn sum_below(&self, values: &[Chunk], limit: f32) -> f32;
    /// Sets a bit for each value that is at least `least` once `offset` is subtracted.
    fn pick(&self, values: &[Chunk], offset: f32, least: f32, bits: &mut [u16]);
    /// Moves the picked values to the front, in order, lists where they stood, and counts them. Both
    /// slices have a chunk for each element of `bits`, and past the count may be overwritten.
    fn gather(&self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize;
    /// Turns scores into weights, and sums them.
    fn weigh(&self, scores: &mut [Chunk], best: f32, spare_bits: u32) -> f32;
    /// Multiplies by `factor`, and tells whether every result is finite.
    fn normalize(&self, output: &mut [Chunk], sums: &[Chunk], factor: f32) -> bool;
}

/// The two matrix products. Rows of scores or weights are `stride` apart, and start at the block's
/// first position. `stage` has room for [`STAGE_ROWS`] rows of f32.
pub(super) trait ProductLoops {
    /// Scores `rows` queries against a block of keys. Up to 7 scores after the block's are overwritten.
    fn score(&self, keys: Block<'_>, queries: &[Query], scores: Table<'_>, stage: &mut [f32]);
    /// Adds each row of `values`, times a query's weight for it, to that query's row of `sums`.
    fn blend(&self, values: Block<'_>, weights: Table<'_>, sums: &mut [f32], stage: &mut [f32]);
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

/// A number for each of some queries and each position of a block.
pub(super) struct Table<'a> {
    pub cells: &'a mut [f32],
    pub rows: usize,
    pub stride: usize,
}

impl Table<'_> {
    /// The first cell, after making sure that each row has `columns` of them.
    #[inline(always)]
    pub fn start(&mut self, columns: usize) -> *mut f32 {
        self.cells[..(self.rows - 1) * self.stride + columns].as_mut_ptr()
    }
}
