//! Rounding a group on x86-64.

use core::arch::x86_64::*;

use super::{GROUP_LEN, Group, Round, scale_and_inverse};
use crate::simd::x86::Avx2;

/// `avx512` rounds this way too: a group is too short to gain from wider vectors.
impl Round for Avx2 {
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn round(values: &[f32; GROUP_LEN]) -> Group {
        // SAFETY: the four loads cover `values`.
        let values = [0, 8, 16, 24].map(|at| unsafe { _mm256_loadu_ps(values.as_ptr().add(at)) });
        let magnitude = _mm256_set1_epi32(i32::MAX);
        let magnitudes =
            values.map(|eight| _mm256_and_si256(_mm256_castps_si256(eight), magnitude));
        let largest = reduce(magnitudes, |a, b| _mm256_max_epu32(a, b));
        let (scale, inverse) = scale_and_inverse(largest.cast_unsigned());

        let inverse = _mm256_set1_ps(inverse);
        let wide @ [a, b, c, d] =
            values.map(|eight| _mm256_cvtps_epi32(_mm256_mul_ps(eight, inverse)));
        let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        let minus_sum = reduce(wide, |a, b| _mm256_add_epi32(a, b)).wrapping_neg();
        // SAFETY: both types are 32 plain bytes.
        let levels = unsafe { core::mem::transmute::<__m256i, [i8; GROUP_LEN]>(bytes) };
        Group { scale, minus_sum, levels }
    }
}

/// Folds 32 lanes into one.
#[inline]
#[target_feature(enable = "avx2")]
fn reduce([a, b, c, d]: [__m256i; 4], fold: impl Fn(__m256i, __m256i) -> __m256i) -> i32 {
    let eight = fold(fold(a, b), fold(c, d));
    let four = fold(eight, _mm256_permute2x128_si256::<1>(eight, eight));
    let two = fold(four, _mm256_shuffle_epi32::<0b1110>(four));
    _mm256_cvtsi256_si32(fold(two, _mm256_shuffle_epi32::<1>(two)))
}
