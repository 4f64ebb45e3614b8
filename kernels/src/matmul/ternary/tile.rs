//! The packed form. A raw block is 13 *words* of four bytes, and then its scale. One block of a tile:
//!
//! ```text
//! | word 0 of row 0, of row 1, ... | word 1 of each row | ... | word 12 of each row | each row's f16 scale |
//! ```

use crate::matmul::backend::{Task, Tiles};

pub(super) const BLOCK_BYTES: usize = 54;

/// The words lie in three parts, of this many. In a part, the same digit of each byte belongs to
/// neighbouring columns. The bytes of the last have only four digits.
pub(super) const WORDS: [usize; 3] = [8, 4, 1];

/// The column of a digit of a part's first byte.
pub(super) const fn column(part: usize, digit: usize) -> usize {
    [0, 160, 240][part] + 4 * WORDS[part] * digit
}

crate::simd::arch::with_vectors! {
    /// Where that column's activation is in a long group, whose groups have this many bytes.
    pub(super) const fn activations_at(part: usize, digit: usize, group_bytes: usize) -> usize {
        let column = column(part, digit);
        column / 32 * group_bytes + crate::matmul::dot::rounding::GROUP_QUANTS + column % 32
    }
}

/// `RUN` bytes of a row stay together: four, as drawn above, or all 52. If it is two, the odd rows have each
/// word's halves the other way round, so that a vector meets four activations as they lie, and the next
/// meets them swapped.
pub(super) const fn tiles<const ROWS: usize, const RUN: usize>(
    mul: &'static [unsafe fn(&Task<*const u8>)],
) -> Option<Tiles> {
    Some(Tiles {
        rows: ROWS,
        write_row: |blocks, row, tile| {
            for (block, packed) in
                blocks.chunks_exact(BLOCK_BYTES).zip(tile.chunks_exact_mut(ROWS * BLOCK_BYTES))
            {
                for_each_run::<ROWS, RUN>(row, |raw, at, len| {
                    packed[at..][..len].copy_from_slice(&block[raw..][..len])
                });
            }
        },
        read_row: |tile, row, blocks| {
            for (block, packed) in
                blocks.chunks_exact_mut(BLOCK_BYTES).zip(tile.chunks_exact(ROWS * BLOCK_BYTES))
            {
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
