//! Rounding on ARMv7. NEON has no division, so those are left to the compiler, between the passes.

use crate::matmul::dot::rounding::{GROUP_LEN, Round, Values};
use crate::simd::ROUNDER;
use crate::simd::armv7::{Armv7, neon};

impl Round for Armv7 {
    #[inline(always)]
    unsafe fn largest(groups: &[Values]) -> u32 {
        let largest;
        // SAFETY: the caller vouches for NEON and for one group or more, and this reads only them.
        unsafe {
            neon!(
                ["vmov.i32 q8, #0
            2:
                vldmia {values}!, {{d0-d15}}
                .irp four, q0, q1, q2, q3, q4, q5, q6, q7
                    vbic.i32 \\four, #0x80000000
                .endr
                vmax.u32 q0, q0, q4
                vmax.u32 q1, q1, q5
                vmax.u32 q2, q2, q6
                vmax.u32 q3, q3, q7
                vmax.u32 q0, q0, q8
                vmax.u32 q1, q1, q2
                vmax.u32 q0, q0, q3
                subs {count}, {count}, #1
                vmax.u32 q8, q0, q1
                bne 2b
                vmax.u32 d0, d16, d17
                vpmax.u32 d0, d0, d0
                vmov.32 {count}, d0[0]"],
                values = inout(reg) groups.as_ptr() => _,
                count = inout(reg) groups.len() as u32 => largest,
            );
        }
        largest
    }

    #[inline(always)]
    unsafe fn quants(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let mut activations = [0; GROUP_LEN];
        let sums: u32;
        // SAFETY: the caller vouches for NEON; this reads only `values` and writes only `activations`.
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
                vpaddl.s8 q1, q9
                vst1.8 {{d16-d19}}, [{activations}]
                vadd.i16 d0, d0, d1
                vadd.i16 d2, d2, d3
                vpadd.i16 d0, d0, d2
                vpadd.i16 d0, d0, d0
                vmov.32 {sums}, d0[0]"],
                values = in(reg) values.as_ptr(),
                inverse = in(reg) inverse.to_bits(),
                rounder = in(reg) ROUNDER.to_bits(),
                activations = in(reg) activations.as_mut_ptr(),
                sums = lateout(reg) sums,
            );
        }
        (activations, [sums as i16, (sums >> 16) as i16])
    }
}
