//! AArch64. No float code gains from `sdot`, but some is scheduled for the cores that have it.

pub(crate) mod in_order;

use core::arch::aarch64::*;
use core::arch::asm;

use super::{CHUNK, Simd, Vector};

token!(Neon);
token!(Dotprod, "dotprod");
token!(I8mm, "dotprod,i8mm");

macro_rules! simd {
    ($($token:ty),+) => {$(
        impl Simd for $token {
            type Wide = [float32x4_t; 4];

            intrinsics! {
                fn less_bits(self, values: Self::Wide, limit: Self::Wide) -> u16 {
                    const PLACES: [u16; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
                    let less = |part: usize| vreinterpretq_u16_u32(vcltq_f32(values[part], limit[part]));
                    let places = vld1q_u16(PLACES.as_ptr());
                    let low = vandq_u16(vuzp1q_u16(less(0), less(1)), places);
                    let high = vandq_u16(vuzp1q_u16(less(2), less(3)), vshlq_n_u16::<8>(places));
                    vaddvq_u16(vorrq_u16(low, high))
                }
                fn load_bytes(self, bytes: &[i8; CHUNK]) -> Self::Wide {
                    let bytes = vld1q_s8(bytes.as_ptr());
                    let (low, high) = (vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes));
                    [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
                        .map(|four| vcvtq_f32_s32(four))
                }
                fn truncate_to_bytes(self, values: Self::Wide) -> [i8; CHUNK] {
                    let [a, b, c, d] = values.map(|four| vreinterpretq_s8_s32(vcvtq_s32_f32(four)));
                    core::mem::transmute::<int8x16_t, [i8; CHUNK]>(vuzp1q_s8(vuzp1q_s8(a, b), vuzp1q_s8(c, d)))
                }
            }
        }
    )+};
}
simd!(Neon, Dotprod);

/// Applies an integer intrinsic to the bit patterns of float vectors.
macro_rules! on_bits {
    ($operation:expr, $($operand:expr),+) => {
        vreinterpretq_f32_u32($operation($(vreinterpretq_u32_f32($operand)),+))
    };
}

impl Vector for float32x4_t {
    const LANES: usize = 4;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { vdupq_n_f32(value) }
        unsafe fn load(from: *const f32) -> Self { from.cast::<Self>().read_unaligned() }
        unsafe fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        // The f16 intrinsics are newer than the oldest Rust that this crate supports.
        unsafe fn load_f16(from: *const u16) -> Self {
            let halves = from.cast::<uint16x4_t>().read_unaligned();
            let floats;
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves,
                options(pure, nomem, nostack));
            floats
        }
        unsafe fn store_f16(self, to: *mut u16) {
            let halves: uint16x4_t;
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) self,
                options(pure, nomem, nostack));
            to.cast::<uint16x4_t>().write_unaligned(halves)
        }
        fn add(self, other: Self) -> Self { vaddq_f32(self, other) }
        fn sub(self, other: Self) -> Self { vsubq_f32(self, other) }
        fn mul(self, other: Self) -> Self { vmulq_f32(self, other) }
        fn max(self, other: Self) -> Self { vmaxq_f32(self, other) }
        fn add_exact_product(self, a: Self, b: Self) -> Self { vfmaq_f32(self, a, b) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            vbslq_f32(vcltq_f32(self, limit), then, otherwise)
        }
        fn and_bits(self, other: Self) -> Self { on_bits!(vandq_u32, self, other) }
        fn or_bits(self, other: Self) -> Self { on_bits!(vorrq_u32, self, other) }
        fn add_bits(self, other: Self) -> Self { on_bits!(vaddq_u32, self, other) }
        fn bits_to_exponent(self) -> Self { on_bits!(vshlq_n_u32::<23>, self) }
        fn truncate_to_bits(self) -> Self { vreinterpretq_f32_s32(vcvtq_s32_f32(self)) }
    }
}
