//! Tiles for AVX2 and AVX-512.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::{Dot, Tiling};
use crate::simd::x86::{Avx2, Avx512};
use crate::simd::{CHUNK, Vector, intrinsics};

/// Adds neighbouring lanes, within each 128 bits those of `a` and then those of `b`, as `haddps` would.
#[inline(always)]
fn pairwise(a: __m512, b: __m512) -> __m512 {
    // SAFETY: the vectors prove the CPU.
    unsafe {
        _mm512_add_ps(
            _mm512_shuffle_ps::<0b10_00_10_00>(a, b),
            _mm512_shuffle_ps::<0b11_01_11_01>(a, b),
        )
    }
}

impl Dot for __m256 {
    intrinsics! {
        fn fold([a, b, c, d]: [Self; 4]) -> Self {
            _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d))
        }
        unsafe fn store_scores(self, to: *mut f32) {
            let high = _mm256_extractf128_ps::<1>(self);
            _mm_storeu_ps(to, _mm_add_ps(_mm256_castps256_ps128(self), high))
        }
    }
}

/// A vector holds two keys, and the query twice, which a load broadcasts at no cost.
impl Dot for __m512 {
    intrinsics! {
        unsafe fn load_keys_f16([first, second]: [*const u16; 2]) -> Self {
            _mm512_cvtph_ps(_mm256_loadu2_m128i(second.cast(), first.cast()))
        }
        unsafe fn load_keys([first, second]: [*const f32; 2]) -> Self {
            let low = _mm512_castps256_ps512(_mm256_loadu_ps(first));
            _mm512_insertf32x8::<1>(low, _mm256_loadu_ps(second))
        }
        fn fold([a, b, c, d]: [Self; 4]) -> Self { pairwise(pairwise(a, b), pairwise(c, d)) }
        unsafe fn store_scores(self, to: *mut f32) {
            let runs = _mm512_shuffle_f32x4::<0b11_01_10_00>(self, self);
            _mm512_castps512_ps256(runs).add(_mm512_extractf32x8_ps::<1>(runs)).store(to)
        }
    }
}

/// For each byte, the indexes of its set bits.
static SET_BITS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < table.len() {
        let (mut rest, mut count) = (byte, 0);
        while rest != 0 {
            table[byte][count] = rest.trailing_zeros() as u8;
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        byte += 1;
    }
    table
};

/// The largest tiles have 12 sums, which with their operands fill the 16 registers.
impl Tiling for Avx2 {
    type Dot = __m256;
    const SCORE_ROWS: usize = 3;
    const BLEND_ROWS: usize = 6;
    const BLEND_CHUNKS: usize = 4;
    const UNROLL_EXP: bool = true;

    #[inline(always)]
    fn compress(self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
        let len = bits.len() * CHUNK;
        let (values, positions) = (values[..len].as_mut_ptr(), positions[..len].as_mut_ptr());
        let mut count = 0;
        for (chunk, bits) in bits.iter().enumerate() {
            for (half, bits) in bits.to_le_bytes().into_iter().enumerate() {
                let first = chunk * CHUNK + half * 8;
                // SAFETY: `self` proves the CPU. `count` never passes `first`, and 8 more lie within `len`.
                unsafe {
                    let lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64(
                        SET_BITS[usize::from(bits)].as_ptr().cast(),
                    ));
                    let picked =
                        _mm256_permutevar8x32_ps(_mm256_loadu_ps(values.add(first)), lanes);
                    _mm256_storeu_ps(values.add(count), picked);
                    let indexes = _mm256_add_epi32(lanes, _mm256_set1_epi32(first as i32));
                    _mm256_storeu_si256(positions.add(count).cast(), indexes);
                }
                count += bits.count_ones() as usize;
            }
        }
        count
    }
}

impl Tiling for Avx512 {
    type Dot = __m512;
    const SCORE_ROWS: usize = 4;
    const BLEND_ROWS: usize = 4;
    const BLEND_CHUNKS: usize = 16;
    const UNROLL_EXP: bool = true;

    #[inline(always)]
    fn compress(self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
        let len = bits.len() * CHUNK;
        let (values, positions) = (values[..len].as_mut_ptr(), positions[..len].as_mut_ptr());
        let mut count = 0;
        // SAFETY: `self` proves the CPU. `count` never passes the chunk in hand, which lies within `len`.
        unsafe {
            let mut indexes = transmute::<[u32; CHUNK], __m512i>([
                0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
            ]);
            for (chunk, &bits) in bits.iter().enumerate() {
                // Compressing straight to memory is very slow on Zen 4.
                let picked =
                    _mm512_maskz_compress_ps(bits, _mm512_loadu_ps(values.add(chunk * CHUNK)));
                _mm512_storeu_ps(values.add(count), picked);
                _mm512_storeu_si512(
                    positions.add(count).cast(),
                    _mm512_maskz_compress_epi32(bits, indexes),
                );
                indexes = _mm512_add_epi32(indexes, _mm512_set1_epi32(CHUNK as i32));
                count += bits.count_ones() as usize;
            }
        }
        count
    }
}
