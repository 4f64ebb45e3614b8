//! Packing: moving a row's bytes to their places in a tile, and back. A row's block is first put in *linear*
//! form, and each byte of that then goes where the tier's [`RowOrder`] says. By default:
//!
//! ```text
//! a linear block        | codes, in column order | any 16 bytes of sub-scales | f16 scale | any f16 min |
//! a block of a tile     | byte 0 of row 0, of row 1, ... | byte 1 of each row | ... | each row's scale | min |
//! ```

crate::simd::arch::with_vectors! { mod whole; }

use core::array;

use super::Scheme;
use crate::matmul::backend::WriteTile;

/// A block with its codes in column order, then any 16 bytes of sub-scales, then its f16 scales.
type Linear = [u8; 84];

/// A tier's arrangement of a tile.
pub(super) trait RowOrder {
    const ROWS: usize;

    /// A row's byte lies at `row_place(row) + byte_place(byte)`. By default a byte of every row
    /// lies side by side, so that one table serves a whole vector.
    #[inline(always)]
    fn row_place(row: usize) -> usize {
        row
    }

    /// The row in whose place a row's sub-scales lie. It is among the same 16.
    #[inline(always)]
    fn sub_scale_row(row: usize) -> usize {
        row
    }

    /// `byte` indexes the codes and sub-scales of a linear block.
    #[inline(always)]
    fn byte_place<S: Scheme>(byte: usize) -> usize {
        byte * Self::ROWS
    }
}

/// The way to write all of a tile's rows at once. The scalar tier's tile is too small for vectors.
#[allow(clippy::extra_unused_type_parameters, reason = "not every target has vectors")]
pub(super) const fn write_tile<S: Scheme, O: RowOrder>() -> Option<WriteTile> {
    crate::simd::arch::with_vectors! {
        if O::ROWS >= 16 {
            return Some(whole::write::<S, O>);
        }
    }
    None
}

pub(super) fn write_row<S: Scheme, O: RowOrder>(blocks: &[u8], row: usize, tile: &mut [u8]) {
    let packed = tile.chunks_exact_mut(O::ROWS * S::BLOCK_BYTES);
    for (block, packed) in blocks.chunks_exact(S::BLOCK_BYTES).zip(packed) {
        let mut linear = [0; _];
        to_linear::<S>(block, &mut linear);
        for_each_place::<S, O>(row, |byte, place| packed[place] = linear[byte]);
    }
}

pub(super) fn read_row<S: Scheme, O: RowOrder>(tile: &[u8], row: usize, blocks: &mut [u8]) {
    let packed = tile.chunks_exact(O::ROWS * S::BLOCK_BYTES);
    for (block, packed) in blocks.chunks_exact_mut(S::BLOCK_BYTES).zip(packed) {
        let mut linear = [0; _];
        for_each_place::<S, O>(row, |byte, place| linear[byte] = packed[place]);
        from_linear::<S>(&linear, block);
    }
}

/// Visits each byte of a linear block with its place in a block of the tile.
#[inline(always)]
fn for_each_place<S: Scheme, O: RowOrder>(row: usize, mut visit: impl FnMut(usize, usize)) {
    // The remainder shows the compiler that every place is in bounds.
    let row = row % O::ROWS;
    // Runs of 16 are short enough to be unrolled, which makes the places constants.
    for run in 0..S::SCALES_AT / 16 {
        let row = if 16 * run < S::CODE_BYTES { row } else { O::sub_scale_row(row) };
        for byte in (0..16).map(|byte| 16 * run + byte) {
            visit(byte, O::row_place(row) + O::byte_place::<S>(byte));
        }
    }
    for byte in S::SCALES_AT..S::BLOCK_BYTES {
        visit(byte, (byte & !1) * O::ROWS + 2 * row + byte % 2);
    }
}

#[inline(always)]
fn to_linear<S: Scheme>(block: &[u8], linear: &mut Linear) {
    let (codes, rest) = linear[..S::BLOCK_BYTES].split_at_mut(S::CODE_BYTES);
    let (sub_scales, scales) = rest.split_at_mut(S::SCALES_AT - S::CODE_BYTES);
    let stored = &block[S::RAW_CODES_AT..][..S::CODE_BYTES];
    codes.copy_from_slice(stored);
    if S::IN_PLANES {
        for (word, &bytes) in stored.as_chunks().0.iter().enumerate() {
            (0..4).for_each(|plane| codes[ordered_place(word, plane)] = transpose(bytes)[plane]);
        }
    }
    sub_scales.copy_from_slice(&block[..sub_scales.len()]);
    scales.copy_from_slice(&block[S::RAW_SCALES_AT..][..scales.len()]);
}

#[inline(always)]
fn from_linear<S: Scheme>(linear: &Linear, block: &mut [u8]) {
    let (codes, rest) = linear[..S::BLOCK_BYTES].split_at(S::CODE_BYTES);
    let (sub_scales, scales) = rest.split_at(S::SCALES_AT - S::CODE_BYTES);
    let stored = &mut block[S::RAW_CODES_AT..][..S::CODE_BYTES];
    stored.copy_from_slice(codes);
    if S::IN_PLANES {
        for (word, bytes) in stored.as_chunks_mut().0.iter_mut().enumerate() {
            *bytes = transpose(array::from_fn(|plane| codes[ordered_place(word, plane)]));
        }
    }
    block[..sub_scales.len()].copy_from_slice(sub_scales);
    block[S::RAW_SCALES_AT..][..scales.len()].copy_from_slice(scales);
}

/// Where the codes at bits `2 × plane` of the four stored bytes from `4 × word` belong, so that each
/// byte holds four neighbouring columns.
const fn ordered_place(word: usize, plane: usize) -> usize {
    word / 8 * 32 + plane * 8 + word % 8
}

/// Transposes four bytes as a 4 × 4 matrix of two-bit codes.
#[inline(always)]
fn transpose(bytes: [u8; 4]) -> [u8; 4] {
    let swap = |bits: u32, mask: u32, distance: u32| {
        let differing = (bits ^ bits >> distance) & mask;
        bits ^ differing ^ differing << distance
    };
    swap(swap(u32::from_le_bytes(bytes), 0x00cc_00cc, 6), 0x0000_f0f0, 12).to_le_bytes()
}
