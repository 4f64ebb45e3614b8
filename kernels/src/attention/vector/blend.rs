//! Weights times values, in tiles that stay in registers. V rows are widened as they are loaded.
//!
//! ```text
//! for each few queries, and each few chunks of columns:
//!     for each position:   sums[query][chunk] += weight[query][position] × V[position][chunk]
//! ```

use super::{Stored, Tiling, Upcoming};
use crate::attention::cache::Block;
use crate::attention::loops::{AHEAD, Table};
use crate::simd::{CHUNK, Vector, enter, prefetch};

/// See [`ProductLoops::blend`](crate::attention::loops::ProductLoops::blend). The block must hold `E`.
#[inline(always)]
pub(super) fn any<S: Tiling, E: Stored>(
    isa: S,
    values: Block<'_>,
    weights: Table<'_>,
    sums: Table<'_>,
    stage: &mut [f32],
) {
    match S::stages::<E>(weights.rows) {
        true => widened::<S, E>(isa, values, weights, sums, stage),
        false => block::<S, E>(isa, values, weights, sums, Upcoming::NONE),
    }
}

/// [`any`] on the rows where they lie.
#[inline(always)]
fn block<S: Tiling, E: Stored>(
    isa: S,
    values: Block<'_>,
    mut weights: Table<'_>,
    mut sums: Table<'_>,
    mut upcoming: Upcoming,
) {
    let (rows, stride, count) = (weights.rows, weights.stride, values.count);
    assert!(sums.rows == rows && values.head_size.is_multiple_of(CHUNK));
    let (weights, sums_stride, sums) =
        (weights.start(count), sums.stride, sums.start(values.head_size));
    let mut row = 0;
    while row < rows {
        upcoming.fetch_some();
        // SAFETY: the weights and the sums were just sliced, and no arm takes more rows than are left.
        row += unsafe {
            let (weights, sums) = (weights.add(row * stride), sums.add(row * sums_stride));
            let tile = Blend { isa, values, list: None, count, weights, stride, sums, sums_stride };
            match rows - row {
                6.. if const { S::BLEND_ROWS >= 6 } => tile.rows::<E, 6>(),
                4.. if const { S::BLEND_ROWS >= 4 } => tile.rows::<E, 4>(),
                3.. if const { S::BLEND_ROWS >= 3 } => tile.rows::<E, 3>(),
                2.. => tile.rows::<E, 2>(),
                _ => tile.rows::<E, 1>(),
            }
        };
    }
}

/// [`block`] by way of the stage, one panel of columns at a time.
#[inline(always)]
fn widened<S: Tiling, E: Stored>(
    isa: S,
    values: Block<'_>,
    mut weights: Table<'_>,
    mut sums: Table<'_>,
    stage: &mut [f32],
) {
    // A cache line of f16, or the width of a tile.
    let most = CHUNK * (S::BLEND_CHUNKS / S::BLEND_ROWS).max(2);
    let depth = stage.len() / most.min(values.head_size);
    for first in (0..values.count).step_by(depth) {
        let count = depth.min(values.count - first);
        for column in (0..values.head_size).step_by(most) {
            let width = most.min(values.head_size - column);
            let rows = stage[..count * width].as_chunks_mut().0.chunks_exact_mut(width / CHUNK);
            for (index, chunks) in (first..).zip(rows) {
                let start = values.row(index).cast::<E>().wrapping_add(column);
                for (chunk, floats) in chunks.iter_mut().enumerate() {
                    // SAFETY: the row lies in the block, and has this chunk.
                    *floats = isa.floats(unsafe { E::load(isa, start.add(chunk * CHUNK)) });
                }
            }
            let (panel, weights, sums) =
                (Block::of_floats(stage, count, width), weights.from(first), sums.from(column));
            let next = values.row(first + values.count).wrapping_add(column * size_of::<E>());
            let tiles = weights.rows.div_ceil(S::BLEND_ROWS);
            let upcoming = Upcoming::new(next, values.stride, width * size_of::<E>(), count, tiles);
            staged::<S, E::Staged>(isa, panel, weights, sums, upcoming);
        }
    }
}

/// [`block`] on widened rows, compiled once for all the types that widen to `E`.
fn staged<S: Tiling, E: Stored>(
    isa: S,
    panel: Block<'_>,
    weights: Table<'_>,
    sums: Table<'_>,
    upcoming: Upcoming,
) {
    enter!(isa, block::<S, E>(isa, panel, weights, sums, upcoming));
}

