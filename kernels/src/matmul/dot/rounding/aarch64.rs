//! Rounding a group on AArch64.

use core::arch::aarch64::*;
use core::{array, mem::transmute};

use super::{GROUP_LEN, Group, Round, scale_and_inverse};
use crate::simd::aarch64::Neon;

impl Round for Neon {
    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn round(values: &[f32; GROUP_LEN]) -> Group {
        // SAFETY: both types are 32 floats.
        let values = unsafe { transmute::<[f32; GROUP_LEN], [float32x4_t; 8]>(*values) };
        let magnitudes = values.map(|four| vreinterpretq_u32_f32(vabsq_f32(four)));
        let [a, b, c, d] = array::from_fn(|at| vmaxq_u32(magnitudes[at], magnitudes[at + 4]));
        let (scale, inverse) =
            scale_and_inverse(vmaxvq_u32(vmaxq_u32(vmaxq_u32(a, b), vmaxq_u32(c, d))));

        let wide =
            values.map(|four| vreinterpretq_s16_s32(vcvtnq_s32_f32(vmulq_n_f32(four, inverse))));
        let [a, b, c, d] =
            array::from_fn(|at| vreinterpretq_s8_s16(vuzp1q_s16(wide[2 * at], wide[2 * at + 1])));
        let bytes = [vuzp1q_s8(a, b), vuzp1q_s8(c, d)];
        let minus_sum = -i32::from(vaddvq_s16(vpadalq_s8(vpaddlq_s8(bytes[0]), bytes[1])));
        // SAFETY: both types are 32 plain bytes.
        let levels = unsafe { transmute::<[int8x16_t; 2], [i8; GROUP_LEN]>(bytes) };
        Group { scale, minus_sum, levels }
    }
}
