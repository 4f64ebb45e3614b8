//! The `avx512` tier: 32 registers of 512 bits.

use core::arch::{asm, x86_64::*};
use core::mem::transmute as cast;

use super::avx2::Avx2;
use crate::simd::portable::{Multiplier, Portable, Two};
use crate::simd::{CHUNK, Integers, Simd, Vector};

token!(Avx512: __m512, "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512vbmi");

impl Portable for Avx512 {
    const MULTIPLIER: Multiplier = Multiplier::ByteFours;
    type Narrow = Avx2;

    intrinsics! {
        fn add_byte_dots(self, sums: __m512, bytes: Two<Self>) -> __m512 {
            cast(_mm512_dpbusd_epi32(cast(sums), cast(bytes[0]), cast(bytes[1])))
        }
        fn add_word_dots(self, sums: __m512, words: Two<Self>) -> __m512 {
            cast(_mm512_dpwssd_epi32(cast(sums), cast(words[0]), cast(words[1])))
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
        fn truncate_to_bytes(self, values: __m512) -> [i8; CHUNK] { cast(_mm512_cvtepi32_epi8(_mm512_cvttps_epi32(values))) }
    }
}

impl Vector for __m512 {
    const LANES: usize = 16;

    one_intrinsic! {
        add(other) = _mm512_add_ps;
        sub(other) = _mm512_sub_ps;
        mul(other) = _mm512_mul_ps;
        and_bits(other) = _mm512_and_ps;
        or_bits(other) = _mm512_or_ps;
        add_bits(other) = _mm512_add_epi32;
        bits_to_exponent() = _mm512_slli_epi32::<23>;
        truncate_to_bits() = _mm512_cvttps_epi32;
    }

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
        unsafe fn load(from: *const f32) -> Self { _mm512_loadu_ps(from) }
        unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self) }
        unsafe fn load_f16(from: *const u16) -> Self { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        unsafe fn load_bf16(from: *const u16) -> Self {
            cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))))
        }
        unsafe fn store_f16(self, to: *mut u16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn max(self, other: Self) -> Self { _mm512_max_ps(self, other.min_f32(self.all(f32::INFINITY))) }
        fn add_exact_product(self, a: Self, b: Self) -> Self { _mm512_fmadd_ps(a, b, self) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            _mm512_mask_blend_ps(_mm512_cmplt_ps_mask(self, limit), otherwise, then)
        }
    }
}

in_assembly!("avx512f,avx512bw", __m512, zmm_reg, "vpmulhuw {}, {}, {}", kept);

impl Integers for __m512 {
    type Quad = __m128;

    one_intrinsic! {
        xor(other) = _mm512_xor_si512;
        sub_i32(other) = _mm512_sub_epi32;
        mul_i32(other) = _mm512_mullo_epi32;
        max_u32(other) = _mm512_max_epu32;
        to_f32() = _mm512_cvtepi32_ps;
        round_to_i32() = _mm512_cvtps_epi32;
        min_f32(other) = _mm512_min_ps;
        add_i16(other) = _mm512_add_epi16;
        sub_i16(other) = _mm512_sub_epi16;
        mul_i16(other) = _mm512_mullo_epi16;
        mul_high_u16(other) = mul_high;
        add_i8(other) = _mm512_add_epi8;
        average_u8(other) = _mm512_avg_epu8;
        dot_bytes(signed) = _mm512_maddubs_epi16;
        dot_words(other) = _mm512_madd_epi16;
        look_up(indices) = _mm512_shuffle_epi8;
        opaque() = opaque;
    }