/// See [`ProductLoops::blend_listed`](crate::attention::loops::ProductLoops::blend_listed). The block must hold `E`.
#[inline(always)]
pub(super) fn listed<S: Tiling, E: Stored>(
    isa: S,
    values: Block<'_>,
    positions: &[u32],
    weights: &[f32],
    sums: &mut [f32],
) {
    let (count, sums) = (weights.len(), sums[..values.head_size].as_mut_ptr());
    let last = positions[..count].iter().fold(0, |last, &position| position.max(last));
    assert!(count > 0 && (last as usize) < values.count && values.head_size.is_multiple_of(CHUNK));
    let list = Some(positions[..count + AHEAD].as_ptr());
    let weights = weights.as_ptr();
    let tile = Blend { isa, values, list, count, weights, stride: 0, sums, sums_stride: 0 };
    // SAFETY: the list was just checked, and there is one row of weights and of sums.
    unsafe { tile.rows::<E, 1>() };
}

/// Some rows of V, and the queries that add them up.
pub(super) struct Blend<'a, S> {
    isa: S,
    pub values: Block<'a>,
    /// `count` positions and `AHEAD` more to prefetch. Without a list, they count up from zero.
    pub list: Option<*const u32>,
    pub count: usize,
    /// A row of `count` for each query.
    pub weights: *const f32,
    pub stride: usize,
    pub sums: *mut f32,
    pub sums_stride: usize,
}

/// Whether the registers hold a tile's sums. A tile can always be one chunk wide.
const fn fits<S: Tiling>(rows: usize, chunks: usize) -> bool {
    rows * chunks <= S::BLEND_CHUNKS
}

impl<S: Tiling> Blend<'_, S> {
    /// Blends for `ROWS` queries in the widest tiles that fit, and returns `ROWS`.
    ///
    /// # Safety
    ///
    /// The `count` positions, at least one, must lie in the block, which must hold `E`. There must be
    /// `ROWS` rows of weights and of sums.
    #[inline(always)]
    unsafe fn rows<E: Stored, const ROWS: usize>(&self) -> usize {
        let mut column = 0;
        while column < self.values.head_size {
            // SAFETY: passed on from the caller, and no arm takes more chunks than are left.
            unsafe {
                match (self.values.head_size - column) / CHUNK {
                    8.. if const { fits::<S>(ROWS, 8) } => self.advance::<E, ROWS, 8>(&mut column),
                    4.. if const { fits::<S>(ROWS, 4) } => self.advance::<E, ROWS, 4>(&mut column),
                    2.. if const { fits::<S>(ROWS, 2) } => self.advance::<E, ROWS, 2>(&mut column),
                    _ => self.advance::<E, ROWS, 1>(&mut column),
                }
            }
        }
        ROWS
    }

    /// Blends `CHUNKS` chunks and moves past them. The contract is that of [`Blend::run`].
    #[inline(always)]
    unsafe fn advance<E: Stored, const ROWS: usize, const CHUNKS: usize>(&self, at: &mut usize) {
        // SAFETY: passed on from the caller.
        unsafe { S::blend_tile::<E, ROWS, CHUNKS>(self, *at) };
        *at += CHUNKS * CHUNK;
    }

    /// Blends from `column` on. A position is `CHUNKS` conversions and `ROWS` broadcasts for
    /// `CHUNKS × ROWS` multiply-adds.
    ///
    /// # Safety
    ///
    /// As for [`Blend::rows`], and the chunks must lie within the head size.
    #[inline(always)]
    pub unsafe fn run<E: Stored, const ROWS: usize, const CHUNKS: usize>(&self, column: usize) {
        // SAFETY: `isa` proves the CPU, and every offset stays within what the caller vouches for.
        unsafe {
            let start = |index| {
                let position = self.list.map_or(index, |list| *list.add(index) as usize);
                self.values.row(position).cast::<E>().wrapping_add(column)
            };
            let home = self.sums.add(column);
            let mut sums = [[self.isa.splat(0.0); CHUNKS]; ROWS];
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = Vector::load(home.add(row * self.sums_stride));
            }
            let (first, bytes) = (size_of::<E>() * column, size_of::<[[E; CHUNK]; CHUNKS]>());
            let (ahead, pace) = match self.values.stream() {
                Some(stream) => (stream.wrapping_add(first * self.count), bytes),
                None => (self.values.row(AHEAD).wrapping_add(first), self.values.stride),
            };
            for index in 0..self.count {
                let upcoming = match self.list {
                    Some(_) => start(index + AHEAD).cast(),
                    None => ahead.wrapping_add(index.wrapping_mul(pace)),
                };
                if !E::STAGED {
                    prefetch(upcoming, bytes);
                }
                let mut loaded = [self.isa.splat(0.0); CHUNKS];
                for (chunk, loaded) in loaded.iter_mut().enumerate() {
                    *loaded = E::load(self.isa, start(index).add(chunk * CHUNK));
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let weight = *self.weights.add(row * self.stride + index);
                    *sums = E::accumulate(*sums, loaded, loaded.all(weight));
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                sums.store(home.add(row * self.sums_stride));
            }
        }
    }
}
