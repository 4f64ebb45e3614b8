//! The loops on ARMv7. `vmla` rounds its product, as the reference does.
//!
//! A decode widens the weights as it multiplies. A prefill widens a span of two rows onto the stack once, and then
//! multiplies it by two tokens, half a chunk at a time.

use core::mem::MaybeUninit;

use super::{Encoding, Floats, GROUP, Loops, Operands, ROWS, Sums, loops};
use crate::matmul::backend::{Backend, RowPointers, Task};
use crate::matmul::pieces::pieces;
use crate::simd::armv7::halves::widen_scales;
use crate::simd::armv7::{Armv7, neon};
use crate::simd::{CHUNK, Chunk, Isa, Scalar};

/// The chunks of two rows that are widened at a time. With more, a product would take over 8 KiB of stack.
const SPAN: usize = 12;

pub(super) const fn backend<F: Floats>() -> Backend {
    super::backend::<Armv7, F>(loops!(mul<F>, up to 8))
}

/// If NEON has flushed a subnormal, the scalar unit does the work again. Real weights and activations have none,
/// and rounded activations cannot give one.
///
/// # Safety
///
/// As for [`super::mul`].
unsafe fn mul<F: Floats, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the caller. Unrounded activations are the same on both tiers.
    unsafe {
        let in_neon = || super::mul::<Armv7, F, TOKENS>(task);
        if F::ROUNDS {
            in_neon();
        } else if Armv7::of(task.cpu).flushes(in_neon) {
            for token in 0..TOKENS {
                let (prepared, output) = (task.token(token), task.output(token));
                super::mul::<Scalar, F, 1>(&Task { prepared, output, ..*task });
            }
        }
    }
}

/// Weights that have been widened.
struct Widened;

impl Floats for Widened {
    const ENCODING: Encoding = Encoding::F32;
}

impl Loops for Armv7 {
    /// This undoes the factor that `widen_scales!` leaves on the weights.
    const FACTOR: f32 = -1.0 / 32_768.0;

