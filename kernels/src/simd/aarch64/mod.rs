//! AArch64. No float code gains from `sdot`, but some is scheduled for the cores that have it.

pub(crate) mod in_order;

use core::arch::{aarch64::*, asm};
use core::mem::transmute as cast;

use super::{CHUNK, Integers, Simd, Vector};

token!(Neon: float32x4_t);
token!(Dotprod: float32x4_t, "dotprod");
token!(I8mm: float32x4_t, "dotprod,i8mm");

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
                    cast(vuzp1q_s8(vuzp1q_s8(a, b), vuzp1q_s8(c, d)))
                }
            }
        }
    )+};
}
simd!(Neon, Dotprod);

impl Vector for float32x4_t {
    const LANES: usize = 4;

    one_intrinsic! {
        add(other) = vaddq_f32;
        sub(other) = vsubq_f32;
        mul(other) = vmulq_f32;
        max(other) = vmaxq_f32;
        add_exact_product(a, b) = vfmaq_f32;
        and_bits(other) = vandq_u32;
        or_bits(other) = vorrq_u32;
        add_bits(other) = vaddq_u32;
        bits_to_exponent() = vshlq_n_u32::<23>;
        truncate_to_bits() = vcvtq_s32_f32;
    }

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
        unsafe fn load_bf16(from: *const u16) -> Self { cast(vshll_n_u16::<16>(from.cast::<uint16x4_t>().read_unaligned())) }
        unsafe fn store_f16(self, to: *mut u16) {
            let halves: uint16x4_t;
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) self,
                options(pure, nomem, nostack));
            to.cast::<uint16x4_t>().write_unaligned(halves)
        }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            vbslq_f32(vcltq_f32(self, limit), then, otherwise)
        }
    }
}

/// The products have tuned loops here, so this overrides only what packing and the other kernels use.
impl Integers for float32x4_t {
    type Quad = Self;

    one_intrinsic! {
        xor(other) = veorq_u8;
        add_i8(other) = vaddq_u8;
        equal_bytes(other) = vceqq_u8;
        look_up(indices) = vqtbl1q_u8;
        sum_float_pairs(other) = vpaddq_f32;
    }

    intrinsics! {
        fn shift_left(self, by: u32) -> Self { cast(vshlq_u32(cast(self), vdupq_n_s32(by.cast_signed()))) }
        fn shift_right(self, by: u32) -> Self { self.shift_left(by.wrapping_neg()) }
        fn keep_if_any(self, mask: Self) -> Self { self.and_bits(cast(vtstq_u32(cast(self), cast(mask)))) }
        fn exchange_bits(self, other: Self, by: u32, mask: u8) -> [Self; 2] {
            let (up, down, mask) = (other.shift_left(by), self.shift_right(by), cast(vdupq_n_u8(mask)));
            [vbslq_f32(mask, self, up), vbslq_f32(mask, down, other)]
        }
    }

    #[inline(always)]
    fn zip<const WIDTH: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the target has NEON.
        unsafe {
            match WIDTH {
                1 => cast(vzipq_u8(cast(self), cast(other))),
                2 => cast(vzipq_u16(cast(self), cast(other))),
                4 => cast(vzipq_f32(self, other)),
                _ => {
                    cast([vzip1q_u64(cast(self), cast(other)), vzip2q_u64(cast(self), cast(other))])
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn prefetch_to_l2(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}
