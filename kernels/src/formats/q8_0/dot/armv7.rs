//! `q8_0.dot` on ARMv7 NEON.
//!
//! Sixteen multiply-adds take three operations: `vmull`, `vmlal`, and `vpadal` to 32 bits. A 16-bit
//! lane holds two products, at most 2 × 128 × 127 < 2^15.
//!
//! The registers hold 16 sums: all rows for one token, or half of them for two. Throughout, `q4` to
//! `q7` are products, `q8` to `q11` a block's sums and `q12` to `q15` weights. The totals stay in the
//! output.

use core::mem::offset_of;

use super::tile::{Order, Pairs, tiles};
use crate::formats::q8_0::codec::BLOCK_BYTES;
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::rounding::{Group, prepare_groups};
use crate::simd::armv7::halves::widen_scales;
use crate::simd::armv7::{Armv7, neon};

const ROWS: usize = Pairs::ROWS;

pub(super) static BACKEND: Backend = Backend {
    prepared_bytes: size_of::<Group>(),
    form: super::FORM,
    prepare: prepare_groups::<Armv7>,
    tiles: Some(tiles::<Pairs>(&[packed::<1>, packed::<2>])),
    raw: Some(Raw { rows: ROWS, mul: &[raw::<1>, raw::<2>] }),
};

/// Text that adds a block's terms to the eight totals at `{first}` and the eight at `{second}`, in
/// 12 operations. The f16 scales are in `q12` and, for one token, `q13`. `{a}` and `{b}` point past
/// the tokens' groups.
macro_rules! add_terms {
    () => {
        concat!(
            "vldr d0, [{a}, #-40]
            .if {tokens} == 1\n",
            widen_scales!(
                constants: q1 q2 q3,
                halves: [q12 with q14 q4, q13 with q15 q5],
                fill: "vcvt.f32.s32 q8, q8, #15",
                floats: [
                    q1 from d24 d28 with q4, q2 from d25 d29 with q5,
                    q12 from d26 d30 with q6, q13 from d27 d31 with q7
                ],
            ),
            "   vcvt.f32.s32 q9, q9, #15
                vcvt.f32.s32 q10, q10, #15
                vcvt.f32.s32 q11, q11, #15
                finish q12, q13, d0[0]
            .else\n",
            widen_scales!(
                constants: q1 q2 q3,
                halves: [q12 with q14 q4],
                fill: "vldr d1, [{b}, #-40]\n vcvt.f32.s32 q8, q8, #15",
                floats: [q1 from d24 d28 with q4, q2 from d25 d29 with q5],
            ),
            "   vcvt.f32.s32 q9, q9, #15
                vcvt.f32.s32 q10, q10, #15
                vcvt.f32.s32 q11, q11, #15
                finish q1, q2, d1[0]
            .endif"
        )
    };
}

/// The assembler macro that ends [`add_terms`]. It takes the scales of the last eight sums.
macro_rules! define_finish {
    () => {
        r".macro finish weight_scales, weight_scales2, scale
            vld1.32 {{q4, q5}}, [{first}]
            vld1.32 {{q6, q7}}, [{second}]
            vmul.f32 q8, q8, q1
            vmul.f32 q9, q9, q2
            vmul.f32 q10, q10, \weight_scales
            vmul.f32 q11, q11, \weight_scales2
            vmls.f32 q4, q8, d0[0]
            vmls.f32 q5, q9, d0[0]
            vmls.f32 q6, q10, \scale
            vmls.f32 q7, q11, \scale
            vst1.32 {{q4, q5}}, [{first}]
            vst1.32 {{q6, q7}}, [{second}]
        .endm"
    };
}