    unsafe fn add_products<F: Floats, const TOKENS: usize>(
        self,
        operands: &Operands<TOKENS>,
        sums: &mut Sums<TOKENS>,
    ) {
        let mut stack = [[MaybeUninit::<Chunk>::uninit(); SPAN]; 2];
        // SAFETY: `self` proves the CPU, and the caller vouches for the chunks. The stack is read only where
        // it has been written.
        unsafe {
            if TOKENS == 1 {
                for (row, sums) in operands.rows.into_iter().zip(&mut sums[0]) {
                    one_by_one::<F>(row, operands.tokens[0], operands.chunks, sums);
                }
                return;
            }
            for span in pieces(0..operands.chunks, SPAN) {
                let (column, chunks) = (span.start * CHUNK, span.len());
                let tokens = operands.tokens.map(|token| token.add(column));
                for first_row in (0..ROWS).step_by(2) {
                    let rows = core::array::from_fn(|row| {
                        let widened = stack[row].as_mut_ptr();
                        widen::<F>(
                            operands.rows[first_row + row].add(column * F::BYTES),
                            chunks,
                            widened.cast(),
                        );
                        widened.cast_const().cast()
                    });
                    let ((pairs, lone), (pair_sums, lone_sums)) =
                        (tokens.as_chunks(), sums.as_chunks_mut());
                    for (&tokens, sums) in pairs.iter().zip(pair_sums) {
                        two_tokens(rows, tokens, chunks, sums, first_row);
                    }
                    for (&token, sums) in lone.iter().zip(lone_sums) {
                        for (row, sums) in rows.into_iter().zip(&mut sums[first_row..]) {
                            one_by_one::<Widened>(row, token, chunks, sums);
                        }
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn fold(self, sums: &[Chunk; GROUP]) -> [f32; GROUP] {
        let mut totals = [0.0; GROUP];
        // SAFETY: `self` proves the CPU. The block reads the four chunks, and writes four floats.
        unsafe {
            neon!(
                [r"
                .irp total, q0, q1, q2, q3
                    vld1.32 {{q8, q9}}, [{sums}]!
                    vld1.32 {{q10, q11}}, [{sums}]!
                    vadd.f32 q8, q8, q10
                    vadd.f32 q9, q9, q11
                    vadd.f32 \total, q8, q9
                .endr
                vadd.f32 d0, d0, d1
                vadd.f32 d2, d2, d3
                vadd.f32 d4, d4, d5
                vadd.f32 d6, d6, d7
                vpadd.f32 d0, d0, d2
                vpadd.f32 d1, d4, d6
                vst1.32 {{q0}}, [{totals}]"],
                sums = inout(reg) sums.as_ptr() => _,
                totals = in(reg) totals.as_mut_ptr(),
            );
        }
        totals
    }
}

/// A loop over the `$chunks` chunks of `$row`, in which `$each` finds the weights in q2, q3, q0 and q1. It may
/// keep values in q8 to q11.
macro_rules! for_each_chunk {
    ($floats:ty, $row:expr, $chunks:expr, [$before:literal, $each:literal, $after:literal], $($operands:tt)*) => {
        neon!(
            [
                $before,
                r"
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
                  .if {rounds} == 0
                    .irp weights, q2, q3, q0, q1
                        vmul.f32 \weights, \weights, q15
                    .endr
                  .endif
                .else
                    vld1.8 {{q12, q13}}, [{row}]!
                    vshll.i16 q2, d24, #16
                    vshll.i16 q3, d25, #16
                    vshll.i16 q0, d26, #16
                    vshll.i16 q1, d27, #16
                .endif",
                $each,
                "subs {chunks}, {chunks}, #1",
                "bne 2b",
                $after,
            ],
            is_f32 = const matches!(<$floats>::ENCODING, Encoding::F32) as u8,
            is_f16 = const matches!(<$floats>::ENCODING, Encoding::F16) as u8,
            rounds = const <$floats>::ROUNDS as u8,
            row = inout(reg) $row => _,
            chunks = inout(reg) $chunks => _,
            $($operands)*
        )
    };
}

/// # Safety
///
/// The CPU must have NEON, and the row and the token that many chunks, at least one.
#[inline(never)]
unsafe fn one_by_one<F: Floats>(
    row: *const u8,
    token: *const f32,
    chunks: usize,
    sums: &mut Chunk,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        for_each_chunk!(
            F,
            row,
            chunks,
            [
                "vldm {sums}, {{d16-d23}}",
                r"
                vld1.32 {{q4, q5}}, [{token}]!
                vld1.32 {{q6, q7}}, [{token}]!
                vmla.f32 q8, q2, q4
                vmla.f32 q9, q3, q5
                vmla.f32 q10, q0, q6
                vmla.f32 q11, q1, q7",
                "vstm {sums}, {{d16-d23}}"
            ],
            token = inout(reg) token => _,
            sums = in(reg) sums.as_mut_ptr(),
        );
    }
}

/// # Safety
///
/// The CPU must have NEON, and the row and `to` that many chunks, at least one.
#[inline(never)]
unsafe fn widen<F: Floats>(row: *const u8, chunks: usize, to: *mut Chunk) {
    // SAFETY: passed on from the caller.
    unsafe {
        for_each_chunk!(
            F,
            row,
            chunks,
            ["", "vst1.32 {{q2, q3}}, [{to}]!\n vst1.32 {{q0, q1}}, [{to}]!", ""],
            to = inout(reg) to => _,
        );
    }
}

/// # Safety
///
/// The CPU must have NEON, and the widened rows and the tokens that many chunks, at least one. The rows are
/// two of those of `sums`.
#[inline(never)]
unsafe fn two_tokens(
    rows: [*const u8; 2],
    tokens: [*const f32; 2],
    chunks: usize,
    sums: &mut Sums<2>,
    first_row: usize,
) {
    for lane in [0, CHUNK / 2] {
        // SAFETY: the block reads half of each chunk of two rows and the tokens, and changes that half of
        // their four sums.
        unsafe {
            neon!(
                [r"
                vld1.32 {{q8, q9}}, [{sums}], {step}
                vld1.32 {{q10, q11}}, [{sums}]
                add {sums}, {sums}, #({token_bytes} - 64)
                vld1.32 {{q12, q13}}, [{sums}], {step}
                vld1.32 {{q14, q15}}, [{sums}]
                sub {sums}, {sums}, #({token_bytes} + 64)
            2:  vld1.32 {{q0, q1}}, [{row0}], {step}
                vld1.32 {{q4, q5}}, [{token0}], {step}
                vld1.32 {{q2, q3}}, [{row1}], {step}
                vld1.32 {{q6, q7}}, [{token1}], {step}
                vmla.f32 q8, q0, q4
                vmla.f32 q9, q1, q5
                vmla.f32 q10, q2, q4
                vmla.f32 q11, q3, q5
                vmla.f32 q12, q0, q6
                vmla.f32 q13, q1, q7
                vmla.f32 q14, q2, q6
                vmla.f32 q15, q3, q7
                subs {chunks}, {chunks}, #1
                bne 2b
                vst1.32 {{q8, q9}}, [{sums}], {step}
                vst1.32 {{q10, q11}}, [{sums}]
                add {sums}, {sums}, #({token_bytes} - 64)
                vst1.32 {{q12, q13}}, [{sums}], {step}
                vst1.32 {{q14, q15}}, [{sums}]"],
                row0 = inout(reg) rows[0].cast::<f32>().add(lane) => _,
                row1 = inout(reg) rows[1].cast::<f32>().add(lane) => _,
                token0 = inout(reg) tokens[0].add(lane) => _,
                token1 = inout(reg) tokens[1].add(lane) => _,
                sums = inout(reg) sums.as_mut_ptr().cast::<f32>().add(first_row * CHUNK + lane) => _,
                chunks = inout(reg) chunks => _,
                token_bytes = const size_of::<[Chunk; ROWS]>(),
                step = in(reg) size_of::<Chunk>(),
            );
        }
    }
}
