//! Queries times keys, in tiles that stay in registers. Keys are widened as they are loaded.

use super::{Dot, Stored, Tiling};
use crate::attention::cache::Block;
use crate::attention::loops::{AHEAD, Query, Table};
use crate::attention::numerics::DOT_LANES;
use crate::simd::{Vector, prefetch};

/// See [`ProductLoops::score`](crate::attention::loops::ProductLoops::score). The block must hold `E`.
#[inline(always)]
pub(super) fn block<S: Tiling, E: Stored>(
    simd: S,
    keys: Block<'_>,
    queries: &[Query],
    mut scores: Table<'_>,
) {
    let (queries, stride, width) = (&queries[..scores.rows], scores.stride, 4 * S::Dot::KEYS);
    let scores = scores.start(keys.count.next_multiple_of(width));
    for first in (0..keys.count).step_by(width) {
        let mut starts = [[core::ptr::null::<E>(); 4]; 2];
        for (key, start) in starts.as_flattened_mut().iter_mut().enumerate() {
            // The last key stands in for any that the block lacks.
            *start = keys.row((first + key).min(keys.count - 1)).cast();
        }
        let (upcoming, scores) = (keys.row(first + AHEAD).cast(), scores.wrapping_add(first));
        let stream = keys.stream().map(|at| at.cast::<E>().wrapping_add(first * keys.head_size));
        let mut tile = Score { simd, keys, starts, upcoming, stream, queries, scores, stride };
        // SAFETY: the keys lie in the block, each query has a row of scores, and no arm takes more
        // queries than are left.
        unsafe {
            loop {
                match tile.queries.len() {
                    4.. if const { S::SCORE_ROWS >= 4 } => tile.advance::<4>(),
                    3.. if const { S::SCORE_ROWS >= 3 } => tile.advance::<3>(),
                    2.. => tile.advance::<2>(),
                    1 => tile.advance::<1>(),
                    0 => break,
                }
            }
        }
    }
}

/// Four vectors of keys, and the queries that have yet to meet them.
pub(super) struct Score<'a, S, E> {
    /// Proves the CPU.
    #[expect(dead_code)]
    simd: S,
    pub keys: Block<'a>,
    /// The first key of each vector, and the second on tiers that have one.
    pub starts: [[*const E; 4]; 2],
    /// The first of the rows to prefetch.
    pub upcoming: *const E,
    /// This tile's part of [`Block::stream`], which takes the place of `upcoming`.
    stream: Option<*const E>,
    pub queries: &'a [Query],
    pub scores: *mut f32,
    pub stride: usize,
}

impl<S: Tiling, E: Stored> Score<'_, S, E> {
    /// Scores `ROWS` queries and moves past them. The contract is that of [`Score::run`].
    #[inline(always)]
    unsafe fn advance<const ROWS: usize>(&mut self) {
        // SAFETY: passed on from the caller.
        unsafe { S::score_tile::<E, ROWS>(self) };
        self.queries = &self.queries[ROWS..];
        self.scores = self.scores.wrapping_add(ROWS * self.stride);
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
        let queries = &self.queries[..ROWS];
        // SAFETY: `simd` proves the CPU, and every offset stays within what the caller vouches for.
        unsafe {
            let zero = S::Dot::splat(0.0);
            let mut folded = [zero; ROWS];
            for sweep in 0..DOT_LANES.div_ceil(S::Dot::LANES) {
                let mut sums = [[zero; 4]; ROWS];
                for step in 0..self.keys.head_size / DOT_LANES {
                    self.prefetch(step);
                    let column = step * DOT_LANES + sweep * S::Dot::LANES;
                    let mut factors = [zero; ROWS];
                    for (factor, query) in factors.iter_mut().zip(queries) {
                        *factor = Dot::load_keys([query.as_ptr().add(column); 2]);
                    }
                    for key in 0..4 {
                        let [first, second] = [self.starts[0][key], self.starts[1][key]];
                        let loaded = E::load_keys([first.add(column), second.add(column)]);
                        for (sums, &factor) in sums.iter_mut().zip(&factors) {
                            sums[key] = E::accumulate(sums[key], loaded, factor);
                        }
                    }
                }
                for (folded, &sums) in folded.iter_mut().zip(&sums) {
                    *folded =
                        if sweep == 0 { Dot::fold(sums) } else { folded.add(Dot::fold(sums)) };
                }
            }
            for (row, folded) in folded.iter().enumerate() {
                folded.store_scores(self.scores.add(row * self.stride));
            }
        }
    }

    /// Four steps make a cache line of f16, so the keys take turns. A burst would stall the loads.
    #[inline(always)]
    fn prefetch(&self, step: usize) {
        if let Some(stream) = self.stream {
            let len = 4 * S::Dot::KEYS * DOT_LANES;
            return prefetch(stream.wrapping_add(step * len).cast(), len * size_of::<E>());
        }
        for four in 0..S::Dot::KEYS {
            let row =
                self.upcoming.wrapping_byte_add(self.keys.stride.wrapping_mul(4 * four + step % 4));
            prefetch(row.wrapping_add(step * DOT_LANES).cast(), 1);
        }
    }
}