    shared! {
        shifts {
            shift_left = _mm512_sll_epi32;
            shift_right = _mm512_srl_epi32;
            shift_right_signed = _mm512_sra_epi32;
            shift_words_left = _mm512_sll_epi16;
            shift_words_right = _mm512_srl_epi16;
            shift_words_right_signed = _mm512_sra_epi16;
        }
        zips {
            1 = _mm512_unpacklo_epi8, _mm512_unpackhi_epi8;
            2 = _mm512_unpacklo_epi16, _mm512_unpackhi_epi16;
            4 = _mm512_unpacklo_epi32, _mm512_unpackhi_epi32;
            8 = _mm512_unpacklo_epi64, _mm512_unpackhi_epi64;
        }
        packs { _mm512_packs_epi32, _mm512_packs_epi16 }
        shuffle { _mm512_shuffle_ps }
    }

    intrinsics! {
        fn keep_if_any(self, mask: Self) -> Self { _mm512_maskz_mov_ps(_mm512_test_epi32_mask(cast(self), cast(mask)), self) }
        fn with_signs(self, other: Self) -> Self {
            cast(_mm512_mask_sub_epi8(cast(self), _mm512_movepi8_mask(cast(other)), _mm512_setzero_si512(), cast(self)))
        }
        fn largest_lane(self) -> u32 { _mm512_reduce_max_epu32(cast(self)) }
        // `vpermb` needs no mask: the two bits above a nibble only choose among equal quads.
        fn look_up_nibbles(self, bytes: Self) -> Self { cast(_mm512_permutexvar_epi8(cast(bytes), cast(self))) }
        // Two vectors of indices become one of bytes. `vpermi2b` takes the low seven bits of each, and replaces it
        // only where its mask is set. Its latency is hidden by the other vectors.
        fn look_up_words(indices: [Self; 8], planes: [&[u8]; 2]) -> [Self; 8] {
            let merge = |even: Self, odd: Self| _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, cast(even), cast(odd));
            let (mut pages, mut found) = ([_mm512_setzero_si512(); 4], [[_mm512_setzero_si512(); 2]; 4]);
            for (at, [first, second]) in indices.as_chunks().0.iter().enumerate() {
                pages[at] = merge(first.shift_words_right(7), second.add_i16(*second));
                found[at] = [merge(*first, second.shift_words_left(8)); 2];
            }
            for page in 0..planes[0].len() / 128 {
                for (pages, found) in pages.iter().zip(&mut found) {
                    let on_page = _mm512_cmpeq_epi8_mask(*pages, _mm512_set1_epi8(page as i8));
                    for (found, plane) in found.iter_mut().zip(planes) {
                        let [low, high]: [__m512i; 2] = cast(plane.as_chunks::<128>().0[page]);
                        *found = _mm512_mask2_permutex2var_epi8(low, *found, on_page, high);
                    }
                }
            }
            for pair in &mut found {
                let [low, high]: [Self; 2] = cast(*pair);
                *pair = [merge(low, high.shift_words_left(8)), merge(low.shift_words_right(8), high)];
            }
            cast(found)
        }
        fn sum_quad_pairs(self, other: Self) -> Self {
            _mm512_shuffle_f32x4::<0x88>(self, other).add_bits(_mm512_shuffle_f32x4::<0xdd>(self, other))
        }
        fn compress(self, bits: u16) -> Self { _mm512_maskz_compress_ps(bits, self) }
        unsafe fn load_quads(from: impl Fn(usize) -> *const u8) -> Self {
            let (low, high) = (__m256::load_quads(&from), __m256::load_quads(|quad| from(2 + quad)));
            _mm512_insertf32x8::<1>(_mm512_castps256_ps512(low), high)
        }
        unsafe fn splat_quad(from: *const u8) -> Self { cast(_mm512_broadcast_i32x4(_mm_loadu_si128(from.cast()))) }
        unsafe fn load_quad_pairs(from: impl Fn(usize) -> *const u8) -> Self {
            _mm512_insertf32x8::<1>(_mm512_castps256_ps512(__m256::read(from(0))), __m256::read(from(1)))
        }
        unsafe fn load_i8(from: *const u8) -> Self { cast(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast()))) }
    }
}
