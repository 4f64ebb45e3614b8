//! The steps on tiers that have vectors in Rust, of one quad or two.

use core::array::from_fn;

use super::{Quants, Steps};
use crate::ops::Q8_0_LEN;
use crate::simd::{CHUNK, Integers, Simd, Vector};

impl<S: Simd> Steps for S {
    #[inline(always)]
    fn quants(self, nibbles: &[u8; 16], fifth_bits: Option<u32>, table: &[i8; 16]) -> Quants {
        /// The mask for each quant's low nibble. The last 16 take the high one.
        const LOW: &[[u8; 16]; 2] = &[[15; 16], [0; 16]];
        let mut all = [0; Q8_0_LEN];
        for (part, to) in all.chunks_exact_mut(S::Register::BYTES).enumerate() {
            let first = part * S::Register::BYTES;
            // SAFETY: `self` proves the CPU, and each access is within its array.
            unsafe {
                let low = S::Register::read(LOW.as_flattened()[first..][..to.len()].as_ptr());
                let bytes = S::Register::splat_quad(nibbles.as_ptr());
                let high = bytes.shift_right(4).and_bits(low.xor(low.all_u8(15)));
                let table = S::Register::splat_quad(table.as_ptr().cast());
                let mut quants = table.look_up(bytes.and_bits(low).or_bits(high));
                if let Some(bits) = fifth_bits {
                    quants = quants.add_i8(quants.spread_bits(bits >> first, 16));
                }
                quants.store(to.as_mut_ptr().cast());
            }
        }
        all
    }

    #[inline(always)]
    fn scaled(self, quants: &Quants, scale: u16, min: u16, halves: &mut [u8; 2 * Q8_0_LEN]) {
        let (scale, min) = (self.load_halves(&[scale; CHUNK]), self.load_halves(&[min; CHUNK]));
        for (quants, halves) in quants.as_chunks().0.iter().zip(halves.as_chunks_mut::<32>().0) {
            let values = min.add_exact_product(scale, self.load_bytes(quants));
            let values = values.or_bits(values.all_bits(1));
            // SAFETY: there are two bytes for each lane, and the store needs no alignment.
            unsafe { values.store_f16(halves.as_mut_ptr().cast()) };
        }
    }

    #[inline(always)]
    fn bf16_to_f32(self, from: &[u8; 2 * CHUNK], to: &mut [u8; 4 * CHUNK]) {
        let halves: [u16; CHUNK] = from_fn(|lane| u16::from_ne_bytes(from.as_chunks().0[lane]));
        to.copy_from_slice(halves.map(|half| (u32::from(half) << 16).to_ne_bytes()).as_flattened());
    }

    /// A normal E4M3 number is the top of an f16 whose exponent is 8 more. The eight smallest magnitudes
    /// are subnormal, and lie 64, 17, 10, 7, 4, 3, 2 and 1 below what that rule gives. The sum of four
    /// saturating differences makes those numbers without a branch, so the compiler vectorizes.
    #[inline(always)]
    fn e4m3_to_f16(self, from: &[u8; CHUNK], to: &mut [u8; 2 * CHUNK]) {
        for (&byte, to) in from.iter().zip(to.as_chunks_mut().0) {
            let magnitude = byte & 0x7f;
            let below = |limit: u8| limit.saturating_sub(magnitude);
            let excess = below(8) + 2 * below(4) + 4 * below(2) + 40 * below(1);
            let top = if magnitude == 0x7f { 0xff } else { magnitude + 64 - excess };
            *to = (u16::from(byte & 0x80) << 8 | u16::from(top) << 7).to_ne_bytes();
        }
    }
}
