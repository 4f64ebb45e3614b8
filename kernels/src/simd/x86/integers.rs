//! The same registers, read as bytes, 16-bit words or 32-bit lanes.

use core::arch::asm;
use core::arch::x86_64::*;

use crate::simd::Vector;

/// Declares [`Integers`] from a table. A method is one intrinsic for each width, and a load an expression.
macro_rules! integers {
    (
        methods { $($(#[$doc:meta])* fn $name:ident($($other:ident),*) = $narrow:expr, $wide:expr;)* }
        loads { $($(#[$load_doc:meta])* fn $load:ident $arguments:tt = $narrow_load:expr, $wide_load:expr;)* }
    ) => {
        /// What lets one loop serve both `avx2` and `avx512`. A vector is a row of 128-bit quads.
        /// Where it holds one lane per weight row, quad `q` has rows `4q` to `4q + 3`.
        ///
        /// # Safety
        ///
        /// As for [`Vector`]. A pointer must be valid for the bytes that the method names.
        pub(crate) trait Integers: Vector {
            $($(#[$doc])* fn $name(self, $($other: Self),*) -> Self;)*
            $($(#[$load_doc])* unsafe fn $load $arguments -> Self;)*

            /// In each quad, the lanes of the two in turn.
            #[inline(always)]
            fn zip_lanes(self, other: Self) -> [Self; 2] {
                [self.zip_low_lanes(other), self.zip_high_lanes(other)]
            }

            /// In each quad, the pairs of lanes of the two in turn.
            #[inline(always)]
            fn zip_pairs(self, other: Self) -> [Self; 2] {
                [self.zip_low_pairs(other), self.zip_high_pairs(other)]
            }

            /// Transposes four vectors' lanes, in each quad on its own.
            #[inline(always)]
            fn transpose([a, b, c, d]: [Self; 4]) -> [Self; 4] {
                let ([ab, ab2], [cd, cd2]) = (a.zip_lanes(b), c.zip_lanes(d));
                let ([first, second], [third, fourth]) = (ab.zip_pairs(cd), ab2.zip_pairs(cd2));
                [first, second, third, fourth]
            }

            /// The same 32 bits in every lane.
            #[inline(always)]
            fn all_i32(self, value: i32) -> Self {
                self.all_bits(value.cast_unsigned())
            }

            /// The same 16 bits in every word.
            #[inline(always)]
            fn all_i16(self, value: i16) -> Self {
                self.all_bits(u32::from(value.cast_unsigned()) * 0x0001_0001)
            }

            /// The same value in every byte.
            #[inline(always)]
            fn all_u8(self, value: u8) -> Self {
                self.all_bits(u32::from(value) * 0x0101_0101)
            }
        }

        impl Integers for __m256 {
            intrinsics! {
                $(fn $name(self, $($other: Self),*) -> Self {
                    _mm256_castsi256_ps($narrow(_mm256_castps_si256(self), $(_mm256_castps_si256($other)),*))
                })*
                $(unsafe fn $load $arguments -> Self { _mm256_castsi256_ps($narrow_load) })*
            }
        }

        impl Integers for __m512 {
            intrinsics! {
                $(fn $name(self, $($other: Self),*) -> Self {
                    _mm512_castsi512_ps($wide(_mm512_castps_si512(self), $(_mm512_castps_si512($other)),*))
                })*
                $(unsafe fn $load $arguments -> Self { _mm512_castsi512_ps($wide_load) })*
            }
        }
    };
}

integers! {
    methods {
        fn xor(other) = _mm256_xor_si256, _mm512_xor_si512;
        fn mul_i32(other) = _mm256_mullo_epi32, _mm512_mullo_epi32;
        /// Each lane shifted by that of `counts`. The same constant in all of them costs least.
        fn shift_left(counts) = _mm256_sllv_epi32, _mm512_sllv_epi32;
        fn shift_right(counts) = _mm256_srlv_epi32, _mm512_srlv_epi32;
        fn shift_right_signed(counts) = _mm256_srav_epi32, _mm512_srav_epi32;
        fn add_i16(other) = _mm256_add_epi16, _mm512_add_epi16;
        fn mul_i16(other) = _mm256_mullo_epi16, _mm512_mullo_epi16;
        fn mul_high_u16(other) = mul_high_256, mul_high_512;
        /// For each word, the dot product of its two unsigned bytes and those, signed, of `other`. It
        /// saturates.
        fn dot_bytes(other) = _mm256_maddubs_epi16, _mm512_maddubs_epi16;
        /// For each lane, the dot product of its two signed words and those of `other`.
        fn dot_words(other) = _mm256_madd_epi16, _mm512_madd_epi16;
        /// Each word shifted right by a nibble.
        fn high_nibbles() = _mm256_srli_epi16::<4>, _mm512_srli_epi16::<4>;
        /// Each word's high byte, as the word.
        fn high_bytes() = _mm256_srli_epi16::<8>, _mm512_srli_epi16::<8>;
        /// For each byte of `indices`, that byte of the same quad.
        fn look_up(indices) = _mm256_shuffle_epi8, _mm512_shuffle_epi8;
        fn zip_low_lanes(other) = _mm256_unpacklo_epi32, _mm512_unpacklo_epi32;
        fn zip_high_lanes(other) = _mm256_unpackhi_epi32, _mm512_unpackhi_epi32;
        fn zip_low_pairs(other) = _mm256_unpacklo_epi64, _mm512_unpacklo_epi64;
        fn zip_high_pairs(other) = _mm256_unpackhi_epi64, _mm512_unpackhi_epi64;
        /// The even quads of `self`, then of `other`.
        fn even_quads(other) = _mm256_permute2x128_si256::<0x20>, _mm512_shuffle_i32x4::<0x88>;
        fn odd_quads(other) = _mm256_permute2x128_si256::<0x31>, _mm512_shuffle_i32x4::<0xdd>;
        /// The floats that the int32 lanes stand for.
        fn to_f32() = to_f32_256, to_f32_512;
        /// The same value, of which the compiler then knows nothing. That keeps it from rearranging a
        /// sum, or from turning one shuffle into two.
        fn opaque() = opaque_256, opaque_512;
    }
    loads {
        /// The same 16 bytes in every quad.
        fn splat_quad(from: *const u8) =
            _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast())),
            _mm512_broadcast_i32x4(_mm_loadu_si128(from.cast()));
        /// Half a vector of signed bytes, as words.
        fn load_i8(from: *const u8) =
            _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())),
            _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast()));
        /// Quad `q` is the 16 bytes at `from(q)`.
        fn load_quads(from: impl Fn(usize) -> *const u8) =
            _mm256_loadu2_m128i(from(1).cast(), from(0).cast()),
            _mm512_inserti64x4::<1>(
                _mm512_castsi256_si512(_mm256_loadu2_m128i(from(1).cast(), from(0).cast())),
                _mm256_loadu2_m128i(from(3).cast(), from(2).cast()),
            );
    }
}

/// Defines the methods that no one intrinsic gives.
macro_rules! of_width {
    ($features:literal, $vector:ty, $class:ident, $opaque:ident, $mul_high:ident, $to_f32:ident = $convert:ident, $cast:ident) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $opaque(mut vector: $vector) -> $vector {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} */", inout($class) vector, options(pure, nomem, nostack, preserves_flags)) };
            vector
        }

        /// The intrinsic is spelled as a wide multiply, which the compiler fails to put together again.
        #[inline]
        #[target_feature(enable = $features)]
        fn $mul_high(a: $vector, b: $vector) -> $vector {
            let high;
            // SAFETY: the features have the instruction, which touches only these registers.
            unsafe {
                asm!("vpmulhuw {}, {}, {}", lateout($class) high, in($class) a, in($class) b,
                    options(pure, nomem, nostack, preserves_flags));
            }
            high
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn $to_f32(integers: $vector) -> $vector {
            $cast($convert(integers))
        }
    };
}
of_width!(
    "avx2",
    __m256i,
    ymm_reg,
    opaque_256,
    mul_high_256,
    to_f32_256 = _mm256_cvtepi32_ps,
    _mm256_castps_si256
);
of_width!(
    "avx512f,avx512bw",
    __m512i,
    zmm_reg,
    opaque_512,
    mul_high_512,
    to_f32_512 = _mm512_cvtepi32_ps,
    _mm512_castps_si512
);

/// What only `avx512` has.
pub(crate) trait Wide: Integers {
    /// Adds to each lane the dot product of its four bytes of `unsigned` and of `signed`.
    fn add_dots(self, unsigned: Self, signed: Self) -> Self;
    /// For each byte of `indices`, the byte that its low six bits name.
    fn look_up_64(self, indices: Self) -> Self;
}

impl Wide for __m512 {
    intrinsics! {
        fn add_dots(self, unsigned: Self, signed: Self) -> Self {
            let (unsigned, signed) = (_mm512_castps_si512(unsigned), _mm512_castps_si512(signed));
            _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(self), unsigned, signed))
        }
        fn look_up_64(self, indices: Self) -> Self {
            _mm512_castsi512_ps(_mm512_permutexvar_epi8(_mm512_castps_si512(indices), _mm512_castps_si512(self)))
        }
    }
}
