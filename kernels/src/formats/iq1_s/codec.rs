//! IQ1_S: 256 weights in 50 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..34 | The low byte of an index for each 8 weights |
//! | 34..50 | For each 32 weights, 16 bits: the high 3 bits of four indices, a scale `s` of 3 bits, and the sign of the shift |
//!
//! A weight is `d / 8 * (2 * s + 1) * (level + shift)`, where the shift is 1 or -1.

use crate::matmul::codebook::grid::Grid;
use crate::matmul::codebook::reference::{bits_at, sign};
use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) static GRID: Grid<{ 2048 * 8 }> = Grid::read(include_bytes!("grid.txt"), &[-8, 0, 8]);

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 50;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0) / 8.0, 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 34 + column / 32 * 2, 12, 3) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let at = 34 + column / 32 * 2;
        let index =
            i32::from(block[2 + column / 8]) + 256 * bits_at(block, at, column / 8 % 4 * 3, 3);
        GRID.level(index, 8, column) + sign(bits_at(block, at, 15, 1))
    }
}
