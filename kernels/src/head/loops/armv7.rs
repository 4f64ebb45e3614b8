//! The head's loops on `armv7`, whose NEON intrinsics are not stable.

use core::arch::asm;

use super::{BLOCK, Block, Word};
use crate::simd::armv7::{Armv7, neon};

/// As on AArch64: narrow the compares to bytes, keep one bit of each, and sum them pairwise. The marks
/// go straight to memory, since a move to a core register stalls a Cortex-A8 for 20 cycles.
pub(super) fn mark(_: Armv7, blocks: &[Block], floor: f32, marks: &mut [u32]) {
    static BITS: [u8; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
    let count = blocks.len().min(marks.len());
    if count == 0 {
        return;
    }
    // SAFETY: the token proves NEON, and both slices have `count` elements.
    unsafe {
        neon!(
            [
                "vdup.32 q0, r0",
                "vld1.8 {{d2}}, [r1]",
                "vmov d3, d2",
                "2:",
                "vld1.32 {{d16-d19}}, [r2]!",
                "vld1.32 {{d20-d23}}, [r2]!",
                "vld1.32 {{d24-d27}}, [r2]!",
                "vld1.32 {{d28-d31}}, [r2]!",
                ".irp v, q8, q9, q10, q11, q12, q13, q14, q15",
                "vcgt.f32 \\v, q0, \\v",
                ".endr",
                "vmovn.i32 d16, q8",
                "vmovn.i32 d17, q9",
                "vmovn.i32 d18, q10",
                "vmovn.i32 d19, q11",
                "vmovn.i32 d20, q12",
                "vmovn.i32 d21, q13",
                "vmovn.i32 d22, q14",
                "vmovn.i32 d23, q15",
                "vmovn.i16 d16, q8",
                "vmovn.i16 d17, q9",
                "vmovn.i16 d18, q10",
                "vmovn.i16 d19, q11",
                "vbic q8, q1, q8",
                "vbic q9, q1, q9",
                "vpadd.i8 d16, d16, d17",
                "vpadd.i8 d17, d18, d19",
                "vpadd.i8 d16, d16, d17",
                "vpadd.i8 d16, d16, d16",
                "subs r12, r12, #1",
                "vst1.32 {{d16[0]}}, [r3]!",
                "bne 2b",
            ],
            in("r0") floor.to_bits(),
            in("r1") BITS.as_ptr(),
            inout("r2") blocks.as_ptr() => _,
            inout("r3") marks.as_mut_ptr() => _,
            inout("r12") count => _,
        );
    }
}

/// NEON's `vmla` rounds its product, so it is the unfused step.
pub(super) fn add_scaled(_: Armv7, weights: &[[Word; BLOCK]], factor: f32, sums: &mut [Block]) {
    let halves = 2 * weights.len().min(sums.len());
    if halves == 0 {
        return;
    }
    // SAFETY: the token proves NEON, and both slices have `halves` runs of 16 values.
    unsafe {
        neon!(
            [
                "vdup.32 q0, r0",
                "mov r3, r2",
                "2:",
                "vld1.8 {{d16-d19}}, [r1]!",
                "vld1.32 {{d24-d27}}, [r2]!",
                "vld1.8 {{d20-d23}}, [r1]!",
                "vld1.32 {{d28-d31}}, [r2]!",
                "vmla.f32 q12, q8, q0",
                "vmla.f32 q13, q9, q0",
                "vmla.f32 q14, q10, q0",
                "vmla.f32 q15, q11, q0",
                "subs r12, r12, #1",
                "vst1.32 {{d24-d27}}, [r3]!",
                "vst1.32 {{d28-d31}}, [r3]!",
                "bne 2b",
            ],
            in("r0") factor.to_bits(),
            inout("r1") weights.as_ptr() => _,
            inout("r2") sums.as_mut_ptr() => _,
            out("r3") _,
            inout("r12") halves => _,
        );
    }
}

/// Only the first lines: these cores track few misses, and the inner loop fetches the rest itself.
#[inline(always)]
pub(super) fn prefetch(row: &[u8]) {
    for byte in row.iter().step_by(32).take(4) {
        // SAFETY: a prefetch changes nothing that a program can see.
        unsafe { asm!("pld [{}]", in(reg) byte, options(nostack, readonly, preserves_flags)) };
    }
}
