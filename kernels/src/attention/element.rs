//! The types that a cache can hold.

use crate::ops::{Q8_0_BYTES, Q8_0_LEN};

/// The type of a cache's elements. These are all the types that llama.cpp offers.
///
/// The names that start with Q or IQ are ggml's little-endian blocks of 32 elements. With them, the size
/// of a row and the strides must be multiples of 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// IEEE 754 half precision.
    F16,
    /// IEEE 754 single precision.
    F32,
    /// An f16 scale, and an int8 for each element.
    Q8_0,
    /// The upper half of an f32. It gives the bits of an f32 cache of the same values.
    Bf16,
    /// The OCP's 8-bit float with 4 bits of exponent. It gives the bits of an f16 cache of the same values.
    F8E4M3,
    /// It gives the bits of a Q8_0 cache with the same scales and values.
    Q4_0,
    /// As for `Q4_0`.
    Q5_0,
    /// As for `Q4_0`.
    Iq4Nl,
    /// It gives the bits of an f16 cache that holds its values, rounded to nearest with ties away from
    /// zero.
    Q4_1,
    /// As for `Q4_1`.
    Q5_1,
}

impl Element {
    /// The elements in a block, and its bytes.
    #[inline(always)]
    pub(super) fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::Bf16 => (1, 2),
            Self::F8E4M3 => (1, 1),
            Self::Q8_0 => (Q8_0_LEN, Q8_0_BYTES),
            Self::Q4_0 | Self::Iq4Nl => (Q8_0_LEN, 18),
            Self::Q4_1 => (Q8_0_LEN, 20),
            Self::Q5_0 => (Q8_0_LEN, 22),
            Self::Q5_1 => (Q8_0_LEN, 24),
        }
    }

    /// The bytes in `count` elements, which are whole blocks.
    #[inline(always)]
    pub(super) fn bytes(self, count: usize) -> usize {
        let (len, bytes) = self.block();
        (if len == 1 { count } else { count / Q8_0_LEN }).wrapping_mul(bytes)
    }

    /// The type that the inner loops see, which is `F16`, `F32` or `Q8_0`. Rows of the other types are
    /// expanded to one of those, a few at a time.
    #[inline(always)]
    pub(super) fn expanded(self) -> Self {
        match self {
            Self::F16 | Self::F8E4M3 | Self::Q4_1 | Self::Q5_1 => Self::F16,
            Self::F32 | Self::Bf16 => Self::F32,
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 | Self::Iq4Nl => Self::Q8_0,
        }
    }
}
