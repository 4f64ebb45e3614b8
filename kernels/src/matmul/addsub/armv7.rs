//! `q1_0.addsub` on ARMv7 NEON. A vector is one row's block and a lane is one of its four groups.
//!
//! ```text
//! for each bit of a byte:
//!     mask = the signs that have this bit set                      shared by the tokens
//!     for each token: sums += mask & the bit's plane of activations
//! totals += (2 × sums + minus_sum) × block scale × activation scale
//! ```

use super::BLOCK_BYTES;
use super::planes::{self, Permute, Planes};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::rounding::GROUP_LEN;
use crate::matmul::lookahead::Lookahead;
use crate::simd::armv7::halves::widen_scales;
use crate::simd::armv7::{Armv7, neon};

/// The rows of one call, which are enough to hide what the call itself costs.
const ROWS: usize = 16;

pub(super) static BACKEND: Backend = super::backend::<Planes>(
    planes::prepare::<Armv7, Planes>,
    Raw { rows: ROWS, mul: &[raw::<1>, raw::<2>] },
);

impl Permute for Armv7 {
    #[inline(always)]
    unsafe fn permute(activations: &[[i8; GROUP_LEN]; 4]) -> [[i8; 16]; 8] {
        let mut planes = [[0; 16]; 8];
        // SAFETY: the caller vouches for NEON; this reads only `activations` and writes only `planes`.
        unsafe {
            neon!(
                ["vld4.8 {{d0, d2, d4, d6}}, [{activations}]!
                vld4.8 {{d1, d3, d5, d7}}, [{activations}]!
                vld4.8 {{d8, d10, d12, d14}}, [{activations}]!
                vld4.8 {{d9, d11, d13, d15}}, [{activations}]
                vuzp.8 q0, q4
                vuzp.8 q1, q5
                vuzp.8 q2, q6
                vuzp.8 q3, q7
                .irp vectors, d0-d3, d4-d7, d8-d11, d12-d15
                    vst1.8 {{\\vectors}}, [{planes}]!
                .endr"],
                activations = inout(reg) activations.as_ptr() => _,
                planes = inout(reg) planes.as_mut_ptr() => _,
            );
        }
        planes
    }
}

/// The registers hold the sums of four rows for one token, or of two rows for two. The totals do
/// not fit beside them, and stay in memory.
///
/// Per 128 weights: 8 tests that the tokens share, 8 masks, 9 adds and 4 float operations, and 5
/// more for the bit masks and the scales. A 16-bit sum is at most 16 × 127.
unsafe fn raw<const TOKENS: usize>(task: &Task<RowPointers>) {
    let at_once = 4 / TOKENS;
    let mut ahead = Lookahead::new(task, ROWS, at_once, BLOCK_BYTES);
    let mut totals = [[[0.0f32; 2]; 2]; 4];
    for first in (0..ROWS).step_by(at_once) {
        // SAFETY: the driver vouches for NEON. The loop reads `blocks` blocks of each row and as
        // many planes of each token, and touches `totals`. The output has `ROWS` values per token.
        unsafe {
            neon!(
                [
                r"
                @ q0, q13-q15: signs, or with two tokens q0 and q13. d2: the rows' scales.
                @ q2, q3: each token's activations. q4-q7: picked activations. q8-q11: sums. q12: the bit.

                .macro fetch from, lane, signs
                    vld1.16 {{d2[\lane]}}, [\from]!
                    vld1.8 {{\signs}}, [\from]!
                .endm
                .macro pick next_bit, fold
                    vld1.8 {{q2}}, [{a}:128]!
                    .if {tokens} == 1
                        vtst.8 q4, q0, q12
                        vtst.8 q5, q13, q12
                        vtst.8 q6, q14, q12
                        vtst.8 q7, q15, q12
                        .irp mask, q4, q5, q6, q7
                            vand \mask, \mask, q2
                        .endr
                    .else
                        vtst.8 q6, q0, q12
                        vtst.8 q7, q13, q12
                        vld1.8 {{q3}}, [{b}:128]!
                        vand q4, q6, q2
                        vand q5, q7, q2
                        vand q6, q6, q3
                        vand q7, q7, q3
                    .endif
                    vmov.i8 q12, #\next_bit
                    \fold q8, q4
                    \fold q9, q5
                    \fold q10, q6
                    \fold q11, q7
                .endm

                vmov.i32 q4, #0
                vmov.i32 q5, #0
                vst1.32 {{q4, q5}}, [{totals}]!
                vst1.32 {{q4, q5}}, [{totals}]
                sub {totals}, {totals}, #32
                vmov.i8 q12, #1
            2:
                fetch {r0}, 0, q0
                fetch {r1}, 1, q13
                .if {tokens} == 1
                    fetch {r2}, 2, q14
                    fetch {r3}, 3, q15
                    .irp offset, 0, 24, 48
                        pld [{ahead}, #\offset]
                    .endr
                .else
                    pld [{ahead}]
                    pld [{ahead}, #18]
                .endif
                pick 2, vpaddl.s8
                .irp next_bit, 4, 8, 16, 32, 64, 128, 1
                    pick \next_bit, vpadal.s8
                .endr
                vld1.32 {{q14, q15}}, [{a}:128]!
                .if {tokens} == 2
                    vld1.32 {{q0}}, [{b}:128]!
                    vld1.32 {{q13}}, [{b}:128]!
                .endif",
                widen_scales!(
                    constants: q4 q5 q6,
                    halves: [q1 with q3 q4],
                    fill: r".irp sums, q8, q9, q10, q11
                        vpaddl.s16 \sums, \sums
                    .endr
                    vcvt.f32.s32 q14, q14, #15",
                    floats: [q2 from d2 d6 with q4],
                ),
                r"
                @ Twice the sum of the set activations, plus the group's `minus_sum`.
                .macro add_terms offsets, scales, lane, lane2
                    vadd.f32 q8, q8, q14
                    vadd.f32 q9, q9, q14
                    vadd.f32 q10, q10, \offsets
                    vadd.f32 q11, q11, \offsets
                    vld1.32 {{q4, q5}}, [{totals}]!
                    vmul.f32 q8, q8, d4[0]
                    vmul.f32 q9, q9, d4[1]
                    vmul.f32 q10, q10, \lane
                    vmul.f32 q11, q11, \lane2
                    vld1.32 {{q6, q7}}, [{totals}]
                    sub {totals}, {totals}, #32
                    vmls.f32 q4, q8, q15
                    vmls.f32 q5, q9, q15
                    vmls.f32 q6, q10, \scales
                    vmls.f32 q7, q11, \scales
                .endm
                .irp sums, q8, q9, q10, q11
                    vcvt.f32.s32 \sums, \sums, #14
                .endr
                .if {tokens} == 1
                    add_terms q14, q15, d5[0], d5[1]
                .else
                    vcvt.f32.s32 q0, q0, #15
                    add_terms q0, q13, d4[0], d4[1]
                .endif
                add {ahead}, {ahead}, {step}
                subs {blocks}, {blocks}, #1
                vst1.32 {{q4, q5}}, [{totals}]!
                vst1.32 {{q6, q7}}, [{totals}]
                sub {totals}, {totals}, #32
                bne 2b

                vpadd.f32 d0, d8, d9
                vpadd.f32 d1, d10, d11
                vpadd.f32 d2, d12, d13
                vpadd.f32 d3, d14, d15
                vpadd.f32 d0, d0, d1
                vpadd.f32 d1, d2, d3
                vst1.32 {{q0}}, [{totals}]
                .irp name, fetch, pick, add_terms
                    .purgem \name
                .endr",
                ],
                tokens = const TOKENS,
                r0 = inout(reg) task.weights[first] => _,
                r1 = inout(reg) task.weights[first + 1] => _,
                r2 = inout(reg) task.weights[first + at_once - 2] => _,
                r3 = inout(reg) task.weights[first + at_once - 1] => _,
                a = inout(reg) task.token::<Planes>(0) => _,
                b = inout(reg) task.token::<Planes>(TOKENS - 1) => _,
                blocks = inout(reg) task.blocks => _,
                ahead = inout(reg) ahead.next,
                step = in(reg) ahead.step,
                totals = inout(reg) totals.as_mut_ptr() => _,
            );
            let runs =
                [task.output(0).add(first), task.output(TOKENS - 1).add(first + at_once - 2)];
            for (run, outputs) in runs.into_iter().zip(totals[0]) {
                run.cast::<[f32; 2]>().write(outputs);
            }
        }
    }
}
