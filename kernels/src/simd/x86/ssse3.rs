//! The `ssse3` tier: 16 registers of 128 bits, with no f16 conversion, blend or fused multiply-add.

use core::arch::{asm, x86_64::*};
use core::mem::transmute as cast;

use crate::simd::portable::{Multiplier, Portable, from_f16, to_f16};
use crate::simd::{CHUNK, Integers, Simd, Vector, unroll};

token!(Ssse3: __m128, "ssse3");

impl Portable for Ssse3 {
    const MULTIPLIER: Multiplier = Multiplier::BytePairs;
    type Narrow = Self;
}

impl Simd for Ssse3 {
    type Wide = [__m128; 4];

    intrinsics! {
        fn less_bits(self, values: Self::Wide, limit: Self::Wide) -> u16 {
            let less = |part: usize| _mm_cmplt_ps(values[part], limit[part]);
            _mm_movemask_epi8(cast(Integers::narrow_to_bytes([less(0), less(1), less(2), less(3)]))) as u16
        }
        // Each byte goes to the top of its lane, from where a shift extends its sign.
        fn load_bytes(self, bytes: &[i8; CHUNK]) -> Self::Wide {
            let bytes = __m128::read(bytes.as_ptr().cast());
            let [low, high] = bytes.zip::<1>(bytes);
            let mut floats: Self::Wide = cast([low.zip::<2>(low), high.zip::<2>(high)]);
            for four in &mut floats {
                *four = four.shift_right_signed(24).to_f32();
            }
            floats
        }
        fn truncate_to_bytes(self, values: Self::Wide) -> [i8; CHUNK] {
            cast(__m128::narrow_to_bytes(values.truncate_to_bits()))
        }
    }
}

impl Vector for __m128 {
    const LANES: usize = 4;

    one_intrinsic! {
        add(other) = _mm_add_ps;
        sub(other) = _mm_sub_ps;
        mul(other) = _mm_mul_ps;
        and_bits(other) = _mm_and_ps;
        or_bits(other) = _mm_or_ps;
        add_bits(other) = _mm_add_epi32;
        bits_to_exponent() = _mm_slli_epi32::<23>;
        truncate_to_bits() = _mm_cvttps_epi32;
    }

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { _mm_set1_ps(value) }
        unsafe fn load(from: *const f32) -> Self { _mm_loadu_ps(from) }
        unsafe fn store(self, to: *mut f32) { _mm_storeu_ps(to, self) }
        unsafe fn load_f16(from: *const u16) -> Self { from_f16(Self::load_bf16(from)) }
        unsafe fn load_bf16(from: *const u16) -> Self { Self::splat(0.0).zip::<2>(cast(_mm_loadl_epi64(from.cast())))[0] }
        unsafe fn store_f16(self, to: *mut u16) { _mm_storel_epi64(to.cast(), cast(to_f16(self))) }
        fn max(self, other: Self) -> Self { _mm_max_ps(self, other.min_f32(self.all(f32::INFINITY))) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            let less = _mm_cmplt_ps(self, limit);
            less.and_bits(then).or_bits(_mm_andnot_ps(less, otherwise))
        }
    }
}

in_assembly!("sse2", __m128, xmm_reg, "pmulhuw {}, {}", overwritten);

impl Integers for __m128 {
    type Quad = __m128;

    one_intrinsic! {
        xor(other) = _mm_xor_si128;
        sub_i32(other) = _mm_sub_epi32;
        equal_bytes(other) = _mm_cmpeq_epi8;
        to_f32() = _mm_cvtepi32_ps;
        round_to_i32() = _mm_cvtps_epi32;
        min_f32(other) = _mm_min_ps;
        add_i16(other) = _mm_add_epi16;
        sub_i16(other) = _mm_sub_epi16;
        mul_i16(other) = _mm_mullo_epi16;
        mul_high_u16(other) = mul_high;
        add_i8(other) = _mm_add_epi8;
        with_signs(other) = _mm_sign_epi8;
        average_u8(other) = _mm_avg_epu8;
        dot_bytes(signed) = _mm_maddubs_epi16;
        dot_words(other) = _mm_madd_epi16;
        look_up(indices) = _mm_shuffle_epi8;
        opaque() = opaque;
    }

    shared! {
        shifts {
            shift_left = _mm_sll_epi32;
            shift_right = _mm_srl_epi32;
            shift_right_signed = _mm_sra_epi32;
            shift_words_left = _mm_sll_epi16;
            shift_words_right = _mm_srl_epi16;
            shift_words_right_signed = _mm_sra_epi16;
        }
        zips {
            1 = _mm_unpacklo_epi8, _mm_unpackhi_epi8;
            2 = _mm_unpacklo_epi16, _mm_unpackhi_epi16;
            4 = _mm_unpacklo_epi32, _mm_unpackhi_epi32;
            8 = _mm_unpacklo_epi64, _mm_unpackhi_epi64;
        }
        packs { _mm_packs_epi32, _mm_packs_epi16 }
        shuffle { _mm_shuffle_ps }
    }

    intrinsics! {
        fn keep_if_any(self, mask: Self) -> Self { cast(_mm_sign_epi32(cast(self), cast(self.and_bits(mask)))) }
        fn dot_signed_bytes(self, other: Self) -> Self {
            cast(_mm_maddubs_epi16(_mm_abs_epi8(cast(self)), _mm_sign_epi8(cast(other), cast(self))))
        }
        // `psadbw` adds up each eight bytes, which have to be unsigned.
        fn sum_of_bytes(self, quad: usize) -> i32 {
            let eights = _mm_sad_epu8(cast(self.xor(self.all_u8(128))), cast(self.all_u8(0)));
            let sums: Self = cast(_mm_add_epi32(eights, _mm_shuffle_epi32::<0b1110>(eights)));
            sums.lane(4 * quad).cast_signed() - 16 * 128
        }
        // Left to itself, the compiler takes three instructions for each word.
        unsafe fn load_words(from: impl Fn(usize) -> *const u16) -> Self {
            let mut words = _mm_setzero_ps();
            unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7] {
                words = cast::<_, Self>(_mm_insert_epi16::<{ AT as i32 }>(cast(words), from(AT).read().into())).opaque();
            });
            words
        }
        unsafe fn load_i8(from: *const u8) -> Self {
            let bytes: Self = cast(_mm_loadl_epi64(from.cast()));
            bytes.zip::<1>(bytes)[0].shift_words_right_signed(8)
        }
    }
}
