//! The float product on ARMv7.
//!
//! NEON flushes subnormals to zero, but raises a flag in FPSCR when it does. A row that raised one is
//! computed again by the scalar unit, which flushes nothing. Real weights and activations raise none.

use super::FloatType;
use super::vector::{Element, dots, finish};
use crate::Cpu;
use crate::simd::armv7::halves::widen_scales;
use crate::simd::armv7::{Armv7, neon};
use crate::simd::{CHUNK, Chunk, Scalar, dispatch};

/// FPSCR's flags for a flushed operand and a flushed result.
const FLUSHED: u32 = 1 << 7 | 1 << 3;

/// The product of a row and an input of the same length.
pub(super) fn dot<E: Element>(armv7: Armv7, cpu: Cpu, row: &[u8], input: &[f32]) -> f32 {
    let scalar = *dispatch!(cpu, isa { Scalar => isa });
    match chunk_sums::<E>(armv7, row, input.as_chunks().0) {
        Some(sums) => finish::<Scalar, E>(scalar, sums, row, input),
        None => dots::<Scalar, E, 1, 1>(scalar, [row], [input])[0][0],
    }
}

/// The partial sums over whole chunks, unless a value was flushed. `vmla` rounds its product, as the
/// reference does.
#[inline(never)]
fn chunk_sums<E: Element>(_: Armv7, row: &[u8], input: &[Chunk]) -> Option<Chunk> {
    let (mut sums, chunks) = ([0.0; CHUNK], input.len().min(row.len() / E::CHUNK_BYTES));
    if chunks == 0 {
        return Some(sums);
    }
    let status: u32;
    // SAFETY: the token proves NEON. The block reads that many chunks of both slices, with byte elements
    // where there is no alignment, writes `sums`, and puts FPSCR back.
    unsafe {
        neon!(
            [
                r"
                vmrs {saved}, fpscr
                bic {status}, {saved}, #{flushed}
                vmsr fpscr, {status}
                .irp sum, q8, q9, q10, q11
                    vmov.i32 \sum, #0
                .endr
                vmov.i32 q15, #0xb8000000 @ -2^-15
            2:  pld [{row}, #256]
                .if {is_f32}
                    vld1.8 {{q2, q3}}, [{row}]!
                    pld [{row}, #256]
                    vld1.8 {{q0, q1}}, [{row}]!
                .elseif {is_f16}
                    vld1.8 {{q0, q1}}, [{row}]!",
                widen_scales!(
                    constants: q2 q3 q14,
                    halves: [q0 with q4 q6, q1 with q5 q7],
                    fill: "",
                    floats: [
                        q2 from d0 d8 with q6, q3 from d1 d9 with q7,
                        q0 from d2 d10 with q12, q1 from d3 d11 with q13
                    ],
                ),
                r"
                .else
                    vld1.8 {{q12, q13}}, [{row}]!
                    vshll.i16 q2, d24, #16
                    vshll.i16 q3, d25, #16
                    vshll.i16 q0, d26, #16
                    vshll.i16 q1, d27, #16
                .endif
                vld1.32 {{q4, q5}}, [{input}]!
                vld1.32 {{q6, q7}}, [{input}]!
                @ The widened halves are -2^15 times the weights.
                .if {is_f16}
                    .irp values, q4, q5, q6, q7
                        vmul.f32 \values, \values, q15
                    .endr
                .endif
                vmla.f32 q8, q2, q4
                vmla.f32 q9, q3, q5
                vmla.f32 q10, q0, q6
                vmla.f32 q11, q1, q7
                subs {chunks}, {chunks}, #1
                bne 2b
                vst1.32 {{q8, q9}}, [{sums}]!
                vst1.32 {{q10, q11}}, [{sums}]
                vmrs {status}, fpscr
                vmsr fpscr, {saved}",
            ],
            flushed = const FLUSHED,
            is_f32 = const matches!(E::TYPE, FloatType::F32) as u8,
            is_f16 = const matches!(E::TYPE, FloatType::F16) as u8,
            row = inout(reg) row.as_ptr() => _,
            input = inout(reg) input.as_ptr() => _,
            chunks = inout(reg) chunks => _,
            sums = inout(reg) sums.as_mut_ptr() => _,
            saved = out(reg) _,
            status = out(reg) status,
        );
    }
    (status & FLUSHED == 0).then_some(sums)
}
