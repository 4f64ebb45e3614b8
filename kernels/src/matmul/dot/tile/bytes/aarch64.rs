//! Sixteen bytes for packing, in NEON.

use core::arch::aarch64::*;
use core::mem::transmute;

use super::Places;
use crate::simd::intrinsics;

#[derive(Clone, Copy)]
pub(super) struct Bytes(uint8x16_t);

impl Bytes {
    #[inline(always)]
    pub fn load(from: &[u8]) -> Self {
        // SAFETY: the slice has 16 bytes.
        Self(unsafe { vld1q_u8(from[..16].as_ptr()) })
    }

    intrinsics! {
        pub fn splat(byte: u8) -> Self { Self(vdupq_n_u8(byte)) }
        pub fn to_array(self) -> [u8; 16] { transmute::<uint8x16_t, [u8; 16]>(self.0) }
        pub fn and(self, other: Self) -> Self { Self(vandq_u8(self.0, other.0)) }
        pub fn or(self, other: Self) -> Self { Self(vorrq_u8(self.0, other.0)) }
        pub fn xor(self, other: Self) -> Self { Self(veorq_u8(self.0, other.0)) }
        pub fn shift_left(self, by: u8) -> Self { Self(vshlq_u8(self.0, vdupq_n_s8(by.cast_signed()))) }
        pub fn shift_right(self, by: u8) -> Self { self.shift_left(by.wrapping_neg()) }

        pub fn columns(rows: [Self; 4]) -> [u32; 16] {
            let mut words = [0; 16];
            vst4q_u8(words.as_mut_ptr().cast(), uint8x16x4_t(rows[0].0, rows[1].0, rows[2].0, rows[3].0));
            words
        }

        pub fn from_bits(bits: u16) -> Self {
            let [low, high] = bits.to_le_bytes().map(|byte| vdup_n_u8(byte));
            let own = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
            Self(vminq_u8(vandq_u8(vcombine_u8(low, high), own), vdupq_n_u8(1)))
        }
    }
}

/// Makes four steps of four rows' codes. For each byte of each step, it has which of their 64 it is.
pub(super) struct Arranger([Bytes; 4]);

impl Arranger {
    pub fn new(places: &Places) -> Self {
        let mut sources = [[[0; 2]; 8]; 4];
        for (first, &(step, place)) in (0..).step_by(2).zip(places.as_flattened()) {
            sources[usize::from(step)][usize::from(place)] = [first, first + 1];
        }
        Self(sources.map(|sources| Bytes::load(sources.as_flattened())))
    }

    intrinsics! {
        pub fn arrange(&self, rows: [Bytes; 4]) -> [Bytes; 4] {
            let table = uint8x16x4_t(rows[0].0, rows[1].0, rows[2].0, rows[3].0);
            self.0.map(|sources| Bytes(vqtbl4q_u8(table, sources.0)))
        }
    }
}
