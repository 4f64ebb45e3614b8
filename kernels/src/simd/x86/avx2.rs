//! The `avx2` and `avxvnni` tiers: 16 registers of 256 bits.

use core::arch::{asm, x86_64::*};
use core::mem::transmute as cast;

use crate::simd::integers::SET_BITS;
use crate::simd::portable::{Multiplier, Portable, Two};
use crate::simd::{CHUNK, Integers, Simd, Vector};

token!(Avx2: __m256, "avx2,fma,f16c");
token!(Avxvnni: __m256, "avx2,fma,f16c,avxvnni");

impl Portable for Avx2 {
    const MULTIPLIER: Multiplier = Multiplier::BytePairs;
    type Narrow = Self;
}

impl Portable for Avxvnni {
    const MULTIPLIER: Multiplier = Multiplier::ByteFours;
    type Narrow = Avx2;

    intrinsics! {
        fn add_byte_dots(self, sums: __m256, bytes: Two<Self>) -> __m256 {
            cast(_mm256_dpbusd_avx_epi32(cast(sums), cast(bytes[0]), cast(bytes[1])))
        }
        fn add_word_dots(self, sums: __m256, words: Two<Self>) -> __m256 {
            cast(_mm256_dpwssd_avx_epi32(cast(sums), cast(words[0]), cast(words[1])))
        }
    }
}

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
            cast(_mm_shuffle_epi32::<0b11_01_10_00>(bytes))
        }
    }
}

impl Vector for __m256 {
    const LANES: usize = 8;

    one_intrinsic! {
        add(other) = _mm256_add_ps;
        sub(other) = _mm256_sub_ps;
        mul(other) = _mm256_mul_ps;
        and_bits(other) = _mm256_and_ps;
        or_bits(other) = _mm256_or_ps;
        add_bits(other) = _mm256_add_epi32;
        bits_to_exponent() = _mm256_slli_epi32::<23>;
        truncate_to_bits() = _mm256_cvttps_epi32;
    }

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { _mm256_set1_ps(value) }
        unsafe fn load(from: *const f32) -> Self { _mm256_loadu_ps(from) }
        unsafe fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self) }
        unsafe fn load_f16(from: *const u16) -> Self { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        unsafe fn load_bf16(from: *const u16) -> Self {
            cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))))
        }
        unsafe fn store_f16(self, to: *mut u16) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn max(self, other: Self) -> Self { _mm256_max_ps(self, other.min_f32(self.all(f32::INFINITY))) }
        fn add_exact_product(self, a: Self, b: Self) -> Self { _mm256_fmadd_ps(a, b, self) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(self, limit))
        }
    }
}

in_assembly!("avx2", __m256, ymm_reg, "vpmulhuw {}, {}, {}", kept);

impl Integers for __m256 {
    type Quad = __m128;

    one_intrinsic! {
        xor(other) = _mm256_xor_si256;
        sub_i32(other) = _mm256_sub_epi32;
        mul_i32(other) = _mm256_mullo_epi32;
        max_u32(other) = _mm256_max_epu32;
        equal_bytes(other) = _mm256_cmpeq_epi8;
        to_f32() = _mm256_cvtepi32_ps;
        round_to_i32() = _mm256_cvtps_epi32;
        min_f32(other) = _mm256_min_ps;
        add_i16(other) = _mm256_add_epi16;
        sub_i16(other) = _mm256_sub_epi16;
        mul_i16(other) = _mm256_mullo_epi16;
        mul_high_u16(other) = mul_high;
        add_i8(other) = _mm256_add_epi8;
        with_signs(other) = _mm256_sign_epi8;
        average_u8(other) = _mm256_avg_epu8;
        dot_bytes(signed) = _mm256_maddubs_epi16;
        dot_words(other) = _mm256_madd_epi16;
        look_up(indices) = _mm256_shuffle_epi8;
        opaque() = opaque;
    }

    shared! {
        shifts {
            shift_left = _mm256_sll_epi32;
            shift_right = _mm256_srl_epi32;
            shift_right_signed = _mm256_sra_epi32;
            shift_words_left = _mm256_sll_epi16;
            shift_words_right = _mm256_srl_epi16;
            shift_words_right_signed = _mm256_sra_epi16;
        }
        zips {
            1 = _mm256_unpacklo_epi8, _mm256_unpackhi_epi8;
            2 = _mm256_unpacklo_epi16, _mm256_unpackhi_epi16;
            4 = _mm256_unpacklo_epi32, _mm256_unpackhi_epi32;
            8 = _mm256_unpacklo_epi64, _mm256_unpackhi_epi64;
        }
        packs { _mm256_packs_epi32, _mm256_packs_epi16 }
        shuffle { _mm256_shuffle_ps }
    }

    intrinsics! {
        fn keep_if_any(self, mask: Self) -> Self { cast(_mm256_sign_epi32(cast(self), cast(self.and_bits(mask)))) }
        fn dot_signed_bytes(self, other: Self) -> Self {
            cast(_mm256_maddubs_epi16(_mm256_abs_epi8(cast(self)), _mm256_sign_epi8(cast(other), cast(self))))
        }
        // `psadbw` adds up each eight bytes, which have to be unsigned.
        fn sum_of_bytes(self, quad: usize) -> i32 {
            let eights = _mm256_sad_epu8(cast(self.xor(self.all_u8(128))), cast(self.all_u8(0)));
            let sums: Self = cast(_mm256_add_epi32(eights, _mm256_shuffle_epi32::<0b1110>(eights)));
            sums.lane(4 * quad).cast_signed() - 16 * 128
        }
        fn sum_quad_pairs(self, other: Self) -> Self {
            _mm256_permute2f128_ps::<0x20>(self, other).add_bits(_mm256_permute2f128_ps::<0x31>(self, other))
        }
        fn compress(self, bits: u16) -> Self {
            let lanes = _mm_loadl_epi64(SET_BITS[usize::from(bits % 256)].as_ptr().cast());
            _mm256_permutevar8x32_ps(self, _mm256_cvtepu8_epi32(lanes))
        }
        unsafe fn load_quads(from: impl Fn(usize) -> *const u8) -> Self {
            cast(_mm256_loadu2_m128i(from(1).cast(), from(0).cast()))
        }
        unsafe fn splat_quad(from: *const u8) -> Self { cast(_mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()))) }
        unsafe fn load_quad_pairs(from: impl Fn(usize) -> *const u8) -> Self { Self::read(from(0)) }
        unsafe fn load_i8(from: *const u8) -> Self { cast(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()))) }
    }
}
