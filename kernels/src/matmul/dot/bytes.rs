//! The dot format that [raw rows are expanded to](crate::matmul::expanded_rows): an f32 scale, a byte for each
//! 16 columns' scale, and a byte for each weight. It exists only as tiles on the stack.

use super::shape::{Bits, BlockScale, DotFormat, Encoding, Field, Shape, field};
use super::tile::{Order, SUB_SCALES_TOGETHER, TileMap, copy_sub_scales};
use crate::Cpu;
use crate::matmul::backend::Backend;
use crate::matmul::expanded_rows::{Expansion, Unpack, Unpacked, multiply};
use crate::simd::arch::IS_ARM;

pub(super) struct Bytes;

impl DotFormat for Bytes {
    /// ARM multiplies signed bytes, and the portable tiers unsigned ones. There is no raw block, so the places
    /// of the quants give only their width.
    const SHAPE: Shape = Shape {
        block_len: 256,
        scale: BlockScale { at: 0, encoding: Encoding::F32, has_min: false },
        quants: match IS_ARM {
            true => field!(Signed, 16, |run| Bits::at(0, 0, 8)),
            false => field!(Centred, 16, |run| Bits::at(0, 0, 7)),
        },
        sub_scales: field!(Signed, 16, |sub| Bits::at(sub, 0, 8)),
        sub_mins: Field::NONE,
    };
    /// That of IQ3_XXS. Four of its products fit in 16 bits.
    const LARGEST: usize = 62;
}

/// Turns a tier's backend for [`Bytes`] into one that expands raw rows to its tiles.
pub(super) const fn expanding(
    packed: Backend,
    (lanes, block_bytes): (usize, usize),
    unpack: Unpack,
    write: unsafe fn(Cpu, &Unpacked, usize, &mut [u8]),
) -> Backend {
    let Some(tiles) = &packed.tiles else { panic!("the loops take tiles") };
    let expansion =
        Expansion { lanes, rows: tiles.rows, block_bytes, unpack, write, mul: tiles.mul, multiply };
    Backend { tiles: None, expansion: Some(expansion), ..packed }
}

/// Stores the block scales of a tile's `vector`th vector of rows, and returns where its sub-block scales start.
#[inline(always)]
pub(super) fn write_scales<'a, O: Order>(
    rows: &Unpacked,
    vector: usize,
    block: &'a mut [u8],
) -> &'a mut [u8] {
    block[4 * O::ROWS * vector..][..4 * O::ROWS]
        .copy_from_slice(rows.scales[..O::ROWS].as_flattened());
    let strip =
        TileMap::<Bytes, O>::SUB_SCALES_AT + vector / 2 * TileMap::<Bytes, O>::SUB_SCALE_BYTES;
    &mut block[strip + vector % 2 * O::ROWS * SUB_SCALES_TOGETHER..]
}

/// Stores the sub-block scales as well.
#[inline(always)]
#[allow(dead_code, reason = "ARMv7 has a quicker way")]
pub(super) fn write_all_scales<O: Order>(rows: &Unpacked, vector: usize, block: &mut [u8]) {
    let to = write_scales::<O>(rows, vector, block);
    for (at, four) in rows.sub_scales[..O::ROWS].as_chunks::<4>().0.iter().enumerate() {
        copy_sub_scales::<Bytes>(
            four.each_ref().map(|row| &row[..]),
            &mut to[4 * at * SUB_SCALES_TOGETHER..],
            O::ROWS,
        );
    }
}
