//! IQ2_S: 256 weights in 82 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..34 | The low byte of an index for each 8 weights |
//! | 34..66 | A sign for each weight |
//! | 66..74 | The high 2 bits of each index |
//! | 74..82 | A scale `s` of 4 bits for each 16 weights |
//!
//! A weight is `d / 8 * (2 * s + 1) * sign * level`.

use crate::matmul::codebook::grid::Grid;
use crate::matmul::codebook::reference::{bits_at, sign};
use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) static GRID: Grid<{ 1024 * 8 }> = Grid::read(include_bytes!("grid.txt"), &[8, 25, 43]);

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 82;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0) / 8.0, 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 74, column / 16 * 4, 4) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let index = i32::from(block[2 + column / 8]) + 256 * bits_at(block, 66, column / 8 * 2, 2);
        sign(bits_at(block, 34, column, 1)) * GRID.level(index, 8, column)
    }
}
