//! IQ2_XS: 256 weights in 74 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..66 | For each 8 weights, 16 bits: an index of 9, then 7 signs |
//! | 66..74 | A scale `s` of 4 bits for each 16 weights |
//!
//! A weight is `d / 8 * (2 * s + 1) * sign * level`. The eighth sign makes their product positive.

use crate::matmul::codebook::grid::Grid;
use crate::matmul::codebook::reference::{bits_at, sign_of_seven};
use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) static GRID: Grid<{ 512 * 8 }> = Grid::read(include_bytes!("grid.txt"), &[8, 25, 43]);

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 74;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0) / 8.0, 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 66, column / 16 * 4, 4) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let at = 2 + column / 8 * 2;
        sign_of_seven(bits_at(block, at, 9, 7), column)
            * GRID.level(bits_at(block, at, 0, 9), 8, column)
    }
}
