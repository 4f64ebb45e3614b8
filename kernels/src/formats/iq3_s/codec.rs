//! IQ3_S: 256 weights in 110 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..66 | The low byte of an index for each 4 weights |
//! | 66..74 | The high bit of each index |
//! | 74..106 | A sign for each weight |
//! | 106..110 | A scale `s` of 4 bits for each 32 weights |
//!
//! A weight is `d * (2 * s + 1) * sign * level`.

use crate::matmul::codebook::grid::Grid;
use crate::matmul::codebook::reference::{bits_at, sign};
use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) static GRID: Grid<{ 512 * 4 }> =
    Grid::read(include_bytes!("grid.txt"), &[1, 3, 5, 7, 9, 11, 13, 15]);

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 110;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 106, column / 32 * 4, 4) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let index = i32::from(block[2 + column / 4]) + 256 * bits_at(block, 66, column / 4, 1);
        sign(bits_at(block, 74, column, 1)) * GRID.level(index, 4, column)
    }
}
