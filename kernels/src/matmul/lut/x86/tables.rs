//! Building tables on x86-64.

use core::arch::x86_64::*;

use crate::matmul::lut::Scheme;
use crate::matmul::lut::expand::{Words, expand};
use crate::matmul::lut::tables::Builder;
use crate::simd::intrinsics;
use crate::simd::x86::{Avx2, Avx512, Integers};

/// The largest of a block's widths, lane by lane, on vectors of `$lanes` floats. Two shuffles part
/// the even and the odd elements of two vectors, so that one add gives the sums of all their pairs.
macro_rules! widest_lanes {
    ($block:ident, $lanes:literal, $magnitudes:expr, $shuffle:ident, $add:ident, $max:expr) => {{
        let pairs = |a, b| $add($shuffle::<0x88>(a, b), $shuffle::<0xdd>(a, b));
        let widths = $block.chunks_exact(4 * $lanes).map(|values| {
            let at = |vector: usize| $magnitudes(values.as_ptr().add($lanes * vector));
            let (first, second) = (pairs(at(0), at(1)), pairs(at(2), at(3)));
            if S::SIGNS { pairs(first, second) } else { $max(first, second) }
        });
        widths.reduce($max).unwrap_unchecked()
    }};
}

impl Builder for Avx2 {
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        // SAFETY: a block is one or more whole chunks, and each load is within one.
        let widest = unsafe {
            let magnitudes = |at| _mm256_andnot_ps(_mm256_set1_ps(-0.0), _mm256_loadu_ps(at));
            let max = |a, b| {
                _mm256_castsi256_ps(_mm256_max_epu32(
                    _mm256_castps_si256(a),
                    _mm256_castps_si256(b),
                ))
            };
            widest_lanes!(block, 8, magnitudes, _mm256_shuffle_ps, _mm256_add_ps, max)
        };
        let bits = _mm256_castps_si256(widest);
        let four = _mm_max_epu32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256::<1>(bits));
        let two = _mm_max_epu32(four, _mm_shuffle_epi32::<0x4e>(four));
        _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_shuffle_epi32::<0xb1>(two))).cast_unsigned()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        let mut sums = [0; 16];
        for (sums, values) in sums.chunks_exact_mut(8).zip(rounded.chunks_exact(128)) {
            // SAFETY: the loads and the store are within one chunk each.
            unsafe {
                let at = |sub| _mm256_loadu_si256(values.as_ptr().cast::<__m256i>().add(sub));
                // Two values add up to at most a width, and four to two widths, which is 21,504.
                let two = |sub| _mm256_hadd_epi16(at(sub), at(sub + 1));
                let four = |sub| {
                    _mm256_madd_epi16(
                        _mm256_hadd_epi16(two(sub), two(sub + 2)),
                        _mm256_set1_epi16(1),
                    )
                };
                let (first, second) = (four(0), four(4));
                let low = _mm256_permute2x128_si256::<0x20>(first, second);
                let high = _mm256_permute2x128_si256::<0x31>(first, second);
                _mm256_storeu_si256(sums.as_mut_ptr().cast(), _mm256_add_epi32(low, high));
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        // SAFETY: passed on from the caller.
        unsafe { expand::<S, __m256>(rounded, starts, 128, tables) }
    }
}

impl Builder for Avx512 {
    const SUB_SCALED_ZERO: i16 = 0;

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        // SAFETY: a block is one or more whole chunks, and each load is within one.
        let widest = unsafe {
            let magnitudes = |at| _mm512_abs_ps(_mm512_loadu_ps(at));
            let max = |a, b| {
                _mm512_castsi512_ps(_mm512_max_epu32(
                    _mm512_castps_si512(a),
                    _mm512_castps_si512(b),
                ))
            };
            widest_lanes!(block, 16, magnitudes, _mm512_shuffle_ps, _mm512_add_ps, max)
        };
        _mm512_reduce_max_epu32(_mm512_castps_si512(widest))
    }

    #[inline(always)]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        // SAFETY: this tier includes AVX2.
        unsafe { Avx2::sub_sums(rounded) }
    }

    #[inline(always)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        let zero = if S::SIGNS { 128 } else { Self::SUB_SCALED_ZERO };
        // SAFETY: passed on from the caller.
        unsafe { expand::<S, __m512>(rounded, starts, zero, tables) }
    }
}

impl<V: Integers> Words for V {
    const LANES: usize = V::LANES / 4;

    intrinsics! {
        unsafe fn load_lanes(from: *const i16, stride: usize) -> Self {
            Self::load_quads(|quad| from.add(quad * stride).cast())
        }
        unsafe fn repeat(lane: [i16; 8]) -> Self { Self::splat_quad(lane.as_ptr().cast()) }
        unsafe fn spread(self, index: usize) -> Self {
            self.look_up(self.all_i16(0x0100 + 0x0202 * index as i16).opaque())
        }
        unsafe fn add(self, other: Self) -> Self { self.add_i16(other) }
        unsafe fn mul(self, other: Self) -> Self { self.mul_i16(other) }
        unsafe fn store_tables(even: Self, odd: Self, to: *mut u8) {
            even.high_bytes().or_bits(odd.and_bits(odd.all_i16(-256))).store(to.cast())
        }
    }
}
