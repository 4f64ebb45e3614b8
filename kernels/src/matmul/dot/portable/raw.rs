//! The portable loops over raw rows of an f16 and 32 signed bytes for each block.
//!
//! A batch transposes each block into the packed order, with 16 shuffles that its tokens share, and then
//! takes the packed loop's steps. One token is better off multiplying the rows as they lie and adding
//! across the lanes afterwards, which takes 21 operations but half the loads.

use core::marker::PhantomData;
use core::mem::offset_of;

use super::PREFETCH_BYTES;
use super::engine::{Engine, Register};
use crate::matmul::backend::{RowPointers, Task};
use crate::matmul::dot::rounding::{GROUP_QUANTS, Group};
use crate::matmul::dot::shape::DotFormat;
use crate::matmul::gather;
use crate::matmul::lookahead::{self, Lookahead};
use crate::simd::{Integers, Portable, Vector, enter, inlining, prefetch};

/// How far ahead a gathered row is fetched, whose end comes sooner than a tile's.
const GATHER_PREFETCH_BYTES: usize = 256;
/// Raw rows come from memory faster in address order if a call's are shorter than this in all, and
/// otherwise with a stream for each row.
const IN_ORDER_BYTES: usize = 20 << 10;

pub(super) unsafe fn multiply<F: DotFormat, I: Portable, const TOKENS: usize>(
    task: &Task<RowPointers>,
) {
    // SAFETY: the driver vouches for the tier and for the task.
    unsafe {
        let engine = Engine::<F, I>(*I::of(task.cpu), PhantomData);
        enter!(engine.0, engine.over_rows::<TOKENS>(task));
    }
}

impl<F: DotFormat, I: Portable> Engine<F, I> {
    #[inline(always)]
    unsafe fn over_rows<const TOKENS: usize>(&self, task: &Task<RowPointers>) {
        let rows = I::Register::LANES;
        let next_call = lookahead::distance(task, rows, F::BLOCK_BYTES);
        let in_order = next_call.is_some_and(|bytes| bytes < IN_ORDER_BYTES);
        let (ahead, fetches) =
            (next_call.unwrap_or(GATHER_PREFETCH_BYTES), task.cpu.prefetches_rows());
        let mut stream = Lookahead::new(task, rows, rows, F::BLOCK_BYTES);
        let mut totals = [self.0.zero(); TOKENS];
        // SAFETY: the task has that many rows of `blocks` blocks, and for each token as many groups
        // and an output for each row.
        unsafe {
            for index in 0..task.blocks {
                let at = index * F::BLOCK_BYTES;
                if fetches && in_order {
                    prefetch(stream.take().wrapping_add(PREFETCH_BYTES / 2), rows * F::BLOCK_BYTES);
                } else if fetches {
                    for row in &task.weights[..rows] {
                        prefetch(row.wrapping_add(at).wrapping_add(ahead), 1);
                    }
                }
                let group = |token| task.token::<u8>(token).add(index * Self::GROUP_BYTES);
                let scales = gather::scales(&task.weights, at);
                let mut sums = totals;
                for (token, sum) in sums.iter_mut().enumerate() {
                    let minus_sum = group(token).add(offset_of!(Group, minus_sum));
                    *sum = Self::start(Integers::broadcast(minus_sum), 0);
                }
                if const { TOKENS == 1 } {
                    sums[0] = sums[0].add_bits(self.row_sums(&task.weights, at + 2, group(0)));
                } else {
                    for half in 0..2 {
                        let steps =
                            I::Register::transpose(gather::rows(&task.weights, at + 2 + 16 * half));
                        for (step, &quants) in steps.iter().enumerate() {
                            for (token, sum) in sums.iter_mut().enumerate() {
                                let from = group(token).add(GROUP_QUANTS + 16 * half + 4 * step);
                                *sum = inlining!(Self::add_step(self, *sum, quants), |at| {
                                    Integers::broadcast(from.add(at))
                                });
                            }
                        }
                    }
                }
                for (token, total) in totals.iter_mut().enumerate() {
                    let term = Self::finish(sums[token]).mul(scales);
                    *total = total.add(term.mul(Integers::broadcast(group(token))));
                }
            }
            for (token, total) in totals.iter().enumerate() {
                total.store(task.output(token));
            }
        }
    }

    /// The sums of the 32 weights at `offset` of each row, one row to a lane.
    ///
    /// Eight vectors hold all the weights. Of one quad, a vector is half a row's columns. Of two or
    /// four, it is one or two whole rows.
    #[inline(always)]
    unsafe fn row_sums(&self, rows: &RowPointers, offset: usize, group: *const u8) -> Register<I> {
        let (zero, one_quad) = (self.0.zero(), I::Register::QUADS == 1);
        let mut halves = [[zero; 4]; 2];
        for (index, sums) in halves.as_flattened_mut().iter_mut().enumerate() {
            let (half, row) = (index / 4, index % 4);
            let (row, column) =
                if one_quad { (row, 16 * half) } else { (half * I::Register::LANES / 2 + row, 0) };
            // SAFETY: the caller vouches for the rows' weights and for the group.
            unsafe {
                let quants =
                    I::Register::load_quad_pairs(|pair| rows[row + 4 * pair].add(offset + column));
                *sums =
                    inlining!(Self::add_step(self, zero, quants), |at| Integers::load_quad_pairs(
                        |_| group.add(GROUP_QUANTS + at + column)
                    ));
            }
        }
        let (first, second) =
            (I::Register::sum_lanes(halves[0]), I::Register::sum_lanes(halves[1]));
        if one_quad { first.add_bits(second) } else { first.sum_quad_pairs(second) }
    }
}
