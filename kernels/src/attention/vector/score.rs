//! Queries times keys, in tiles that stay in registers. Keys are widened as they are loaded.
//!
//! ```text
//! for each four vectors of keys, and each few queries:
//!     for each step of 8 columns:   sums[query][key] += query[step] × key[step]
//!     score = the 8 lanes of its sum, added pairwise in the reference's order
//! ```

use super::{Dot, Key, Tiling, Upcoming};
use crate::attention::cache::Block;
use crate::attention::loops::{AHEAD, Table};
use crate::attention::numerics::DOT_LANES;
use crate::simd::{CHUNK, Vector, prefetch};

/// See [`ProductLoops::score`](crate::attention::loops::ProductLoops::score). The block must hold `E`.
#[inline(always)]
pub(super) fn block<S: Tiling, E: Key>(
    isa: S,
    keys: Block<'_>,
    mut queries: Table<'_>,
    mut scores: Table<'_>,
    stage: &mut [f32],
) {
    let (rows, stride, width) = (scores.rows, scores.stride, 4 * S::Register::KEYS);
    assert!(queries.rows == rows && keys.head_size >= CHUNK);
    let query_stride = queries.stride;
    let queries = queries.start(keys.head_size.next_multiple_of(CHUNK)).cast_const();
    let scores = scores.start(keys.count.next_multiple_of(width));
    let is_staged = S::stages::<E>(rows) && keys.head_size.is_multiple_of(DOT_LANES);
    let stage = is_staged.then(|| stage[..width * keys.head_size].as_mut_ptr());
    for first in (0..keys.count).step_by(width) {
        let mut starts = [[core::ptr::null::<E>(); 4]; 2];
        for (key, start) in starts.as_flattened_mut().iter_mut().enumerate() {
            // The last key stands in for any that the block lacks.
            *start = keys.row((first + key).min(keys.count - 1)).cast();
        }
        let (upcoming, scores) = (keys.row(first + AHEAD).cast(), scores.wrapping_add(first));
        let side_by_side = keys.stride == keys.head_size * size_of::<E>();
        let stream = keys.stream().map(|at| at.cast::<E>().wrapping_add(first * keys.head_size));
        let stream = stream.or(side_by_side.then_some(upcoming));
        let queries = Queries { rows, is_first: true, queries, query_stride, scores, stride };
        let tile = Score { isa, keys, starts, upcoming, stream, left: queries };
        // SAFETY: the keys lie in the block, the stage has room for them, and each query has a row of
        // scores.
        unsafe {
            match stage {
                Some(stage) => {
                    let (bytes, tiles) =
                        (keys.head_size * size_of::<E>(), rows.div_ceil(S::SCORE_ROWS));
                    let (next, stride) =
                        stream.map_or((upcoming, keys.stride), |next| (next, bytes));
                    tile.widened(stage).finish(Upcoming::new(
                        next.cast(),
                        stride,
                        bytes,
                        width,
                        tiles,
                    ));
                }
                None => tile.finish(Upcoming::NONE),
            }
        }
    }
}

/// One tile's work: four vectors of keys.
pub(super) struct Score<'a, S, E> {
    /// Proves the CPU.
    isa: S,
    pub keys: Block<'a>,
    /// The first key of each vector, and the second on tiers that have one.
    pub starts: [[*const E; 4]; 2],
    /// The first of the rows to prefetch.
    pub upcoming: *const E,
    /// This tile's part of [`Block::stream`], or of rows with no gaps, which takes the place of `upcoming`.
    stream: Option<*const E>,
    pub left: Queries,
}

/// The queries that have yet to meet a tile's keys, and their rows of scores.
#[derive(Clone, Copy)]
pub(super) struct Queries {
    rows: usize,
    /// Whether no queries have met these keys yet.
    pub is_first: bool,
    pub queries: *const f32,
    pub query_stride: usize,
    pub scores: *mut f32,
    pub stride: usize,
}

impl<'a, S: Tiling, E: Key> Score<'a, S, E> {
    /// Scores all the queries. The contract is that of [`Score::run`].
    #[inline(always)]
    unsafe fn finish(mut self, mut upcoming: Upcoming) {
        // SAFETY: passed on from the caller, and no arm takes more queries than are left.
        unsafe {
            loop {
                upcoming.fetch_some();
                match self.left.rows {
                    4.. if const { S::SCORE_ROWS >= 4 } => self.advance::<4>(),
                    3.. if const { S::SCORE_ROWS >= 3 } => self.advance::<3>(),
                    2.. => self.advance::<2>(),
                    1 => self.advance::<1>(),
                    0 => break,
                }
            }
        }
    }