/// The two runs of eight outputs that a pass adds to, zeroed unless the task resumes.
///
/// # Safety
///
/// The task's output has 16 values for each token, and `pass < TOKENS`.
#[inline(always)]
unsafe fn totals<W, const TOKENS: usize>(task: &Task<W>, pass: usize) -> [*mut [f32; 8]; 2] {
    let run = |token, at| task.output(token).cast::<[f32; 8]>().wrapping_add(at);
    let runs = if TOKENS == 1 { [run(0, 0), run(0, 1)] } else { [run(0, pass), run(1, pass)] };
    if !task.resume {
        // SAFETY: the caller vouches for the output, and the driver for NEON.
        unsafe {
            neon!(
                ["vmov.i32 q0, #0
                vmov.i32 q1, #0
                vst1.32 {{q0, q1}}, [{0}]
                vst1.32 {{q0, q1}}, [{1}]"],
                in(reg) runs[0],
                in(reg) runs[1],
            );
        }
    }
    runs
}

/// Per 512 multiply-adds: 96 operations for the sums, 12 to scale them, 6 per token to turn the
/// activations, and 29 to widen the scales for one token or 16 for two.
unsafe fn packed<const TOKENS: usize>(task: &Task<*const u8>) {
    for pass in 0..TOKENS {
        // SAFETY: the driver vouches for NEON and the output. The loop reads `blocks` blocks of the
        // tile and as many groups of each token.
        unsafe {
            let [first, second] = totals::<_, TOKENS>(task, pass);
            neon!(
                [
                define_finish!(),
                r"
                @ The next step's weights, and each token's levels for it in q2 and q3.
                .macro fetch turn
                    pld [{weights}, #{block}]
                    vld1.8 {{q12, q13}}, [{weights}], {step}
                    .if {tokens} == 1
                        pld [{weights}, #{block}]
                        vld1.8 {{q14, q15}}, [{weights}], {step}
                    .endif
                    .ifc \turn, load
                        vld1.8 {{q2}}, [{a}]!
                        .if {tokens} == 2
                            vld1.8 {{q3}}, [{b}]!
                        .endif
                    .else
                        \turn q2, q2
                        .if {tokens} == 2
                            \turn q3, q3
                        .endif
                    .endif
                .endm
                .macro multiply op, w0, w1, w2, w3, a, b
                    \op q4, \w0, \a
                    \op q5, \w1, \a
                    .if {tokens} == 1
                        \op q6, \w2, \a
                        \op q7, \w3, \a
                    .else
                        \op q6, \w0, \b
                        \op q7, \w1, \b
                    .endif
                .endm
                .macro step fold, next:vararg
                    multiply vmull.s8, d24, d26, d28, d30, d4, d6
                    multiply vmlal.s8, d25, d27, d29, d31, d5, d7
                    \next
                    \fold q8, q4
                    \fold q9, q5
                    \fold q10, q6
                    \fold q11, q7
                .endm

            2:
                add {a}, {a}, #8
                add {b}, {b}, #8
                pld [{scales}, #{block}]
                fetch load
                step vpaddl.s16, fetch vrev32.16
                .irp turn, vrev64.32, vrev32.16, load, vrev32.16, vrev64.32, vrev32.16
                    step vpadal.s16, fetch \turn
                .endr
                step vpadal.s16, vld1.8 {{q12, q13}}, [{scales}]
                add {scales}, {scales}, #{block}
                add {weights}, {weights}, #32
                subs {blocks}, {blocks}, #1",
                add_terms!(),
                r"
                bne 2b
                .irp name, finish, fetch, multiply, step
                    .purgem \name
                .endr",
                ],
                tokens = const TOKENS,
                block = const ROWS * BLOCK_BYTES,
                scales = inout(reg) task.weights.add(16 * pass) => _,
                weights = inout(reg) task.weights.add(32 + 32 * pass) => _,
                step = in(reg) 32 * TOKENS,
                a = inout(reg) task.token::<Group>(0) => _,
                b = inout(reg) task.token::<Group>(TOKENS - 1) => _,
                blocks = inout(reg) task.blocks => _,
                first = in(reg) first,
                second = in(reg) second,
            );
        }
    }
}

/// What the raw loop keeps in memory, for want of integer registers.
#[repr(C)]
struct Cursor {
    /// The block's f16 scales, which the integer unit collects beside the multiplies.
    scales: [u16; ROWS],
    /// The offset in a row at which the loop ends.
    end: usize,
    rows: RowPointers,
}

/// As [`packed`], with 24 operations to bring each row's sums to one lane in place of the turns.
unsafe fn raw<const TOKENS: usize>(task: &Task<RowPointers>) {
    let mut cursor =
        Cursor { scales: [0; ROWS], end: task.blocks * BLOCK_BYTES, rows: task.weights };
    for pass in 0..TOKENS {
        cursor.rows.copy_within(8 * pass.., 0);
        // SAFETY: the driver vouches for NEON and the output. The loop reads `blocks` blocks of each
        // row and as many groups of each token, and touches `cursor`.
        unsafe {
            let [first, second] = totals::<_, TOKENS>(task, pass);
            neon!(
                [
                define_finish!(),
                r"
                @ A step takes two rows for one token, or one row for two. q2, q3: the first token's
                @ levels. q14, q15: the second row or token. q0, q1: four sums of each.
                @ Fetching a step's rows has three stages, so that none waits for the one before.
                .macro find step, row, half, second
                    ldr \row, [{cursor}, #{rows} + 4 * (\step * 2 / {tokens} + \second)]
                .endm
                .macro seek step, row, half, second
                    add \row, \row, {at}
                    ldrh \half, [\row], #2
                .endm
                .macro fetch step, row, half, second
                    pld [\row, #128]
                    .if \second
                        vld1.8 {{q14, q15}}, [\row]
                    .else
                        vld1.8 {{q12, q13}}, [\row]
                    .endif
                    strh \half, [{cursor}, #2 * (\step * 2 / {tokens} + \second)]
                .endm
                .macro stage name, step
                    .if \step < 8
                        \name \step, {row}, {half}, 0
                        .if {tokens} == 1
                            \name \step, {row2}, {half2}, 1
                        .endif
                    .endif
                .endm
                .macro multiply op, w0, w1, a0, a1, x0, x1
                    \op q4, \w0, \a0
                    .if {tokens} == 1
                        \op q6, \x0, \a0
                        \op q7, \x1, \a1
                    .else
                        \op q6, \w0, \x0
                        \op q7, \w1, \x1
                    .endif
                    \op q5, \w1, \a1
                .endm
                @ Between its multiplies, a step ends the sums of the one before.
                .macro step step, before
                    stage find, (\step+1)
                    multiply vmull.s8, d24, d26, d4, d6, d28, d30
                    .if \step > 0
                        vpadd.i32 d0, d0, d1
                        vpadd.i32 d1, d2, d3
                    .endif
                    stage seek, (\step+1)
                    multiply vmlal.s8, d25, d27, d5, d7, d29, d31
                    .if \step > 0
                        vpadd.i32 \before, d0, d1
                    .endif
                    stage fetch, (\step+1)
                    vpaddl.s16 q0, q4
                    vpaddl.s16 q1, q6
                    vpadal.s16 q1, q7
                    vpadal.s16 q0, q5
                .endm

            2:
                stage find, 0
                add {a}, {a}, #8
                stage seek, 0
                vld1.8 {{q2, q3}}, [{a}]!
                .if {tokens} == 2
                    add {b}, {b}, #8
                    vld1.8 {{q14, q15}}, [{b}]!
                .endif
                stage fetch, 0
                step 0
                step 1, d16
                step 2, d17
                step 3, d18
                step 4, d19
                step 5, d20
                step 6, d21
                step 7, d22
                ldr {row}, [{cursor}, #{end}]
                add {at}, {at}, #{block}
                cmp {at}, {row}
                vld1.16 {{q12, q13}}, [{cursor}]
                vpadd.i32 d1, d0, d1
                vpadd.i32 d2, d2, d3
                .if {tokens} == 2
                    vuzp.32 q8, q9
                .endif
                vpadd.i32 d23, d1, d2
                .if {tokens} == 2
                    vuzp.32 q10, q11
                    vswp q9, q10
                .endif",
                add_terms!(),
                r"
                bne 2b
                .irp name, finish, find, seek, fetch, stage, multiply, step
                    .purgem \name
                .endr",
                ],
                tokens = const TOKENS,
                block = const BLOCK_BYTES,
                end = const offset_of!(Cursor, end),
                rows = const offset_of!(Cursor, rows),
                cursor = in(reg) &raw mut cursor,
                at = inout(reg) 0usize => _,
                a = inout(reg) task.token::<Group>(0) => _,
                b = inout(reg) task.token::<Group>(TOKENS - 1) => _,
                first = in(reg) first,
                second = in(reg) second,
                row = out(reg) _,
                half = out(reg) _,
                row2 = out(reg) _,
                half2 = out(reg) _,
            );
        }
    }
}
