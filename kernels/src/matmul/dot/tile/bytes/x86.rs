//! Sixteen bytes for packing, in SSE2, which every x86-64 has.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::Places;
use crate::simd::intrinsics;

/// A shift may carry bits from one byte into the next.
#[derive(Clone, Copy)]
pub(super) struct Bytes(__m128i);

impl Bytes {
    #[inline(always)]
    pub fn load(from: &[u8]) -> Self {
        // SAFETY: the slice has 16 bytes.
        Self(unsafe { _mm_loadu_si128(from[..16].as_ptr().cast()) })
    }

    intrinsics! {
        pub fn splat(byte: u8) -> Self { Self(_mm_set1_epi8(byte.cast_signed())) }
        pub fn to_array(self) -> [u8; 16] { transmute::<__m128i, [u8; 16]>(self.0) }
        pub fn and(self, other: Self) -> Self { Self(_mm_and_si128(self.0, other.0)) }
        pub fn or(self, other: Self) -> Self { Self(_mm_or_si128(self.0, other.0)) }
        pub fn subtract(self, other: Self) -> Self { Self(_mm_sub_epi8(self.0, other.0)) }
        pub fn xor(self, other: Self) -> Self { Self(_mm_xor_si128(self.0, other.0)) }
        pub fn shift_left(self, by: u8) -> Self { Self(_mm_sll_epi32(self.0, _mm_cvtsi32_si128(by.into()))) }
        pub fn shift_right(self, by: u8) -> Self { Self(_mm_srl_epi32(self.0, _mm_cvtsi32_si128(by.into()))) }

        pub fn columns(rows: [Self; 4]) -> [u64; 16] {
            let [a, b, c, d] = rows.map(|row| row.0);
            let (ab, cd) = ([_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)], [_mm_unpacklo_epi8(c, d), _mm_unpackhi_epi8(c, d)]);
            let fours = [0, 1].map(|half| [_mm_unpacklo_epi16(ab[half], cd[half]), _mm_unpackhi_epi16(ab[half], cd[half])]);
            let widen = |four| [_mm_unpacklo_epi8(four, _mm_setzero_si128()), _mm_unpackhi_epi8(four, _mm_setzero_si128())];
            transmute::<[[[__m128i; 2]; 2]; 2], [u64; 16]>(fours.map(|half| half.map(widen)))
        }

        pub fn from_bits(bits: u16) -> Self {
            let two = _mm_cvtsi32_si128(bits.into());
            let fours = _mm_shufflelo_epi16::<0b0101_0000>(_mm_unpacklo_epi8(two, two));
            let own = _mm_set1_epi64x(0x8040_2010_0804_0201_u64.cast_signed());
            Self(_mm_min_epu8(_mm_and_si128(_mm_unpacklo_epi32(fours, fours), own), _mm_set1_epi8(1)))
        }
    }
}

/// Makes four steps of four rows' codes.
pub(super) struct Arranger;

impl Arranger {
    /// Both tiers have the default order, which is a transpose.
    pub fn new(_: &Places) -> Self {
        Self
    }

    intrinsics! {
        pub fn arrange(&self, rows: [Bytes; 4]) -> [Bytes; 4] {
            let [a, b, c, d] = rows.map(|row| row.0);
            let (ab, ab2) = (_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b));
            let (cd, cd2) = (_mm_unpacklo_epi32(c, d), _mm_unpackhi_epi32(c, d));
            let low = [_mm_unpacklo_epi64(ab, cd), _mm_unpackhi_epi64(ab, cd)];
            [low[0], low[1], _mm_unpacklo_epi64(ab2, cd2), _mm_unpackhi_epi64(ab2, cd2)].map(Bytes)
        }
    }
}
