//! Rounding on AArch64.

use core::arch::aarch64::*;
use core::{array, mem::transmute};

use super::{GROUP_LEN, Round, Values};
use crate::simd::aarch64::Neon;

impl Round for Neon {
    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn largest(groups: &[Values]) -> u32 {
        let mut largest = [vdupq_n_u32(0); 4];
        for values in groups {
            let magnitudes = load(values).map(|four| vreinterpretq_u32_f32(vabsq_f32(four)));
            let larger = |at: usize| vmaxq_u32(magnitudes[at], magnitudes[at + 4]);
            largest = array::from_fn(|at| vmaxq_u32(largest[at], larger(at)));
        }
        let [a, b, c, d] = largest;
        vmaxvq_u32(vmaxq_u32(vmaxq_u32(a, b), vmaxq_u32(c, d)))
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn levels(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let wide = load(values)
            .map(|four| vreinterpretq_s16_s32(vcvtnq_s32_f32(vmulq_n_f32(four, inverse))));
        let [a, b, c, d] =
            array::from_fn(|at| vreinterpretq_s8_s16(vuzp1q_s16(wide[2 * at], wide[2 * at + 1])));
        let bytes = [vuzp1q_s8(a, b), vuzp1q_s8(c, d)];
        // SAFETY: both types are 32 plain bytes.
        let levels = unsafe { transmute::<[int8x16_t; 2], [i8; GROUP_LEN]>(bytes) };
        (levels, bytes.map(|half| vaddlvq_s8(half)))
    }
}

#[inline(always)]
fn load(values: &Values) -> [float32x4_t; 8] {
    // SAFETY: both types are 32 floats.
    unsafe { transmute::<Values, [float32x4_t; 8]>(*values) }
}
