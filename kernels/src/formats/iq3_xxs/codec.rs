//! IQ3_XXS: 256 weights in 98 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..66 | An index for each 4 weights |
//! | 66..98 | For each 32 weights, 32 bits: four times 7 signs, then a scale `s` of 4 bits |
//!
//! A weight is `d / 4 * (2 * s + 1) * sign * level`. The eighth sign makes their product positive.

use crate::matmul::codebook::grid::Grid;
use crate::matmul::codebook::reference::{bits_at, sign_of_seven};
use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) static GRID: Grid<{ 256 * 4 }> =
    Grid::read(include_bytes!("grid.txt"), &[4, 12, 20, 28, 36, 44, 52, 62]);

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 98;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0) / 4.0, 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 66 + column / 32 * 4, 28, 4) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let signs = bits_at(block, 66 + column / 32 * 4, column / 8 % 4 * 7, 7);
        sign_of_seven(signs, column) * GRID.level(block[2 + column / 4].into(), 4, column)
    }
}
