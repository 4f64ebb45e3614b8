//! What a loop over raw rows prefetches.

use crate::matmul::backend::{RowPointers, Task};

/// The bytes from each of a call's `rows` rows to the one that takes its place in the next call, or
/// `None` if the rows are gathered.
///
/// A few short rows read side by side defeat the hardware's prefetcher, where there is one.
#[inline(always)]
pub(crate) fn distance(task: &Task<RowPointers>, rows: usize, block_bytes: usize) -> Option<usize> {
    let row_bytes = task.blocks * block_bytes;
    let spread = task.weights[rows - 1].addr().wrapping_sub(task.weights[0].addr());
    (spread == row_bytes.wrapping_mul(rows - 1)).then_some(spread.wrapping_add(row_bytes))
}

/// One stream of addresses through all the rows of the next call.
pub(crate) struct Lookahead {
    pub next: *const u8,
    /// The bytes to move on for each block.
    pub step: usize,
}

impl Lookahead {
    /// For a call of `rows` rows that takes `at_once` of them through all their blocks at a time.
    /// If the rows are gathered or prefetch is off, the stream stays where it is.
    #[inline(always)]
    pub(crate) fn new(
        task: &Task<RowPointers>,
        rows: usize,
        at_once: usize,
        block_bytes: usize,
    ) -> Self {
        let first = task.weights[0];
        match distance(task, rows, block_bytes).filter(|_| task.cpu.prefetches_rows()) {
            Some(distance) => {
                Self { next: first.wrapping_add(distance), step: at_once * block_bytes }
            }
            None => Self { next: first, step: 0 },
        }
    }

    /// The address for this block.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> *const u8 {
        let next = self.next.wrapping_add(self.step);
        core::mem::replace(&mut self.next, next)
    }
}
