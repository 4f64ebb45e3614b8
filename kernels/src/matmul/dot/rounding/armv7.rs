//! Rounding a group on ARMv7.

use super::{GROUP_LEN, Group, ROUNDER, Round, scale_and_inverse};
use crate::simd::armv7::{Armv7, neon};

impl Round for Armv7 {
    /// NEON has no division, so the two of them are left to the compiler, between two passes.
    #[inline(always)]
    unsafe fn round(values: &[f32; GROUP_LEN]) -> Group {
        let (largest, sum): (u32, i32);
        let mut levels = [0; GROUP_LEN];
        // SAFETY: the caller vouches for NEON, and this reads only `values`.
        unsafe {
            neon!(
                ["vldmia {values}, {{d0-d15}}
                .irp four, q0, q1, q2, q3, q4, q5, q6, q7
                    vbic.i32 \\four, #0x80000000
                .endr
                vmax.u32 q0, q0, q4
                vmax.u32 q1, q1, q5
                vmax.u32 q2, q2, q6
                vmax.u32 q3, q3, q7
                vmax.u32 q0, q0, q1
                vmax.u32 q2, q2, q3
                vmax.u32 q0, q0, q2
                vmax.u32 d0, d0, d1
                vpmax.u32 d0, d0, d0
                vmov.32 {largest}, d0[0]"],
                values = in(reg) values.as_ptr(),
                largest = lateout(reg) largest,
            );
        }
        let (scale, inverse) = scale_and_inverse(largest);
        // SAFETY: the caller vouches for NEON; this reads only `values` and writes only `levels`.
        unsafe {
            neon!(
                ["vldmia {values}, {{d0-d15}}
                vdup.32 q8, {inverse}
                vdup.32 q9, {rounder}
                .irp four, q0, q1, q2, q3, q4, q5, q6, q7
                    vmul.f32 \\four, \\four, q8
                .endr
                .irp four, q0, q1, q2, q3, q4, q5, q6, q7
                    vadd.f32 \\four, \\four, q9
                .endr
                vuzp.16 q0, q1
                vuzp.16 q2, q3
                vuzp.16 q4, q5
                vuzp.16 q6, q7
                vmovn.i16 d16, q0
                vmovn.i16 d17, q2
                vmovn.i16 d18, q4
                vmovn.i16 d19, q6
                vpaddl.s8 q0, q8
                vpadal.s8 q0, q9
                vst1.8 {{d16-d19}}, [{levels}]
                vadd.i16 d0, d0, d1
                vpaddl.s16 d0, d0
                vpadd.i32 d0, d0, d0
                vmov.32 {sum}, d0[0]"],
                values = in(reg) values.as_ptr(),
                inverse = in(reg) inverse.to_bits(),
                rounder = in(reg) ROUNDER.to_bits(),
                levels = in(reg) levels.as_mut_ptr(),
                sum = lateout(reg) sum,
            );
        }
        Group { scale, minus_sum: -sum, levels }
    }
}
