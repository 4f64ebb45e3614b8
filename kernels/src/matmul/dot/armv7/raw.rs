//! Loops over raw rows of an f16 and 32 signed bytes for each block.

use core::mem::offset_of;

use super::{macros, totals};
use crate::matmul::backend::{RowPointers, Task};
use crate::matmul::dot::rounding::Group;
use crate::simd::armv7::neon;

const BLOCK_BYTES: usize = 34;
const ROWS: usize = 16;

/// What the raw loop keeps in memory, for want of integer registers.
#[repr(C)]
struct Cursor {
    /// The block's f16 scales, which the integer unit collects beside the multiplies.
    scales: [u16; ROWS],
    /// The offset in a row at which the loop ends.
    end: usize,
    rows: RowPointers,
}

/// Multiplies 16 rows. A vector holds 16 columns of one row, so each row's products have to be added up
/// across lanes: a block takes 32 multiplies, 32 widening adds and 24 pairwise adds. A 16-bit lane holds at
/// most 2 × 128 × 127. The block ends as in `loops.s`.
pub(super) unsafe fn multiply<const TOKENS: usize>(task: &Task<RowPointers>) {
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
                macros!(),
                r"
                .set .Ltokens, {tokens}
                .set .Lgroup, {group}
                .set .Lmin, 0
                @ A step takes two rows for one token, or one row for two. q2, q3: the first token's
                @ activations. q14, q15: the second row or token. q0, q1: four sums of each.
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
                add r1, r1, #8
                stage seek, 0
                vld1.8 {{q2, q3}}, [r1]!
                .if {tokens} == 2
                    add r2, r2, #8
                    vld1.8 {{q14, q15}}, [r2]!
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
                .endif
                lowbit_dot_headers
                lowbit_dot_times_halves
                lowbit_dot_add_terms vmls.f32
                bne 2b
                .irp name, find, seek, fetch, stage, multiply, step
                    .purgem \name
                .endr",
                ],
                tokens = const TOKENS,
                block = const BLOCK_BYTES,
                group = const size_of::<Group>(),
                end = const offset_of!(Cursor, end),
                rows = const offset_of!(Cursor, rows),
                cursor = in(reg) &raw mut cursor,
                at = inout(reg) 0usize => _,
                row = out(reg) _,
                half = out(reg) _,
                row2 = out(reg) _,
                half2 = out(reg) _,
                inout("r1") task.token::<Group>(0) => _,
                inout("r2") task.token::<Group>(TOKENS - 1) => _,
                in("r4") first,
                in("r5") second,
            );
        }
    }
}
