//! Integer sums on AVX2 and AVX-512. The keys are transposed, so that no sum has to cross lanes.

use core::arch::x86_64::*;

use super::{Rounded, Sums};
use crate::simd::Vector;
use crate::simd::x86::{Avx2, Avx512, Integers, Wide};

/// Lane k of vector i holds levels 4 i to 4 i + 3 of key k.
///
/// # Safety
///
/// As for [`Sums::levels`], and the CPU must have the vectors.
#[inline(always)]
unsafe fn transposed<V: Integers>(start: impl Fn(usize) -> *const u8) -> [V; 8] {
    // SAFETY: passed on from the caller.
    unsafe {
        let mut halves = [[V::splat(0.0); 4]; 2];
        for (half, vectors) in halves.iter_mut().enumerate() {
            for (key, vector) in vectors.iter_mut().enumerate() {
                *vector = V::load_quads(
                    #[inline(always)]
                    |quad| start(4 * quad + key).add(16 * half),
                );
            }
        }
        let ([a, b, c, d], [e, f, g, h]) = (V::transpose(halves[0]), V::transpose(halves[1]));
        [a, b, c, d, e, f, g, h]
    }
}

#[inline(always)]
fn four_levels(query: &Rounded, index: usize) -> i32 {
    i32::from_ne_bytes(query.levels.as_chunks().0[index].map(i8::cast_unsigned))
}

/// The query takes the key's sign, which suits a key of -128: 4 operations for 32 products.
impl Sums for Avx2 {
    type Floats = __m256;
    type Levels = [__m256; 8];

    #[inline(always)]
    unsafe fn levels(self, start: impl Fn(usize) -> *const u8) -> Self::Levels {
        // SAFETY: passed on from the caller, and `self` proves the CPU.
        unsafe { transposed(start) }
    }

    #[inline(always)]
    fn sums(self, keys: &Self::Levels, query: &Rounded) -> __m256 {
        // SAFETY: `self` proves the CPU.
        unsafe {
            let mut sums = _mm256_setzero_si256();
            for (index, &keys) in keys.iter().enumerate() {
                let keys = _mm256_castps_si256(keys);
                let signed = _mm256_sign_epi8(_mm256_set1_epi32(four_levels(query, index)), keys);
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(keys), signed);
                sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
            _mm256_cvtepi32_ps(sums)
        }
    }
}

/// Each key gains 128 to become unsigned, which the sums start by taking off.
impl Sums for Avx512 {
    type Floats = __m512;
    type Levels = [__m512; 8];

    #[inline(always)]
    unsafe fn levels(self, start: impl Fn(usize) -> *const u8) -> Self::Levels {
        // SAFETY: passed on from the caller, and `self` proves the CPU.
        let mut levels: Self::Levels = unsafe { transposed(start) };
        for levels in &mut levels {
            *levels = levels.xor(levels.all_u8(0x80));
        }
        levels
    }

    #[inline(always)]
    fn sums(self, keys: &Self::Levels, query: &Rounded) -> __m512 {
        let mut sums = [keys[0].all_i32(-128 * query.sum), keys[0].all_i32(0)];
        for (index, &keys) in keys.iter().enumerate() {
            sums[index % 2] =
                sums[index % 2].add_dots(keys, keys.all_i32(four_levels(query, index)));
        }
        sums[0].add_bits(sums[1]).to_f32()
    }
}
