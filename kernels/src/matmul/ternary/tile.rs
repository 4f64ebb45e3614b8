//! The packed form of the vector tiers. One block of a tile:
//!
//! ```text
//! | word 0 of row 0, of row 1, ... | word 1 of each row | ... | word 12 of each row | each row's f16 scale |
//! ```

use core::ops::Range;

use super::block::{BLOCK_BYTES, column};
use crate::matmul::backend::{Task, Tiles};
use crate::matmul::dot::rounding::GROUP_QUANTS;

/// Where the activation for a digit's [`column`] is in a long group, whose groups have this many bytes.
pub(super) const fn activations_at(part: usize, digit: usize, group_bytes: usize) -> usize {
    column(part, digit) / 32 * group_bytes + GROUP_QUANTS + column(part, digit) % 32
}

/// `RUN` bytes of a row stay together: four, as drawn above, or two. If it is two, the odd rows have each
/// word's halves the other way round, so that a vector meets four activations as they lie, and the next
/// meets them swapped.
pub(super) const fn tiles<const ROWS: usize, const RUN: usize>(
    mul: &'static [unsafe fn(&Task<*const u8>)],
) -> Option<Tiles> {
    let write_row = |blocks: &[u8], row, tile: &mut [u8]| {
        let tile = tile.chunks_exact_mut(ROWS * BLOCK_BYTES);
        for (block, packed) in blocks.chunks_exact(BLOCK_BYTES).zip(tile) {
            for_each_run::<ROWS, RUN>(row, |raw, at| packed[at].copy_from_slice(&block[raw]));
        }
    };
    let read_row = |tile: &[u8], row, blocks: &mut [u8]| {
        let tile = tile.chunks_exact(ROWS * BLOCK_BYTES);
        for (block, packed) in blocks.chunks_exact_mut(BLOCK_BYTES).zip(tile) {
            for_each_run::<ROWS, RUN>(row, |raw, at| block[raw].copy_from_slice(&packed[at]));
        }
    };
    Some(Tiles { rows: ROWS, write_row, read_row, write_tile: None, mul, parts: 1, expanded: None })
}

/// Visits a row's runs with their bytes in the raw block and in the packed one.
#[inline(always)]
fn for_each_run<const ROWS: usize, const RUN: usize>(
    row: usize,
    mut visit: impl FnMut(Range<usize>, Range<usize>),
) {
    // This changes nothing, but shows the compiler that every offset is in bounds.
    let row = row % ROWS;
    for run in 0..52 / RUN {
        let at = (if RUN == 2 { run ^ (row % 2) } else { run } * ROWS + row) * RUN;
        visit(run * RUN..run * RUN + RUN, at..at + RUN);
    }
    visit(52..54, 52 * ROWS + 2 * row..52 * ROWS + 2 * row + 2);
}
