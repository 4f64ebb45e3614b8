//! int8: 32 weights in 36 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | The block scale `d`, a little-endian f32. Below 2^-49 in magnitude it counts as zero |
//! | 4..36 | One int8 `q` per weight, meaning `q * d` |
//!
//! The least block scale and the floor of the activations keep every sum above the subnormals.

use crate::matmul::dot::reference::Block;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 36;
    const WIDE_SCALE: bool = true;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        let block_scale = f32::from_le_bytes([block[0], block[1], block[2], block[3]]);
        (if block_scale.abs() < 1.0 / (1u64 << 49) as f32 { 0.0 } else { block_scale }, 0.0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        block[4 + column].cast_signed().into()
    }
}
