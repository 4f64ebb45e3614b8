//! Building tables on AArch64. Each step covers eight vectors, so that none waits for the last.

use core::arch::asm;
use core::mem::MaybeUninit;

use super::Neon;
use crate::matmul::lut::assembly::{UNCENTRED_STARTS, expansion_constants};
use crate::matmul::lut::tables::Builder;
use crate::matmul::lut::{Kind, Scheme};

impl Builder for Neon {
    #[inline(always)]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        let widest;
        // SAFETY: the loop reads the block, 64 values at a time.
        unsafe {
            asm!(
                ".irp n, 0, 1, 2, 3",
                "  movi v\\n\\().16b, #0",
                ".endr",
                "2:",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
                "  ldr q\\n, [x0, #16 * (\\n - 16)]",
                ".endr",
                "add x0, x0, #256",
                "subs w1, w1, #64",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
                "  fabs v\\n\\().4s, v\\n\\().4s",
                ".endr",
                "faddp v16.4s, v16.4s, v17.4s",
                "faddp v17.4s, v18.4s, v19.4s",
                "faddp v18.4s, v20.4s, v21.4s",
                "faddp v19.4s, v22.4s, v23.4s",
                "faddp v20.4s, v24.4s, v25.4s",
                "faddp v21.4s, v26.4s, v27.4s",
                "faddp v22.4s, v28.4s, v29.4s",
                "faddp v23.4s, v30.4s, v31.4s",
                ".macro lut_combine operation",
                "  \\operation v16.4s, v16.4s, v17.4s",
                "  \\operation v18.4s, v18.4s, v19.4s",
                "  \\operation v20.4s, v20.4s, v21.4s",
                "  \\operation v22.4s, v22.4s, v23.4s",
                ".endm",
                ".if {signs}",
                "  lut_combine faddp",
                ".else",
                "  lut_combine umax",
                ".endif",
                ".purgem lut_combine",
                "umax v0.4s, v0.4s, v16.4s",
                "umax v1.4s, v1.4s, v18.4s",
                "umax v2.4s, v2.4s, v20.4s",
                "umax v3.4s, v3.4s, v22.4s",
                "b.ne 2b",
                "umax v0.4s, v0.4s, v1.4s",
                "umax v2.4s, v2.4s, v3.4s",
                "umax v0.4s, v0.4s, v2.4s",
                "umaxv s0, v0.4s",
                "fmov w1, s0",
                signs = const S::SIGNS as usize,
                inout("x0") block.as_ptr() => _,
                inout("x1") block.len() as u32 => widest,
                clobber_abi("C"),
            );
        }
        widest
    }

    #[inline(always)]
    unsafe fn round(block: &[f32], factor: f32, rounded: &mut [MaybeUninit<i16>]) {
        // SAFETY: the loop covers the two slices, which are equally long, 32 values at a time.
        unsafe {
            asm!(
                "2:",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23",
                "  ldr q\\n, [x0, #16 * (\\n - 16)]",
                ".endr",
                "add x0, x0, #128",
                "subs x1, x1, #32",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23",
                "  fmul v\\n\\().4s, v\\n\\().4s, v0.s[0]",
                ".endr",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23",
                "  fcvtns v\\n\\().4s, v\\n\\().4s",
                ".endr",
                "uzp1 v16.8h, v16.8h, v17.8h",
                "uzp1 v18.8h, v18.8h, v19.8h",
                "uzp1 v20.8h, v20.8h, v21.8h",
                "uzp1 v22.8h, v22.8h, v23.8h",
                "stp q16, q18, [x2]",
                "stp q20, q22, [x2, #32]",
                "add x2, x2, #64",
                "b.ne 2b",
                inout("x0") block.as_ptr() => _,
                inout("x1") block.len() => _,
                inout("x2") rounded.as_mut_ptr() => _,
                in("v0") factor,
                clobber_abi("C"),
            );
        }
    }

    #[inline(always)]
    unsafe fn centre(rounded: &[i16], starts: &mut [MaybeUninit<i16>]) -> i32 {
        let total;
        // SAFETY: the loop reads two values for each start that it writes, 32 at a time.
        unsafe {
            asm!(
                "movi v0.16b, #0",
                "dup v1.4s, w3",
                "movi v2.8h, #1, lsl #8",
                "2:",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23",
                "  ldr q\\n, [x0, #16 * (\\n - 16)]",
                ".endr",
                "add x0, x0, #128",
                "subs x1, x1, #32",
                "addp v16.8h, v16.8h, v17.8h",
                "addp v17.8h, v18.8h, v19.8h",
                "addp v18.8h, v20.8h, v21.8h",
                "addp v19.8h, v22.8h, v23.8h",
                ".irp n, 16, 17, 18, 19",
                "  sshr v\\n\\().8h, v\\n\\().8h, #9",
                ".endr",
                ".irp n, 20, 21, 22, 23",
                "  mov v\\n\\().16b, v1.16b",
                ".endr",
                "add v3.8h, v16.8h, v17.8h",
                "add v4.8h, v18.8h, v19.8h",
                "mls v20.8h, v16.8h, v2.8h",
                "mls v21.8h, v17.8h, v2.8h",
                "mls v22.8h, v18.8h, v2.8h",
                "mls v23.8h, v19.8h, v2.8h",
                "add v3.8h, v3.8h, v4.8h",
                "stp q20, q21, [x2]",
                "stp q22, q23, [x2, #32]",
                "add x2, x2, #64",
                "add v0.8h, v0.8h, v3.8h",
                "b.ne 2b",
                "saddlv s0, v0.8h",
                "fmov w3, s0",
                inout("x0") rounded.as_ptr() => _,
                inout("x1") starts.len() => _,
                inout("x2") starts.as_mut_ptr() => _,
                inout("x3") UNCENTRED_STARTS => total,
                clobber_abi("C"),
            );
        }
        total
    }

    /// Four values add up to at most 21,504, so two of the four rounds of adds stay in 16 bits.
    #[inline(always)]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        let mut sums = MaybeUninit::<[i32; 16]>::uninit();
        // SAFETY: the loop reads the block's 16 sub-blocks and writes all their sums, eight at a time.
        unsafe {
            asm!(
                "2:",
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
                "  ldr q\\n, [x0, #16 * (\\n - 16)]",
                ".endr",
                "add x0, x0, #256",
                "subs x1, x1, #128",
                "add v16.8h, v16.8h, v17.8h",
                "add v18.8h, v18.8h, v19.8h",
                "add v20.8h, v20.8h, v21.8h",
                "add v22.8h, v22.8h, v23.8h",
                "add v24.8h, v24.8h, v25.8h",
                "add v26.8h, v26.8h, v27.8h",
                "add v28.8h, v28.8h, v29.8h",
                "add v30.8h, v30.8h, v31.8h",
                "addp v16.8h, v16.8h, v18.8h",
                "addp v20.8h, v20.8h, v22.8h",
                "addp v24.8h, v24.8h, v26.8h",
                "addp v28.8h, v28.8h, v30.8h",
                ".irp n, 16, 20, 24, 28",
                "  saddlp v\\n\\().4s, v\\n\\().8h",
                ".endr",
                "addp v16.4s, v16.4s, v20.4s",
                "addp v24.4s, v24.4s, v28.4s",
                "stp q16, q24, [x2], #32",
                "b.ne 2b",
                inout("x0") rounded.as_ptr() => _,
                inout("x1") rounded.len() => _,
                inout("x2") sums.as_mut_ptr() => _,
                clobber_abi("C"),
            );
            sums.assume_init()
        }
    }

    /// Eight tables at a time: the even entries in v16 to v23, the odd ones in v24 to v31.
    #[inline(always)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        // SAFETY: the loop reads the block's values and any starts, and writes its tables.
        unsafe {
            asm!(
                ".macro lut_each_table operation, arguments:vararg",
                "  .if {group} == 4",
                "    \\operation 16, 24, 0, 0, \\arguments",
                "    \\operation 17, 25, 0, 4, \\arguments",
                "    \\operation 18, 26, 1, 0, \\arguments",
                "    \\operation 19, 27, 1, 4, \\arguments",
                "    \\operation 20, 28, 2, 0, \\arguments",
                "    \\operation 21, 29, 2, 4, \\arguments",
                "    \\operation 22, 30, 3, 0, \\arguments",
                "    \\operation 23, 31, 3, 4, \\arguments",
                "  .else",
                "    \\operation 16, 24, 0, 0, \\arguments",
                "    \\operation 17, 25, 0, 2, \\arguments",
                "    \\operation 18, 26, 0, 4, \\arguments",
                "    \\operation 19, 27, 0, 6, \\arguments",
                "    \\operation 20, 28, 1, 0, \\arguments",
                "    \\operation 21, 29, 1, 2, \\arguments",
                "    \\operation 22, 30, 1, 4, \\arguments",
                "    \\operation 23, 31, 1, 6, \\arguments",
                "  .endif",
                ".endm",
                ".macro lut_step even, odd, values, at, step, levels, column",
                "  .if \\step == 0",
                "    dup v\\even\\().8h, v4.h[\\even - 16]",
                "  .elseif \\step == 1",
                "    mla v\\even\\().8h, v\\levels\\().8h, v\\values\\().h[\\at + \\column]",
                "  .elseif \\step == 2",
                "    mul v\\odd\\().8h, v5.8h, v\\values\\().h[\\at]",
                "  .elseif \\step == 3",
                "    add v\\odd\\().8h, v\\odd\\().8h, v\\even\\().8h",
                "  .else",
                "    trn2 v\\even\\().16b, v\\even\\().16b, v\\odd\\().16b",
                "  .endif",
                ".endm",
                ".irp n, 4, 5, 6, 7, 8, 9",
                "  ldr q\\n, [x4, #16 * (\\n - 4)]",
                ".endr",
                "2:",
                ".if {ternary}",
                "  ldr q4, [x3], #16",
                ".endif",
                ".irp n, 0, 1, 2, 3",
                "  .if \\n < {group}",
                "    ldr q\\n, [x0, #16 * \\n]",
                "  .endif",
                ".endr",
                "add x0, x0, #16 * {group}",
                "subs x1, x1, #8",
                "lut_each_table lut_step, 0",
                "lut_each_table lut_step, 1, 6, 0",
                "lut_each_table lut_step, 1, 7, 1",
                ".if {group} == 4",
                "  lut_each_table lut_step, 1, 8, 2",
                "  lut_each_table lut_step, 1, 9, 3",
                ".endif",
                ".irp step, 2, 3, 4",
                "  lut_each_table lut_step, \\step",
                ".endr",
                "stp q16, q17, [x2]",
                "stp q18, q19, [x2, #32]",
                "stp q20, q21, [x2, #64]",
                "stp q22, q23, [x2, #96]",
                "add x2, x2, #128",
                "b.ne 2b",
                ".purgem lut_each_table",
                ".purgem lut_step",
                group = const S::BLOCK_LEN / S::TABLES,
                ternary = const matches!(S::KIND, Kind::Ternary) as usize,
                inout("x0") rounded.as_ptr() => _,
                inout("x1") S::TABLES => _,
                inout("x2") tables => _,
                inout("x3") starts.as_ptr() => _,
                in("x4") expansion_constants::<S>(),
                clobber_abi("C"),
            );
        }
    }
}
