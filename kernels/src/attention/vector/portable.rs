//! The shapes of tiles on the portable tiers and on `scalar`.

use super::{Dot, Tiling};
use crate::simd::{Scalar, arch};

impl Dot for [f32; 4] {}

/// Small enough for 16 registers of four lanes, or 32 of one.
impl Tiling for Scalar {
    const SCORE_ROWS: usize = 2;
    const BLEND_ROWS: usize = 2;
    const BLEND_CHUNKS: usize = 2;

    #[inline(always)]
    fn compress(self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
        crate::attention::picks::gather(values, bits, positions)
    }
}

arch::on_portable! {
    use crate::simd::{Portable, Quad, Simd, Vector};

    impl Dot for Quad {}

    /// The largest tiles fill the registers with their sums and operands: 12 sums of 16 registers of 256
    /// bits, 16 of 32 of 512 bits, and 8 of 16 of 128 bits, where f16 takes several to convert.
    impl<I: Portable<Register: Dot> + Simd> Tiling for I {
        const SCORE_ROWS: usize = match I::Register::LANES { 16 => 4, 8 => 3, _ => 2 };
        const BLEND_ROWS: usize = match I::Register::LANES { 16 => 4, 8 => 6, _ => 2 };
        const BLEND_CHUNKS: usize = match I::Register::LANES { 16 => 16, 8 => 4, _ => 2 };
        const UNROLL_EXP: bool = I::Register::LANES > 4;
    }
}

arch::on_x86! {
    use core::arch::x86_64::*;

    use crate::simd::{Integers, intrinsics};

    impl Dot for __m256 {}

    /// A vector holds two keys, and the query twice, which a load broadcasts at no cost.
    impl Dot for __m512 {
        intrinsics! {
            unsafe fn load_keys_f16([first, second]: [*const u16; 2]) -> Self {
                _mm512_cvtph_ps(_mm256_loadu2_m128i(second.cast(), first.cast()))
            }
            unsafe fn load_keys(keys: [*const f32; 2]) -> Self { Self::load_quad_pairs(|key| keys[key].cast()) }
            unsafe fn store_scores(self, to: *mut f32) {
                let runs = _mm512_shuffle_f32x4::<0b11_01_10_00>(self, self);
                _mm512_castps512_ps256(runs).add(_mm512_extractf32x8_ps::<1>(runs)).store(to)
            }
        }
    }
}
