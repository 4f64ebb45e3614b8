//! The table lookup on AArch64.

use core::arch::aarch64::*;
use core::mem::transmute;

use super::Quants;
use super::portable::Lookup;
use crate::simd::aarch64::Neon;

impl Lookup for Neon {
    #[inline(always)]
    fn look_up(self, nibbles: &[u8; 16], fifth_bits: Option<u32>, table: &[i8; 16]) -> Quants {
        // SAFETY: `self` proves the CPU, both arrays have 16 bytes, and any bytes are quants.
        unsafe {
            let (table, bytes) = (vld1q_u8(table.as_ptr().cast()), vld1q_u8(nibbles.as_ptr()));
            let mut quants = [
                vqtbl1q_u8(table, vandq_u8(bytes, vdupq_n_u8(15))),
                vqtbl1q_u8(table, vshrq_n_u8::<4>(bytes)),
            ];
            if let Some(bits) = fifth_bits {
                // Lane i takes byte i / 8 of the bits, and tests bit i % 8 of it.
                let bit_of_lane = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
                let bits = vreinterpretq_u8_u32(vdupq_n_u32(bits));
                for (first, quants) in [0, 2].into_iter().zip(&mut quants) {
                    let bytes =
                        vqtbl1q_u8(bits, vcombine_u8(vdup_n_u8(first), vdup_n_u8(first + 1)));
                    let is_set = vtstq_u8(bytes, bit_of_lane);
                    *quants = vaddq_u8(*quants, vandq_u8(is_set, vdupq_n_u8(16)));
                }
            }
            transmute::<[uint8x16_t; 2], Quants>(quants)
        }
    }
}
