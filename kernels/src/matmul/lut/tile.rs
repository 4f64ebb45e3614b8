//! Packing: moving a row's bytes to their places in a tile, and back.
//!
//! One block of a tile holds the codes and sub-scales of all its rows, in an order that the tier
//! chooses, then every row's first f16 scale, then any second ones.

use super::Scheme;

/// A tier's arrangement of a tile.
pub(super) trait Tile {
    const ROWS: usize;

    /// A row's byte lies at `row_place(row) + byte_place(byte)`. By default a byte of every row
    /// lies side by side, so that one table serves a whole vector.
    #[inline(always)]
    fn row_place(row: usize) -> usize {
        row
    }

    /// `byte` indexes the codes and sub-scales of a linear block.
    #[inline(always)]
    fn byte_place<S: Scheme>(byte: usize) -> usize {
        byte * Self::ROWS
    }
}

pub(super) fn write_row<S: Scheme, T: Tile>(blocks: &[u8], row: usize, tile: &mut [u8]) {
    let packed = tile.chunks_exact_mut(T::ROWS * S::BLOCK_BYTES);
    for (block, packed) in blocks.chunks_exact(S::BLOCK_BYTES).zip(packed) {
        let mut linear = [0; _];
        S::to_linear(block, &mut linear);
        for_each_place::<S, T>(row, |byte, place| packed[place] = linear[byte]);
    }
}

pub(super) fn read_row<S: Scheme, T: Tile>(tile: &[u8], row: usize, blocks: &mut [u8]) {
    let packed = tile.chunks_exact(T::ROWS * S::BLOCK_BYTES);
    for (block, packed) in blocks.chunks_exact_mut(S::BLOCK_BYTES).zip(packed) {
        let mut linear = [0; _];
        for_each_place::<S, T>(row, |byte, place| linear[byte] = packed[place]);
        S::from_linear(&linear, block);
    }
}

/// Visits each byte of a linear block with its place in a block of the tile.
#[inline(always)]
fn for_each_place<S: Scheme, T: Tile>(row: usize, mut visit: impl FnMut(usize, usize)) {
    // The remainder shows the compiler that every place is in bounds.
    let row = row % T::ROWS;
    // Runs of 16 are short enough to be unrolled, which makes the places constants.
    for run in 0..S::SCALES_AT / 16 {
        for byte in (0..16).map(|byte| 16 * run + byte) {
            visit(byte, T::row_place(row) + T::byte_place::<S>(byte));
        }
    }
    for byte in S::SCALES_AT..S::BLOCK_BYTES {
        visit(byte, (byte & !1) * T::ROWS + 2 * row + byte % 2);
    }
}
