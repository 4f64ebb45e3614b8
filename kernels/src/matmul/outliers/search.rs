//! Finds whether a window of activations has outliers, in one vector pass.
//!
//! ```text
//! for each chunk of 16 values:      sums += |chunk|;  largest = max(largest, |chunk|)
//! limit = (the 16 sums, folded in halves) × 32 / (the number of values)
//! there are outliers if any lane of `largest` is over the limit
//! ```
//!
//! That is a load and three operations for each vector, or four on x86, whose maximum takes two.

use crate::Cpu;
use crate::simd::{Chunk, Simd, Vector, dispatch, fold};

/// An outlier is over this many times its window's mean magnitude.
const RATIO: f32 = 32.0;
/// Each running sum starts at 2^-100. Adding a subnormal to that changes nothing, so it does not matter
/// that ARMv7's NEON flushes subnormals to zero.
const SUM_START: f32 = f32::from_bits((127 - 100) << 23);

/// The magnitude above which a value of `window` is an outlier, if it has one. The window is one or more
/// whole chunks. If a value is not finite, neither is the limit, and then no value is over it.
pub(super) fn limit(cpu: Cpu, window: &[f32]) -> Option<f32> {
    let chunks = window.as_chunks().0;
    let Magnitudes { sum, largest } = dispatch!(cpu, token {
        Avx512 | Avx2 | Neon | Scalar => in_vectors(*token, chunks),
        Armv7 => on_armv7(*token, chunks),
    });
    let limit = sum * (RATIO / window.len() as f32);
    (largest > limit).then_some(limit)
}

/// What the search needs to know of a window's magnitudes.
struct Magnitudes {
    sum: f32,
    largest: f32,
}

fn in_vectors(simd: impl Simd, chunks: &[Chunk]) -> Magnitudes {
    simd.enter(
        #[inline(always)]
        || {
            let (mut sums, mut largest) = (simd.splat(SUM_START), simd.splat(0.0));
            for chunk in chunks {
                let magnitudes = simd.load(chunk).abs();
                (sums, largest) = (sums.add(magnitudes), largest.max(magnitudes));
            }
            let larger = |a: f32, b: f32| if a > b { a } else { b };
            Magnitudes {
                sum: fold(simd.floats(sums), |a, b| a + b),
                largest: fold(simd.floats(largest), larger),
            }
        },
    )
}

/// The sums are in q8 to q11, and the largest magnitudes in q12 and q13. Those are compared as integers,
/// which takes a Cortex-A9 one cycle where floats take two.
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
fn on_armv7(_: crate::simd::armv7::Armv7, chunks: &[Chunk]) -> Magnitudes {
    assert!(!chunks.is_empty());
    let (sum, largest): (u32, u32);
    // SAFETY: the token proves NEON, and the loop reads each of the chunks, of which there is at least one.
    unsafe {
        crate::simd::armv7::neon!(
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
