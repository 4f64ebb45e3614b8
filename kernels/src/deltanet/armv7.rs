//! The loops over the state on ARMv7. NEON's `vmla` rounds the product before it adds.

use super::loops::{Channels, LARGE_ENOUGH, StateLoops, TILE_ROWS};
use crate::simd::armv7::{Armv7, neon};
use crate::simd::{CHUNK, Chunk};

impl StateLoops for Armv7 {
    type Floats = Chunk;

    /// The registers hold the sums of four lanes, so there are four sweeps.
    #[inline(never)]
    fn decay_and_read(self, rows: &mut [Chunk], token: &[Channels]) -> [[f32; TILE_ROWS]; 2] {
        assert!(!token.is_empty());
        let rows = rows[..TILE_ROWS * token.len()].as_mut_ptr().cast::<f32>();
        let pitch = token.len() * size_of::<Chunk>();
        let mut sums = core::mem::MaybeUninit::<[[[f32; 4]; 2 * TILE_ROWS]; 4]>::uninit();
        let mut totals = [[0.0; TILE_ROWS]; 2];
        for sweep in 0..4 {
            // SAFETY: `self` proves the CPU. The loop takes four lanes of each chunk that was just
            // sliced, and fills its quarter of `sums`.
            unsafe {
                neon!(
                    ["vmov.i32 q7, #{large_enough}
                    .irp sum, q8, q9, q10, q11, q12, q13, q14, q15
                        vmov.i32 \\sum, #0
                    .endr
                    2:
                    mov {at}, {rows}
                    vld1.32 {{q4}}, [{token}]
                    vld1.32 {{q0}}, [{at}], {pitch}
                    vld1.32 {{q1}}, [{at}], {pitch}
                    vld1.32 {{q2}}, [{at}], {pitch}
                    vld1.32 {{q3}}, [{at}]
                    pld [{ahead}]
                    vmul.f32 q0, q0, q4
                    pld [{ahead}, #32]
                    vmul.f32 q1, q1, q4
                    add {ahead}, {ahead}, #64
                    vmul.f32 q2, q2, q4
                    add {at}, {token}, #64
                    vmul.f32 q3, q3, q4
                    vtst.32 q5, q0, q7
                    vtst.32 q6, q1, q7
                    vtst.32 q4, q2, q7
                    vand q0, q0, q5
                    vand q1, q1, q6
                    vtst.32 q6, q3, q7
                    vld1.32 {{q5}}, [{at}]
                    add {at}, {token}, #128
                    vand q2, q2, q4
                    vld1.32 {{q4}}, [{at}]
                    mov {at}, {rows}
                    vand q3, q3, q6
                    vmla.f32 q8, q0, q5
                    vst1.32 {{q0}}, [{at}], {pitch}
                    vmla.f32 q9, q1, q5
                    vst1.32 {{q1}}, [{at}], {pitch}
                    vmla.f32 q10, q2, q5
                    vst1.32 {{q2}}, [{at}], {pitch}
                    vmla.f32 q11, q3, q5
                    vst1.32 {{q3}}, [{at}]
                    vmla.f32 q12, q0, q4
                    add {rows}, {rows}, #64
                    vmla.f32 q13, q1, q4
                    add {token}, {token}, #192
                    vmla.f32 q14, q2, q4
                    subs {count}, {count}, #1
                    vmla.f32 q15, q3, q4
                    bne 2b
                    vstmia {sums}, {{d16-d31}}"],
                    large_enough = const LARGE_ENOUGH,
                    rows = inout(reg) rows.add(4 * sweep) => _,
                    pitch = in(reg) pitch,
                    ahead = inout(reg) rows.wrapping_byte_add((CHUNK + sweep) * pitch) => _,
                    token = inout(reg) token.as_ptr().cast::<f32>().add(4 * sweep) => _,
                    count = inout(reg) token.len() => _,
                    sums = in(reg) sums.as_mut_ptr().cast::<f32>().add(8 * TILE_ROWS * sweep),
                    at = out(reg) _,
                );
            }
        }
        // SAFETY: `self` proves the CPU, and this reads only `sums` and writes only `totals`.
        unsafe {
            neon!(
                [".rept 2
                    .irp place, 0, 128
                        add {at}, {sums}, #\\place + 256
                        vldmia {at}, {{d0-d7}}
                        add {at}, {sums}, #\\place
                        vldmia {at}, {{d8-d15}}
                        .if \\place == 0
                            vadd.f32 q8, q0, q4
                            vadd.f32 q9, q1, q5
                            vadd.f32 q10, q2, q6
                            vadd.f32 q11, q3, q7
                        .endif
                    .endr
                    vadd.f32 q0, q0, q4
                    vadd.f32 q1, q1, q5
                    vadd.f32 q2, q2, q6
                    vadd.f32 q3, q3, q7
                    vadd.f32 q0, q0, q8
                    vadd.f32 q1, q1, q9
                    vadd.f32 q2, q2, q10
                    vadd.f32 q3, q3, q11
                    vpadd.f32 d0, d0, d1
                    vpadd.f32 d1, d2, d3
                    vpadd.f32 d2, d4, d5
                    vpadd.f32 d3, d6, d7
                    vpadd.f32 d0, d0, d1
                    vpadd.f32 d1, d2, d3
                    add {sums}, {sums}, #64
                    vst1.32 {{q0}}, [{totals}]!
                .endr"],
                sums = inout(reg) sums.as_ptr() => _,
                totals = inout(reg) totals.as_mut_ptr() => _,
                at = out(reg) _,
            );
        }
        totals
    }

    #[inline(never)]
    fn write(self, rows: &mut [Chunk], token: &[Channels], deltas: &[f32; TILE_ROWS]) {
        assert!(!token.is_empty());
        // SAFETY: `self` proves the CPU, and the loop changes only the chunks that are sliced here.
        unsafe {
            neon!(
                [".macro lowbit_pair first, second
                    add {next}, {at}, {pitch}
                    vldmia {at}, {{d16-d23}}
                    vldmia {next}, {{d24-d31}}
                    vmla.f32 q8, q4, \\first
                    vmla.f32 q9, q5, \\first
                    vmla.f32 q10, q6, \\first
                    vmla.f32 q11, q7, \\first
                    vmla.f32 q12, q4, \\second
                    vmla.f32 q13, q5, \\second
                    vmla.f32 q14, q6, \\second
                    vmla.f32 q15, q7, \\second
                    vstmia {at}, {{d16-d23}}
                    vstmia {next}, {{d24-d31}}
                .endm
                vld1.32 {{q0}}, [{at}]
                2:
                vldmia {key}, {{d8-d15}}
                mov {at}, {rows}
                add {key}, {key}, #192
                lowbit_pair d0[0], d0[1]
                add {at}, {next}, {pitch}
                add {rows}, {rows}, #64
                subs {count}, {count}, #1
                lowbit_pair d1[0], d1[1]
                bne 2b
                .purgem lowbit_pair"],
                rows = inout(reg) rows[..TILE_ROWS * token.len()].as_mut_ptr() => _,
                pitch = in(reg) token.len() * size_of::<Chunk>(),
                key = inout(reg) token.as_ptr().cast::<Chunk>().add(1) => _,
                count = inout(reg) token.len() => _,
                at = inout(reg) deltas.as_ptr() => _,
                next = out(reg) _,
            );
        }
    }
}
