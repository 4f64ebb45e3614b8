//! `tq1_0.dot` on ARMv7 NEON. A vector has two columns of eight rows.
//!
//! ```text
//! for each of a block's 13 words, and each of its five digits:
//!     tripled = bytes + bytes + bytes, wrapping
//!     weights = the top bit of bytes − (tripled ≥ bytes)           4 operations in all, shared by the tokens
//!     for each token: shorts += weights × four activations         2 operations
//!     bytes = tripled
//! ```
//!
//! A 16-bit lane holds half of a block's products, at most 128 × 127.

use super::block::WORDS;
use super::tile::{activations_at, tiles};
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::armv7::{PREFETCH_BYTES, macros, totals};
use crate::matmul::dot::rounding::{Group, LongGroup, long_backend};
use crate::simd::armv7::{Armv7, neon};

pub(super) static BACKEND: Backend =
    long_backend::<Armv7, Group, false>(tiles::<16, 2>(&[packed::<1>, packed::<2>]));

/// For each word, the offsets of its digits' activations.
static ACTIVATIONS_AT: [[u16; 5]; 13] = {
    let (mut all, mut at) = ([[0; 5]; 13], 0);
    while at < 64 {
        let (word, part) = (at / 5, at / 40 + at / 60);
        all[word][at % 5] =
            (activations_at(part, at % 5, size_of::<Group>()) + 4 * (word % WORDS[part])) as u16;
        at += 1;
    }
    all
};

/// A pass takes the 16 rows for one token, or eight of them for two.
#[inline(never)]
unsafe fn packed<const TOKENS: usize>(task: &Task<*const u8>) {
    for pass in 0..TOKENS {
        // SAFETY: the driver vouches for NEON and the output. The loop reads `blocks` blocks of the
        // tile and as many groups of each token.
        unsafe {
            let [first, second] = totals::<_, TOKENS>(task, pass);
            neon!(
                [
                macros!(),
                r"
                .set .Ltokens, {tokens}
                .set .Lmin, 0
                @ The pairs of vectors in a word, which take turns.
                .set .Lpairs, 3 - {tokens}
                .macro triple to0, to1, from0, from1
                    vadd.i8 \to0, \from0, \from0
                    vadd.i8 \to1, \from1, \from1
                    vadd.i8 \to0, \to0, \from0
                    vadd.i8 \to1, \to1, \from1
                .endm
                @ A turn takes a digit from the pair `now`, as weights in q12 and q13, and triples the
                @ pair that is `next` into the registers that this frees. q4 to q7 are the sums.
                .macro turns left, now0, now1, tripled0, tripled1, next0, next1
                    .if \left % .Lpairs == 0
                        ldrh r12, [r3], #2
                        add lr, r1, r12
                        vld1.32 {{d0[]}}, [lr]
                    .endif
                    .if \left > .Lpairs
                        vcge.u8 q12, \tripled0, \now0
                        vcge.u8 q13, \tripled1, \now1
                    .else
                        @ The last digit: a byte's thirds begin at 86 and 171.
                        vcgt.u8 q12, q2, \now0
                        vcgt.u8 \now0, \now0, q3
                        vcgt.u8 q13, q2, \now1
                        vcgt.u8 \now1, \now1, q3
                    .endif
                    .if {tokens} == 2
                        add lr, r2, r12
                        vld1.32 {{d2[]}}, [lr]
                    .endif
                    .if \left > .Lpairs
                        vsra.u8 q12, \now0, #7
                        vsra.u8 q13, \now1, #7
                    .else
                        vsub.i8 q12, q12, \now0
                        vsub.i8 q13, q13, \now1
                    .endif
                    .if \left % .Lpairs == 0
                        vrev32.16 d1, d0
                    .endif
                    .if \left > .Lpairs + 1
                        triple \now0, \now1, \next0, \next1
                    .endif
                    .if {tokens} == 2
                        vrev32.16 d3, d2
                        products d24, d25, d24, d25, d0, d2
                        products d26, d27, d26, d27, d1, d3
                    .elseif \left % 2 == 0
                        products d24, d25, d26, d27, d0, d0
                    .else
                        products d24, d25, d26, d27, d1, d1
                    .endif
                    .if \left > 1 && {tokens} == 1
                        turns (\left-1), \next0, \next1, \now0, \now1, \tripled0, \tripled1
                    .elseif \left > 1
                        turns (\left-1), \next0, \next1, \now0, \now1, \now0, \now1
                    .endif
                .endm
                .macro products w0, w1, w2, w3, a, b
                    vmlal.s8 q4, \w0, \a
                    vmlal.s8 q5, \w1, \a
                    vmlal.s8 q6, \w2, \b
                    vmlal.s8 q7, \w3, \b
                .endm
                @ q8, q9: two columns of each row, q10, q11: the others. For two tokens, q8 and q9 are
                @ all four columns of eight rows.
                .macro word digits
                    .if {tokens} == 1
                        lowbit_dot_load r0, q8, q9
                        lowbit_dot_load r0, q10, q11
                        triple q14, q15, q8, q9
                        turns (2*\digits), q8, q9, q14, q15, q10, q11
                    .else
                        .irp columns, q8, q9
                            lowbit_dot_load r0, \columns
                            add r0, r0, #16
                        .endr
                        triple q14, q15, q8, q9
                        turns \digits, q8, q9, q14, q15, q14, q15
                    .endif
                .endm

            2:
                vmov.i8 q2, #86
                vmov.i8 q3, #170
                .irp sums, q4, q5, q6, q7
                    vmov.i16 \sums, #0
                .endr
                mov {words}, #12
            3:
                word 5
                subs {words}, {words}, #1
                bne 3b
                word 4
                sub r3, r3, #2 * 64

                .if {tokens} == 1
                    vld1.8 {{q12, q13}}, [r0]
                .else
                    vld1.8 {{q12}}, [r0]
                .endif
                vldr d0, [r1]
                vldr d1, [r2]
                add r0, r0, #32
                add r1, r1, #{group}
                add r2, r2, #{group}
                lowbit_dot_fold vpaddl.s16
                lowbit_dot_times_halves
                lowbit_dot_add_terms vmls.f32
                subs r8, r8, #1
                bne 2b
                .irp name, triple, turns, products, word
                    .purgem \name
                .endr",
                ],
                tokens = const TOKENS,
                group = const size_of::<LongGroup>(),
                words = out(reg) _,
                inout("r0") task.weights.add(16 * pass) => _,
                inout("r1") task.token::<u8>(0) => _,
                inout("r2") task.token::<u8>(TOKENS - 1) => _,
                inout("r3") ACTIVATIONS_AT.as_ptr() => _,
                in("r4") first,
                in("r5") second,
                inout("r8") task.blocks => _,
                in("r10") task.cpu.prefetch_distance(PREFETCH_BYTES),
                out("r12") _,
                out("lr") _,
            );
        }
    }
}
