//! The search for outliers on ARMv7.

use super::{Magnitudes, SUM_START};
use crate::simd::Chunk;
use crate::simd::armv7::{Armv7, neon};

/// The sums are in q8 to q11, and the largest magnitudes in q12 and q13. Those are compared as integers,
/// which takes a Cortex-A9 one cycle where floats take two.
pub(super) fn magnitudes(_: Armv7, chunks: &[Chunk]) -> Magnitudes {
    assert!(!chunks.is_empty());
    let (sum, largest): (u32, u32);
    // SAFETY: the token proves NEON, and the loop reads each of the chunks, of which there is at least one.
    unsafe {
        neon!(
            [".irp sums, q8, q9, q10, q11
                vdup.32 \\sums, {sum}
            .endr
            vmov.i32 q12, #0
            vmov.i32 q13, #0
        2:
            vldmia {values}!, {{d0-d7}}
            .irp four, q0, q1, q2, q3
                vbic.i32 \\four, #0x80000000
            .endr
            vmax.u32 q14, q0, q1
            vmax.u32 q15, q2, q3
            vadd.f32 q8, q8, q0
            vadd.f32 q9, q9, q1
            vadd.f32 q10, q10, q2
            vadd.f32 q11, q11, q3
            subs {count}, {count}, #1
            vmax.u32 q12, q12, q14
            vmax.u32 q13, q13, q15
            bne 2b
            vadd.f32 q8, q8, q10
            vadd.f32 q9, q9, q11
            vmax.u32 q12, q12, q13
            vadd.f32 q8, q8, q9
            vmax.u32 d24, d24, d25
            vadd.f32 d16, d16, d17
            vpmax.u32 d24, d24, d24
            vpadd.f32 d16, d16, d16
            vmov.32 {count}, d24[0]
            vmov.32 {sum}, d16[0]"],
            values = inout(reg) chunks.as_ptr() => _,
            count = inout(reg) chunks.len() as u32 => largest,
            sum = inout(reg) SUM_START.to_bits() => sum,
        );
    }
    Magnitudes { sum: f32::from_bits(sum), largest: f32::from_bits(largest) }
}
