//! The steps in ARMv7 assembly.

use half::f16;

use super::{Quants, Steps};
use crate::ops::Q8_0_LEN;
use crate::ops::conversions::Conversions;
use crate::simd::CHUNK;
use crate::simd::armv7::{Armv7, neon, widen_bytes};

/// The bit that each of eight lanes tests.
static BIT_OF_LANE: [u8; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
/// How far each subnormal E4M3 magnitude lies below what the rule for normal ones gives.
static SUBNORMAL_EXCESS: [u8; 8] = [64, 17, 10, 7, 4, 3, 2, 1];

impl Steps for Armv7 {
    #[inline(always)]
    fn quants(self, nibbles: &[u8; 16], fifth_bits: Option<u32>, table: &[i8; 16]) -> Quants {
        let mut quants = core::mem::MaybeUninit::<Quants>::uninit();
        // SAFETY: `self` proves the CPU. The block reads each array, and writes all of `quants`.
        unsafe {
            neon!(
                ["vld1.8 {{q0}}, [{nibbles}]
                vld1.8 {{q8}}, [{table}]
                vmov.i8 q9, #15
                vshr.u8 q1, q0, #4
                vand q0, q0, q9
                .irp eight, d0, d1, d2, d3
                    vtbl.8 \\eight, {{d16, d17}}, \\eight
                .endr
                cmp {bits}, #0
                beq 2f
                vmov d4, {bits}, {bits}
                vld1.8 {{d6}}, [{bit_of_lane}]
                vdup.8 d20, d4[0]
                vdup.8 d21, d4[1]
                vdup.8 d22, d4[2]
                vdup.8 d23, d4[3]
                vmov d7, d6
                vmov.i8 q9, #16
                vtst.8 q10, q10, q3
                vtst.8 q11, q11, q3
                vand q10, q10, q9
                vand q11, q11, q9
                vadd.i8 q0, q0, q10
                vadd.i8 q1, q1, q11
                2:
                vst1.8 {{q0, q1}}, [{quants}]"],
                nibbles = in(reg) nibbles.as_ptr(),
                table = in(reg) table.as_ptr(),
                bits = in(reg) fifth_bits.unwrap_or(0),
                bit_of_lane = in(reg) BIT_OF_LANE.as_ptr(),
                quants = in(reg) quants.as_mut_ptr(),
            );
            quants.assume_init()
        }
    }

    /// An f16 is a normal f32 or zero, and so is a sum of multiples of them. NEON flushes none of those.
    fn scaled(self, quants: &Quants, scale: u16, min: u16, halves: &mut [u8; 2 * Q8_0_LEN]) {
        let [scale, min] = [scale, min].map(|half| f16::from_bits(half).to_f32_const().to_bits());
        let mut values = core::mem::MaybeUninit::<[[f32; CHUNK]; 2]>::uninit();
        // SAFETY: `self` proves the CPU. The block reads the quants, and writes all of `values`.
        let values = unsafe {
            neon!(
                ["vld1.8 {{q0, q1}}, [{quants}]",
                widen_bytes!(),
                "vdup.32 q0, {scale}
                vdup.32 q1, {min}
                .irp four, q8, q9, q10, q11, q12, q13, q14, q15
                    vmul.f32 \\four, \\four, q0
                .endr
                .irp four, q8, q9, q10, q11, q12, q13, q14, q15
                    vadd.f32 \\four, \\four, q1
                .endr
                .irp four, q8, q9, q10, q11, q12, q13, q14, q15
                    vorr.i32 \\four, #1
                .endr
                vstmia {values}, {{d16-d31}}"],
                quants = in(reg) quants.as_ptr(),
                scale = in(reg) scale,
                min = in(reg) min,
                values = in(reg) values.as_mut_ptr(),
            );
            values.assume_init_ref()
        };
        let mut rounded = [[0; CHUNK]; 2];
        Conversions::to_f16(&self, &mut rounded, values);
        // SAFETY: the two arrays have one size, and any byte is a `u8`.
        *halves = unsafe { core::mem::transmute::<[[u16; CHUNK]; 2], [u8; 2 * Q8_0_LEN]>(rounded) };
    }

    #[inline(always)]
    fn bf16_to_f32(self, from: &[u8; 2 * CHUNK], to: &mut [u8; 4 * CHUNK]) {
        // SAFETY: `self` proves the CPU, and the block reads one array and writes the other.
        unsafe {
            neon!(
                ["vld1.8 {{q0, q1}}, [{from}]
                vshll.i16 q8, d0, #16
                vshll.i16 q9, d1, #16
                vshll.i16 q10, d2, #16
                vshll.i16 q11, d3, #16
                vst1.8 {{q8, q9}}, [{to}]!
                vst1.8 {{q10, q11}}, [{to}]"],
                from = in(reg) from.as_ptr(),
                to = inout(reg) to.as_mut_ptr() => _,
            );
        }
    }

    /// The rule is that of the portable step. A lookup beyond the table gives zero.
    #[inline(always)]
    fn e4m3_to_f16(self, from: &[u8; CHUNK], to: &mut [u8; 2 * CHUNK]) {
        // SAFETY: `self` proves the CPU, and the block reads `from` and the table, and writes `to`.
        unsafe {
            neon!(
                ["vld1.8 {{q0}}, [{from}]
                vld1.8 {{d6}}, [{excess}]
                vmov.i8 q8, #0x7f
                vmov.i8 q9, #64
                vand q1, q0, q8         @ the magnitudes
                vbic q0, q0, q8         @ the signs
                vtbl.8 d4, {{d6}}, d2
                vtbl.8 d5, {{d6}}, d3
                vceq.i8 q8, q1, q8      @ all ones for a NaN
                vadd.i8 q1, q1, q9
                vsub.i8 q1, q1, q2
                vorr q1, q1, q8
                vshl.i8 q8, q1, #7      @ the low byte of each f16
                vsra.u8 q0, q1, #1      @ its high byte
                vmov q9, q0
                vst2.8 {{d16, d17, d18, d19}}, [{to}]"],
                from = in(reg) from.as_ptr(),
                excess = in(reg) SUBNORMAL_EXCESS.as_ptr(),
                to = in(reg) to.as_mut_ptr(),
            );
        }
    }
}
