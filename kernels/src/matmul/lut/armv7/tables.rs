//! Building tables on ARMv7: each step of [`Builder`] as a NEON loop.

use core::mem::MaybeUninit;

use crate::matmul::lut::assembly::{UNCENTRED_STARTS, expansion_constants};
use crate::matmul::lut::tables::Builder;
use crate::matmul::lut::{Kind, Scheme};
use crate::simd::ROUNDER;
use crate::simd::armv7::{Armv7, neon};

impl Builder for Armv7 {
    #[inline(always)]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        let widest;
        // SAFETY: the loop reads the block, 16 values at a time.
        unsafe {
            neon!([
                "vmov.i32 q0, #0",
                "vmov.i32 q1, #0",
                "2:",
                "vld4.32 {{d16, d18, d20, d22}}, [r0]!",
                "vld4.32 {{d17, d19, d21, d23}}, [r0]!",
                ".irp q, q8, q9, q10, q11",
                "  vabs.f32 \\q, \\q",
                ".endr",
                "vadd.f32 q2, q8, q9",
                "vadd.f32 q3, q10, q11",
                "subs r1, r1, #16",
                ".if {signs}",
                "  vadd.f32 q2, q2, q3",
                ".else",
                "  vmax.u32 q1, q1, q3",
                ".endif",
                "vmax.u32 q0, q0, q2",
                "bne 2b",
                "vmax.u32 q0, q0, q1",
                "vpmax.u32 d0, d0, d1",
                "vpmax.u32 d0, d0, d0",
                "vmov.32 r1, d0[0]",],
                signs = const S::SIGNS as usize,
                inout("r0") block.as_ptr() => _,
                inout("r1") block.len() => widest,
            );
        }
        widest
    }

    #[inline(always)]
    unsafe fn round(block: &[f32], factor: f32, rounded: &mut [MaybeUninit<i16>]) {
        // SAFETY: the loop covers the two slices, which are equally long, 16 values at a time.
        unsafe {
            neon!([
                "vdup.32 q0, r3",
                "vdup.32 q1, r12",
                "2:",
                "vld1.32 {{d16-d19}}, [r0]!",
                "vld1.32 {{d20-d23}}, [r0]!",
                ".irp q, q8, q9, q10, q11",
                "  vmul.f32 \\q, \\q, q0",
                ".endr",
                ".irp q, q8, q9, q10, q11",
                "  vadd.f32 \\q, \\q, q1",
                ".endr",
                "vmovn.i32 d4, q8",
                "vmovn.i32 d5, q9",
                "vmovn.i32 d6, q10",
                "vmovn.i32 d7, q11",
                "subs r1, r1, #16",
                "vst1.16 {{d4-d7}}, [r2]!",
                "bne 2b",],
                inout("r0") block.as_ptr() => _,
                inout("r1") block.len() => _,
                inout("r2") rounded.as_mut_ptr() => _,
                in("r3") factor.to_bits(),
                in("r12") ROUNDER.to_bits(),
            );
        }
    }

    #[inline(always)]
    unsafe fn centre(rounded: &[i16], starts: &mut [MaybeUninit<i16>]) -> i32 {
        let total;
        // SAFETY: the loop reads two values for each start that it writes, eight at a time.
        unsafe {
            neon!([
                "vmov.i32 q0, #0",
                "vdup.32 q1, r3",
                "2:",
                "vld2.16 {{d16-d19}}, [r0]!",
                "vadd.i16 q8, q8, q9",
                "vshr.s16 q8, q8, #9",
                "vshl.i16 q9, q8, #8",
                "vpadal.s16 q0, q8",
                "vsub.i16 q9, q1, q9",
                "subs r1, r1, #8",
                "vst1.16 {{d18, d19}}, [r2]!",
                "bne 2b",
                "vpadd.i32 d0, d0, d1",
                "vpadd.i32 d0, d0, d0",
                "vmov.32 r1, d0[0]",],
                inout("r0") rounded.as_ptr() => _,
                inout("r1") starts.len() => total,
                inout("r2") starts.as_mut_ptr() => _,
                in("r3") UNCENTRED_STARTS,
            );
        }
        total
    }

    #[inline(always)]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        let mut sums = MaybeUninit::<[i32; 16]>::uninit();
        // SAFETY: the loop reads the block's 16 sub-blocks and writes all their sums, two at a time.
        unsafe {
            neon!([
                "2:",
                "vld1.16 {{d16-d19}}, [r0]!",
                "vld1.16 {{d20-d23}}, [r0]!",
                "vpaddl.s16 q0, q8",
                "vpaddl.s16 q1, q10",
                "vpadal.s16 q0, q9",
                "vpadal.s16 q1, q11",
                "vadd.i32 d0, d0, d1",
                "vadd.i32 d2, d2, d3",
                "vpadd.i32 d0, d0, d2",
                "subs r1, r1, #32",
                "vst1.32 {{d0}}, [r2]!",
                "bne 2b",],
                inout("r0") rounded.as_ptr() => _,
                inout("r1") rounded.len() => _,
                inout("r2") sums.as_mut_ptr() => _,
            );
            sums.assume_init()
        }
    }

    /// Four tables at a time: the even entries in q8 to q11, the odd ones in q12 to q15.
    #[inline(always)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        // SAFETY: the loop reads the block's values and any starts, and writes its tables.
        unsafe {
            neon!([
                "vld1.16 {{d4-d7}}, [r12]!",
                "vld1.16 {{d8-d11}}, [r12]!",
                "vld1.16 {{d12-d15}}, [r12]",
                ".macro lut_column levels, a, b, c, d",
                "  vmla.i16 q8, \\levels, \\a",
                "  vmla.i16 q9, \\levels, \\b",
                "  vmla.i16 q10, \\levels, \\c",
                "  vmla.i16 q11, \\levels, \\d",
                ".endm",
                ".macro lut_rises a, b, c, d",
                "  vmul.i16 q12, q3, \\a",
                "  vmul.i16 q13, q3, \\b",
                "  vmul.i16 q14, q3, \\c",
                "  vmul.i16 q15, q3, \\d",
                ".endm",
                "2:",
                ".if {ternary}",
                "  vld1.16 {{d4}}, [r3]!",
                ".endif",
                "vdup.16 q8, d4[0]",
                "vdup.16 q9, d4[1]",
                "vdup.16 q10, d4[2]",
                "vdup.16 q11, d4[3]",
                ".if {signs}",
                "  vld1.16 {{d0-d3}}, [r0]!",
                "  lut_column q4, d0[0], d1[0], d2[0], d3[0]",
                "  lut_column q5, d0[1], d1[1], d2[1], d3[1]",
                "  lut_column q6, d0[2], d1[2], d2[2], d3[2]",
                "  lut_column q7, d0[3], d1[3], d2[3], d3[3]",
                "  lut_rises d0[0], d1[0], d2[0], d3[0]",
                ".else",
                "  vld1.16 {{d0, d1}}, [r0]!",
                "  lut_column q4, d0[0], d0[2], d1[0], d1[2]",
                "  lut_column q5, d0[1], d0[3], d1[1], d1[3]",
                "  lut_rises d0[0], d0[2], d1[0], d1[2]",
                ".endif",
                "vadd.i16 q12, q12, q8",
                "vadd.i16 q13, q13, q9",
                "vadd.i16 q14, q14, q10",
                "vadd.i16 q15, q15, q11",
                "vsri.16 q12, q8, #8",
                "vsri.16 q13, q9, #8",
                "vsri.16 q14, q10, #8",
                "vsri.16 q15, q11, #8",
                "subs r1, r1, #4",
                "vst1.8 {{d24-d27}}, [r2:128]!",
                "vst1.8 {{d28-d31}}, [r2:128]!",
                "bne 2b",
                ".purgem lut_column",
                ".purgem lut_rises",],
                signs = const S::SIGNS as usize,
                ternary = const matches!(S::KIND, Kind::Ternary) as usize,
                inout("r0") rounded.as_ptr() => _,
                inout("r1") S::TABLES => _,
                inout("r2") tables => _,
                inout("r3") starts.as_ptr() => _,
                inout("r12") expansion_constants::<S>().as_ptr() => _,
            );
        }
    }
}
