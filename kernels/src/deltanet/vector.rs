//! The loops over the state, written once for every tier that has intrinsics.

use super::tile::{Channels, LARGE_ENOUGH, TILE_ROWS, Tile};
use crate::simd::{CHUNK, Chunk, Scalar, Simd, Vector, prefetch};

/// The steps that differ between tiers.
trait Parts: Simd {
    /// A chunk, or half of one where the sums of a tile would not fit the registers.
    type Part: Vector;

    /// Zero in the lanes that have neither bit of [`LARGE_ENOUGH`].
    fn flushed(self, values: Self::Part) -> Self::Part;
    /// For each row, adds the halves of its lanes down to four, and those pairwise.
    fn totals(self, sums: [Self::Part; TILE_ROWS]) -> [f32; TILE_ROWS];
}

/// A vector of the state costs 7 operations here and 2 in `write`. No product is exact, so none is fused.
impl<S: Parts> Tile for S {
    type Floats = S::Wide;

    #[inline(always)]
    fn decay_and_read(self, rows: &mut [Chunk], token: &[Channels]) -> [[f32; TILE_ROWS]; 2] {
        let (pitch, rows) =
            (token.len() * CHUNK, rows[..TILE_ROWS * token.len()].as_mut_ptr().cast::<f32>());
        // SAFETY: `self` proves the CPU, and each access is to a part of a chunk that was just sliced.
        unsafe {
            let zeros = [S::Part::splat(0.0); TILE_ROWS];
            let mut totals = [zeros; 2];
            for lane in (0..CHUNK).step_by(S::Part::LANES) {
                let part = |chunk: &Chunk| chunk.as_ptr().add(lane);
                let mut sums = [zeros; 2];
                for (chunk, channels) in token.iter().enumerate() {
                    let (start, mut tile) = (rows.add(chunk * CHUNK + lane), zeros);
                    let ahead =
                        rows.wrapping_add(CHUNK * pitch + (chunk * CHUNK + lane) * TILE_ROWS);
                    prefetch(ahead.cast(), TILE_ROWS * size_of::<S::Part>());
                    let decay = S::Part::load(part(&channels.decay));
                    for (row, values) in tile.iter_mut().enumerate() {
                        *values = self.flushed(S::Part::load(start.add(row * pitch)).mul(decay));
                    }
                    for (row, values) in tile.iter().enumerate() {
                        values.store(start.add(row * pitch));
                    }
                    sums[0] =
                        sums[0].add(tile.mul([S::Part::load(part(&channels.key)); TILE_ROWS]));
                    sums[1] =
                        sums[1].add(tile.mul([S::Part::load(part(&channels.query)); TILE_ROWS]));
                }
                totals = if lane == 0 { sums } else { totals.add(sums) };
            }
            [self.totals(totals[0]), self.totals(totals[1])]
        }
    }

    #[inline(always)]
    fn write(self, rows: &mut [Chunk], token: &[Channels], deltas: &[f32; TILE_ROWS]) {
        let (width, rows) = (token.len(), rows[..TILE_ROWS * token.len()].as_mut_ptr());
        for (chunk, channels) in token.iter().enumerate() {
            let mut tile = [self.load(&channels.key); TILE_ROWS];
            // SAFETY: each row has this chunk.
            unsafe {
                for (row, values) in tile.iter_mut().enumerate() {
                    *values = self
                        .load(&*rows.add(row * width + chunk))
                        .add(values.mul(self.splat(deltas[row])));
                }
                for (row, values) in tile.iter().enumerate() {
                    values.store(rows.add(row * width + chunk).cast());
                }
            }
        }
    }
}

impl Parts for Scalar {
    type Part = [f32; 8];

    #[inline(always)]
    fn flushed(self, values: Self::Part) -> Self::Part {
        values.map(|value| if value.to_bits() & LARGE_ENOUGH == 0 { 0.0 } else { value })
    }

    #[inline(always)]
    fn totals(self, sums: [Self::Part; TILE_ROWS]) -> [f32; TILE_ROWS] {
        sums.map(|[a, b, c, d, e, f, g, h]| ((a + e) + (b + f)) + ((c + g) + (d + h)))
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86 {
    use core::arch::x86_64::*;
    use core::mem::transmute;

    use super::{LARGE_ENOUGH, Parts, TILE_ROWS};
    use crate::simd::x86::{Avx2, Avx512};
    use crate::simd::{Vector, intrinsics};

    /// [`Parts::totals`] from eight lanes.
    #[inline(always)]
    fn totals([a, b, c, d]: [__m256; TILE_ROWS]) -> [f32; TILE_ROWS] {
        // SAFETY: the vectors prove the CPU.
        unsafe {
            let ac = _mm256_permute2f128_ps::<0x20>(a, c).add(_mm256_permute2f128_ps::<0x31>(a, c));
            let bd = _mm256_permute2f128_ps::<0x20>(b, d).add(_mm256_permute2f128_ps::<0x31>(b, d));
            let pairs = _mm256_hadd_ps(ac, bd);
            transmute(_mm_hadd_ps(_mm256_castps256_ps128(pairs), _mm256_extractf128_ps::<1>(pairs)))
        }
    }

    impl Parts for Avx2 {
        type Part = __m256;

        intrinsics! {
            fn flushed(self, values: __m256) -> __m256 {
                let large = _mm256_castps_si256(values.and_bits(values.all_bits(LARGE_ENOUGH)));
                _mm256_castsi256_ps(_mm256_sign_epi32(_mm256_castps_si256(values), large))
            }
            fn totals(self, sums: [__m256; TILE_ROWS]) -> [f32; TILE_ROWS] { totals(sums) }
        }
    }

    impl Parts for Avx512 {
        type Part = __m512;

        intrinsics! {
            fn flushed(self, values: __m512) -> __m512 {
                let bits = _mm512_castps_si512(values.all_bits(LARGE_ENOUGH));
                _mm512_maskz_mov_ps(_mm512_test_epi32_mask(_mm512_castps_si512(values), bits), values)
            }
            fn totals(self, sums: [__m512; TILE_ROWS]) -> [f32; TILE_ROWS] {
                let mut halves = [_mm256_setzero_ps(); TILE_ROWS];
                for (half, &sums) in halves.iter_mut().zip(&sums) {
                    *half = _mm512_castps512_ps256(sums).add(_mm512_extractf32x8_ps::<1>(sums));
                }
                totals(halves)
            }
        }
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod aarch64 {
    use core::arch::aarch64::*;

    use super::{LARGE_ENOUGH, Parts, TILE_ROWS};
    use crate::simd::aarch64::Neon;
    use crate::simd::{Vector, intrinsics};

    impl Parts for Neon {
        type Part = [float32x4_t; 2];

        intrinsics! {
            fn flushed(self, values: Self::Part) -> Self::Part {
                values.map(|four| {
                    let large = vtstq_u32(vreinterpretq_u32_f32(four), vdupq_n_u32(LARGE_ENOUGH));
                    four.and_bits(vreinterpretq_f32_u32(large))
                })
            }
            fn totals(self, sums: [Self::Part; TILE_ROWS]) -> [f32; TILE_ROWS] {
                let [a, b, c, d] = sums.map(|[low, high]| low.add(high));
                core::mem::transmute::<float32x4_t, [f32; 4]>(vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)))
            }
        }
    }
}
