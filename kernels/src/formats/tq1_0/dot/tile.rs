//! The packed form: a few bytes of every row, then the next few, and last every row's unit.

use crate::formats::tq1_0::codec::BLOCK_BYTES;
use crate::matmul::backend::{Task, Tiles};
use crate::matmul::dot::rounding::{Group, LEVELS};

/// A block's 13 words of four bytes lie in three parts, of this many words.
pub(super) const WORDS: [usize; 3] = [8, 4, 1];

/// The offset in a long group of the four levels that a digit of a part's first word meets. Those of
/// its other words follow.
pub(super) const fn levels_at(part: usize, digit: usize) -> usize {
    let column = [0, 160, 240][part] + 4 * WORDS[part] * digit;
    column / 32 * size_of::<Group>() + LEVELS + column % 32
}

/// `RUN` bytes of a row stay together. If that is two, the odd rows have each word's halves the other
/// way round, so that a vector meets four levels as they lie, and the next meets them swapped.
pub(super) const fn tiles<const ROWS: usize, const RUN: usize>(
    mul: &'static [unsafe fn(&Task<*const u8>)],
) -> Option<Tiles> {
    Some(Tiles {
        rows: ROWS,
        write_row: |blocks, row, tile| {
            let packed = tile.chunks_exact_mut(ROWS * BLOCK_BYTES);
            for (block, packed) in blocks.chunks_exact(BLOCK_BYTES).zip(packed) {
                for_each_run::<ROWS, RUN>(row, |raw, at, len| {
                    packed[at..][..len].copy_from_slice(&block[raw..][..len])
                });
            }
        },
        read_row: |tile, row, blocks| {
            let packed = tile.chunks_exact(ROWS * BLOCK_BYTES);
            for (block, packed) in blocks.chunks_exact_mut(BLOCK_BYTES).zip(packed) {
                for_each_run::<ROWS, RUN>(row, |raw, at, len| {
                    block[raw..][..len].copy_from_slice(&packed[at..][..len])
                });
            }
        },
        write_tile: None,
        mul,
    })
}

/// Visits a row's runs with their offsets in the raw and the packed block, and their length.
#[inline(always)]
fn for_each_run<const ROWS: usize, const RUN: usize>(
    row: usize,
    mut visit: impl FnMut(usize, usize, usize),
) {
    // This changes nothing, but shows the compiler that every offset is in bounds.
    let row = row % ROWS;
    for run in 0..52 / RUN {
        let place = if RUN == 2 { run ^ (row % 2) } else { run };
        visit(run * RUN, (place * ROWS + row) * RUN, RUN);
    }
    visit(52, 52 * ROWS + 2 * row, 2);
}
