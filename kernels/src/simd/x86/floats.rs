//! Vectors of floats.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::{Avx2, Avx512};
use crate::simd::{CHUNK, Simd, Vector};

impl Simd for Avx2 {
    type Wide = [__m256; 2];

    intrinsics! {
        fn less_bits(self, values: Self::Wide, limit: Self::Wide) -> u16 {
            let low = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(values[0], limit[0]));
            let high = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(values[1], limit[1]));
            (low | high << 8) as u16
        }
        fn load_bytes(self, bytes: &[i8; CHUNK]) -> Self::Wide {
            let low = _mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes.as_ptr().cast()));
            let high = _mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes.as_ptr().add(8).cast()));
            [_mm256_cvtepi32_ps(low), _mm256_cvtepi32_ps(high)]
        }
        fn truncate_to_bytes(self, values: Self::Wide) -> [i8; CHUNK] {
            let words = _mm256_packs_epi32(_mm256_cvttps_epi32(values[0]), _mm256_cvttps_epi32(values[1]));
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            transmute::<__m128i, [i8; CHUNK]>(_mm_shuffle_epi32::<0b11_01_10_00>(bytes))
        }
    }
}

impl Simd for Avx512 {
    type Wide = __m512;

    intrinsics! {
        fn less_bits(self, values: __m512, limit: __m512) -> u16 { _mm512_cmplt_ps_mask(values, limit) }
        fn load_bytes(self, bytes: &[i8; CHUNK]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes.as_ptr().cast())))
        }
        fn truncate_to_bytes(self, values: __m512) -> [i8; CHUNK] {
            transmute::<__m128i, [i8; CHUNK]>(_mm512_cvtepi32_epi8(_mm512_cvttps_epi32(values)))
        }
    }
}

impl Vector for __m256 {
    const LANES: usize = 8;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { _mm256_set1_ps(value) }
        unsafe fn load(from: *const f32) -> Self { _mm256_loadu_ps(from) }
        unsafe fn load_f16(from: *const u16) -> Self { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        unsafe fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self) }
        unsafe fn store_f16(self, to: *mut u16) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm256_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm256_mul_ps(self, other) }
        fn max(self, other: Self) -> Self {
            _mm256_max_ps(self, _mm256_min_ps(other, self.all(f32::INFINITY)))
        }
        fn add_exact_product(self, a: Self, b: Self) -> Self { _mm256_fmadd_ps(a, b, self) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(self, limit))
        }
        fn and_bits(self, other: Self) -> Self { _mm256_and_ps(self, other) }
        fn or_bits(self, other: Self) -> Self { _mm256_or_ps(self, other) }
        fn add_bits(self, other: Self) -> Self {
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self), _mm256_castps_si256(other)))
        }
        fn bits_to_exponent(self) -> Self {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self)))
        }
        fn truncate_to_bits(self) -> Self { _mm256_castsi256_ps(_mm256_cvttps_epi32(self)) }
    }
}

impl Vector for __m512 {
    const LANES: usize = 16;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
        unsafe fn load(from: *const f32) -> Self { _mm512_loadu_ps(from) }
        unsafe fn load_f16(from: *const u16) -> Self { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self) }
        unsafe fn store_f16(self, to: *mut u16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm512_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm512_mul_ps(self, other) }
        fn max(self, other: Self) -> Self {
            _mm512_max_ps(self, _mm512_min_ps(other, self.all(f32::INFINITY)))
        }
        fn add_exact_product(self, a: Self, b: Self) -> Self { _mm512_fmadd_ps(a, b, self) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            _mm512_mask_blend_ps(_mm512_cmplt_ps_mask(self, limit), otherwise, then)
        }
        fn and_bits(self, other: Self) -> Self { _mm512_and_ps(self, other) }
        fn or_bits(self, other: Self) -> Self { _mm512_or_ps(self, other) }
        fn add_bits(self, other: Self) -> Self {
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self), _mm512_castps_si512(other)))
        }
        fn bits_to_exponent(self) -> Self {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self)))
        }
        fn truncate_to_bits(self) -> Self { _mm512_castsi512_ps(_mm512_cvttps_epi32(self)) }
    }
}
