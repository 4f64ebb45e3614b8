//! The packed forms of Q8_0. One block of a tile is every row's scale, and then the weights.

use crate::formats::q8_0::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::backend::{Task, Tiles};

/// Where the weights of a block lie in a tile.
pub(super) trait Order {
    const ROWS: usize;
    /// The neighbouring weights of a row that stay together.
    const RUN: usize;

    /// The place of a row's `run`th run, in runs after the scales.
    fn place(row: usize, run: usize) -> usize;
}

/// For a dot instruction: four columns of every row, then the next four.
#[cfg(not(target_arch = "arm"))]
pub(super) struct Quads<const ROWS: usize>;

#[cfg(not(target_arch = "arm"))]
impl<const ROWS: usize> Order for Quads<ROWS> {
    const ROWS: usize = ROWS;
    const RUN: usize = 4;

    #[inline(always)]
    fn place(row: usize, run: usize) -> usize {
        run * ROWS + row
    }
}

/// For NEON without a dot instruction: eight steps of four vectors, each of four rows.
///
/// Each half of a vector holds two columns for each of its rows, so that two widening multiplies
/// and a pairwise add leave one row per lane. The rows take *different* pairs of columns, and so
/// meet 16 activations just as they lie, with no broadcast. The next three steps bring each row its
/// other pairs: they swap the activations' neighbouring pairs (`rev32.16`), then their neighbouring
/// fours (`rev64.32`), then the pairs again.
#[cfg(not(target_arch = "x86_64"))]
pub(super) struct Pairs;

#[cfg(not(target_arch = "x86_64"))]
impl Order for Pairs {
    const ROWS: usize = 16;
    const RUN: usize = 2;

    #[inline(always)]
    fn place(row: usize, run: usize) -> usize {
        // The swaps visit the pairs in the order of a Gray code.
        let pair = (run ^ row) % 4;
        let step = run / 8 * 4 + (pair ^ (pair >> 1));
        let (vector, half) = (step * 4 + row / 4, run / 4 % 2);
        vector * 8 + half * 4 + row % 4
    }
}

pub(super) const fn tiles<O: Order>(mul: &'static [unsafe fn(&Task<*const u8>)]) -> Tiles {
    Tiles {
        rows: O::ROWS,
        write_row: write_row::<O>,
        read_row: read_row::<O>,
        write_tile: None,
        mul,
    }
}

fn write_row<O: Order>(blocks: &[u8], row: usize, tile: &mut [u8]) {
    let packed = tile.chunks_exact_mut(O::ROWS * BLOCK_BYTES);
    for (block, packed) in blocks.chunks_exact(BLOCK_BYTES).zip(packed) {
        for_each_part::<O>(row, |in_block, in_tile, len| {
            packed[in_tile..][..len].copy_from_slice(&block[in_block..][..len]);
        });
    }
}

fn read_row<O: Order>(tile: &[u8], row: usize, blocks: &mut [u8]) {
    let packed = tile.chunks_exact(O::ROWS * BLOCK_BYTES);
    for (block, packed) in blocks.chunks_exact_mut(BLOCK_BYTES).zip(packed) {
        for_each_part::<O>(row, |in_block, in_tile, len| {
            block[in_block..][..len].copy_from_slice(&packed[in_tile..][..len]);
        });
    }
}

/// Visits a row's scale and runs with their offsets in the raw and packed block, and their length.
#[inline(always)]
fn for_each_part<O: Order>(row: usize, mut visit: impl FnMut(usize, usize, usize)) {
    // This changes nothing, but shows the compiler that every offset is in bounds.
    let row = row % O::ROWS;
    visit(0, 2 * row, 2);
    for run in 0..BLOCK_LEN / O::RUN {
        visit(2 + run * O::RUN, 2 * O::ROWS + O::place(row, run) * O::RUN, O::RUN);
    }
}
