//! Q8_0: 32 weights in 34 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The unit `d`, a little-endian f16 |
//! | 2..34 | One int8 `q` per weight, meaning `q * d`. -128 is legal, though [`quantize`] never writes it |

use crate::formats::quantize::Grid;
use crate::matmul::dot::reference::{Block, f16_at};

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 34;

    fn units(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn level(block: &[u8], column: usize) -> i32 {
        block[2 + column].cast_signed().into()
    }
}

/// The largest magnitude becomes ±127.
pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    let grid = Grid::spanning(values, 127.0);
    block[..2].copy_from_slice(&grid.scale_bytes());
    for (byte, &value) in block[2..].iter_mut().zip(values) {
        *byte = grid.nearest(value).cast_unsigned();
    }
}
