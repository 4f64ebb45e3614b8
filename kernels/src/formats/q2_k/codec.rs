//! Q2_K: 256 weights in 84 bytes, as 16 sub-blocks of 16 weights.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..16 | Per sub-block, a scale `s` in the low nibble and a min `m` in the high nibble |
//! | 16..80 | 2-bit quants: weight `128 * h + 32 * p + i` is bits `2p` and `2p + 1` of quant byte `32 * h + i` |
//! | 80..82 | `d`, a little-endian f16 |
//! | 82..84 | `dmin`, a little-endian f16 |
//!
//! A quant `q` means `d * s * q - dmin * m`.

use crate::formats::quantize;
use crate::matmul::dot::shape::{Bits, BlockScale, Shape, field};
use crate::matmul::reference::f16_at;

pub(crate) const BLOCK_LEN: usize = 256;
pub(crate) const BLOCK_BYTES: usize = 84;

const SUB_LEN: usize = 16;
const CODES_AT: usize = 16;
const SCALE_AT: usize = 80;

/// Only the quantizer reads this. The format's kernel is a table kernel.
const SHAPE: Shape = Shape {
    block_len: BLOCK_LEN,
    scale: BlockScale::f16_and_min(SCALE_AT),
    quants: field!(Unsigned, 16, |run| Bits::at(
        CODES_AT + code_place(16 * run).0,
        code_place(16 * run).1,
        2
    )),
    sub_scales: field!(Unsigned, 16, |sub| Bits::at(sub, 0, 4)),
    sub_mins: field!(Unsigned, 16, |sub| Bits::at(sub, 4, 4)),
};

/// The quant byte that holds weight `index`, and the shift to its two bits.
pub(crate) const fn code_place(index: usize) -> (usize, usize) {
    (index / 128 * 32 + index % 32, index / 32 % 4 * 2)
}

pub(crate) fn quantize(values: &[f32], block: &mut [u8]) {
    quantize::search(&SHAPE, values, block);
}

pub(crate) fn dequantize(block: &[u8], values: &mut [f32]) {
    let (block_scale, block_min) = (f16_at(block, SCALE_AT), f16_at(block, SCALE_AT + 2));
    for (sub, values) in values.chunks_exact_mut(SUB_LEN).enumerate() {
        let (step, min) =
            (block_scale * f32::from(block[sub] & 15), block_min * f32::from(block[sub] >> 4));
        let (first, shift) = code_place(sub * SUB_LEN);
        for (value, byte) in values.iter_mut().zip(&block[CODES_AT + first..]) {
            *value = step * f32::from(byte >> shift & 3) - min;
        }
    }
}
