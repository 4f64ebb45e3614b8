//! IQ2_XXS: 256 weights in 66 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The scale `d`, a little-endian f16 |
//! | 2..66 | For each 32 weights: four indices of a byte each, then 32 bits with four times 7 signs and a scale `s` of 4 bits |
//!
//! A weight is `d / 8 * (2 * s + 1) * sign * level`. The eighth sign makes their product positive.

use crate::matmul::codebook::grid::Grid;
use crate::matmul::codebook::reference::{bits_at, sign_of_seven};
use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) static GRID: Grid<{ 256 * 8 }> = Grid::read(include_bytes!("grid.txt"), &[8, 25, 43]);

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 256;
    const BYTES: usize = 66;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0) / 8.0, 0.0)
    }

    #[inline]
    fn sub_scale_and_min(block: &[u8], column: usize) -> (i32, i32) {
        (2 * bits_at(block, 6 + column / 32 * 8, 28, 4) + 1, 0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        let (group, eight) = (2 + column / 32 * 8, column / 8 % 4);
        let sign = sign_of_seven(bits_at(block, group + 4, 7 * eight, 7), column);
        sign * GRID.level(block[group + eight].into(), 8, column)
    }
}
