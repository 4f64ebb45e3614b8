//! The table lookup on AVX2, which AVX-512 shares.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::Quants;
use super::portable::Lookup;
use crate::simd::x86::Avx2;

impl Lookup for Avx2 {
    #[inline(always)]
    fn look_up(self, nibbles: &[u8; 16], fifth_bits: Option<u32>, table: &[i8; 16]) -> Quants {
        // SAFETY: `self` proves the CPU, both arrays have 16 bytes, and any bytes are quants.
        unsafe {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(nibbles.as_ptr().cast()));
            let shifted = _mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4));
            let indexes = _mm256_and_si256(shifted, _mm256_set1_epi8(15));
            let mut quants = _mm256_shuffle_epi8(table, indexes);
            if let Some(bits) = fifth_bits {
                // Lane i takes byte i / 8 of the bits, and tests bit i % 8 of it.
                const ONES: i64 = 0x0101_0101_0101_0101;
                let byte_of_lane = _mm256_setr_epi64x(0, ONES, 2 * ONES, 3 * ONES);
                let bit_of_lane = _mm256_set1_epi64x(0x8040_2010_0804_0201_u64.cast_signed());
                let bytes =
                    _mm256_shuffle_epi8(_mm256_set1_epi32(bits.cast_signed()), byte_of_lane);
                let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(bytes, bit_of_lane), bit_of_lane);
                quants = _mm256_add_epi8(quants, _mm256_and_si256(is_set, _mm256_set1_epi8(16)));
            }
            transmute::<__m256i, Quants>(quants)
        }
    }
}