    /// Widens the keys into the stage, and returns the same work on those copies.
    ///
    /// # Safety
    ///
    /// As for [`Score::run`]. The keys must be whole steps, and `stage` must have room for them.
    #[inline(always)]
    unsafe fn widened(self, stage: *mut f32) -> Score<'a, S, E::Staged> {
        let Self { isa, keys, left, .. } = self;
        let copies =
            [0, 1, 2, 3].map(|key| stage.wrapping_add(key * S::Register::KEYS * keys.head_size));
        for step in 0..keys.head_size / DOT_LANES {
            for sweep in 0..DOT_LANES.div_ceil(S::Register::LANES) {
                let column = step * DOT_LANES + sweep * S::Register::LANES;
                for (key, copy) in copies.iter().enumerate() {
                    // SAFETY: the caller vouches for the keys and for the stage.
                    unsafe {
                        let starts =
                            [self.starts[0][key].add(column), self.starts[1][key].add(column)];
                        E::load_keys::<S::Register>(starts)
                            .store(copy.add(column * S::Register::KEYS));
                    }
                }
            }
        }
        let starts = [copies.map(|copy| copy.cast_const().cast()); 2];
        Score { isa, keys, starts, upcoming: core::ptr::null(), stream: None, left }
    }

    /// Scores `ROWS` queries and moves past them. The contract is that of [`Score::run`].
    #[inline(always)]
    unsafe fn advance<const ROWS: usize>(&mut self) {
        // SAFETY: passed on from the caller.
        unsafe { S::score_tile::<E, ROWS>(self) };
        let left = &mut self.left;
        (left.rows, left.is_first) = (left.rows - ROWS, false);
        left.queries = left.queries.wrapping_add(ROWS * left.query_stride);
        left.scores = left.scores.wrapping_add(ROWS * left.stride);
    }

    /// Scores the first `ROWS` queries. A step is 4 conversions and `ROWS` loads for 4 `ROWS`
    /// multiply-adds.
    ///
    /// # Safety
    ///
    /// Each key must be a row of the block, which must hold `E`. There must be `ROWS` queries, and as
    /// many rows of scores with room for all the keys.
    #[inline(always)]
    pub unsafe fn run<const ROWS: usize>(&self) {
        // SAFETY: `isa` proves the CPU, and every offset stays within what the caller vouches for.
        unsafe {
            let zero = S::Register::splat(0.0);
            let mut folded = [zero; ROWS];
            for sweep in 0..DOT_LANES.div_ceil(S::Register::LANES) {
                let mut sums = [[zero; 4]; ROWS];
                // A loop for each way to prefetch keeps that choice out of the steps.
                match self.stream {
                    Some(stream) => self.sweep(&mut sums, sweep * S::Register::LANES, Some(stream)),
                    None => self.sweep(&mut sums, sweep * S::Register::LANES, None),
                }
                if sweep == 0 && !E::STAGED && !self.keys.head_size.is_multiple_of(DOT_LANES) {
                    self.half_step(&mut sums);
                }
                for (folded, &sums) in folded.iter_mut().zip(&sums) {
                    *folded =
                        if sweep == 0 { Dot::fold(sums) } else { folded.add(Dot::fold(sums)) };
                }
            }
            for (row, folded) in folded.iter().enumerate() {
                folded.store_scores(self.left.scores.add(row * self.left.stride));
            }
        }
    }

    /// Runs every whole step of 8 columns, for the register's lanes from `lane` on.
    #[inline(always)]
    unsafe fn sweep<const ROWS: usize>(
        &self,
        sums: &mut [[S::Register; 4]; ROWS],
        lane: usize,
        stream: Option<*const E>,
    ) {
        for step in 0..self.keys.head_size / DOT_LANES {
            self.prefetch(stream, step);
            let column = step * DOT_LANES + lane;
            let offset = if E::STAGED { column * S::Register::KEYS } else { column };
            // SAFETY: the caller vouches for the keys and the queries.
            unsafe { self.step(sums, column, &self.starts, offset) };
        }
    }

    /// Multiplies the queries from `column` on by the keys from `offset` on.
    #[inline(always)]
    unsafe fn step<const ROWS: usize>(
        &self,
        sums: &mut [[S::Register; 4]; ROWS],
        column: usize,
        [firsts, seconds]: &[[*const E; 4]; 2],
        offset: usize,
    ) {
        // SAFETY: the caller vouches for a step of each query and of each key.
        unsafe {
            let mut factors = [sums[0][0]; ROWS];
            for (row, factor) in factors.iter_mut().enumerate() {
                *factor = Dot::load_keys(
                    [self.left.queries.add(row * self.left.query_stride + column); 2],
                );
            }
            for key in 0..4 {
                let loaded = E::load_keys([firsts[key].add(offset), seconds[key].add(offset)]);
                for (sums, &factor) in sums.iter_mut().zip(&factors) {
                    sums[key] = E::accumulate(sums[key], loaded, factor);
                }
            }
        }
    }

    /// Takes the last four columns, from copies that are padded as the queries are.
    #[inline(always)]
    unsafe fn half_step<const ROWS: usize>(&self, sums: &mut [[S::Register; 4]; ROWS]) {
        let column = self.keys.head_size - DOT_LANES / 2;
        let (mut copies, mut starts) = ([[[E::default(); DOT_LANES / 2]; 2]; 8], self.starts);
        // SAFETY: the caller vouches for the keys and the queries, and a copy is a whole step.
        unsafe {
            for (copy, start) in copies.iter_mut().zip(starts.as_flattened_mut()) {
                copy[0] = start.add(column).cast::<[E; DOT_LANES / 2]>().read_unaligned();
                *start = copy.as_ptr().cast();
            }
            self.step(sums, column, &starts, 0);
        }
    }

    /// Prefetches for one of the four keys. Four steps of f16 make a cache line, so the keys take turns,
    /// where a burst would stall the loads.
    #[inline(always)]
    fn prefetch(&self, stream: Option<*const E>, step: usize) {
        if E::STAGED {
            return;
        }
        if let Some(stream) = stream {
            let len = 4 * S::Register::KEYS * DOT_LANES;
            return prefetch(stream.wrapping_add(step * len).cast(), len * size_of::<E>());
        }
        for four in 0..S::Register::KEYS {
            let row =
                self.upcoming.wrapping_byte_add(self.keys.stride.wrapping_mul(4 * four + step % 4));
            prefetch(row.wrapping_add(step * DOT_LANES).cast(), 1);
        }
    }
}
