//! Q8_0: 32 weights in 34 bytes.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | The block scale `d`, a little-endian f16 |
//! | 2..34 | One int8 `q` per weight, meaning `q * d`. -128 is legal, though the quantizer never writes it |

use crate::matmul::dot::reference::Block;
use crate::matmul::reference::f16_at;

pub(crate) struct Codec;

impl Block for Codec {
    const LEN: usize = 32;
    const BYTES: usize = 34;

    fn scale_and_min(block: &[u8]) -> (f32, f32) {
        (f16_at(block, 0), 0.0)
    }

    #[inline]
    fn quant(block: &[u8], column: usize) -> i32 {
        block[2 + column].cast_signed().into()
    }
}
