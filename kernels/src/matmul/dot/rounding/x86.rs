//! Rounding on x86-64.

use core::arch::x86_64::*;

use super::{GROUP_LEN, Round, Values};
use crate::simd::x86::Avx2;

/// `avx512` rounds this way too: a group is too short to gain from wider vectors.
impl Round for Avx2 {
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn largest(groups: &[Values]) -> u32 {
        let magnitude = _mm256_set1_epi32(i32::MAX);
        let mut eight = _mm256_setzero_si256();
        for values in groups {
            let [a, b, c, d] =
                load(values).map(|eight| _mm256_and_si256(_mm256_castps_si256(eight), magnitude));
            let larger = _mm256_max_epu32(_mm256_max_epu32(a, b), _mm256_max_epu32(c, d));
            eight = _mm256_max_epu32(eight, larger);
        }
        let four =
            _mm_max_epu32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight));
        let two = _mm_max_epu32(four, _mm_shuffle_epi32::<0b1110>(four));
        _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_shuffle_epi32::<1>(two))).cast_unsigned()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn levels(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let inverse = _mm256_set1_ps(inverse);
        let [a, b, c, d] =
            load(values).map(|eight| _mm256_cvtps_epi32(_mm256_mul_ps(eight, inverse)));
        let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        // Sums of eight levels, each raised by 128.
        let raised = _mm256_xor_si256(bytes, _mm256_set1_epi8(i8::MIN));
        let eights = _mm256_sad_epu8(raised, _mm256_setzero_si256());
        let sums = _mm256_add_epi32(eights, _mm256_shuffle_epi32::<0b1110>(eights));
        let sums = [_mm256_cvtsi256_si32(sums), _mm256_extract_epi32::<4>(sums)];
        // SAFETY: both types are 32 plain bytes.
        let levels = unsafe { core::mem::transmute::<__m256i, [i8; GROUP_LEN]>(bytes) };
        (levels, sums.map(|sum| (sum - 16 * 128) as i16))
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(values: &Values) -> [__m256; 4] {
    // SAFETY: the four loads cover `values`.
    [0, 8, 16, 24].map(|at| unsafe { _mm256_loadu_ps(values.as_ptr().add(at)) })
}
