//! The scalar tier: arrays of plain floats, which the compiler vectorizes where it can.

use super::integers::inlined;
use super::{CHUNK, Chunk, Integers, Simd, Vector};

token!(Scalar: [f32; 4]);

/// The portable definitions, on four plain words. ARMv7 packs its weights with these.
impl Integers for [f32; 4] {
    type Quad = Self;

    /// The multiply puts a copy of a nibble's bit `i` at the bottom of byte `i`.
    #[inline(always)]
    fn spread_bits(self, bits: u32, value: u8) -> Self {
        let ones = |at: usize| ((bits >> (4 * at) & 15) * 0x0020_4081) & 0x0101_0101;
        core::array::from_fn(|at| f32::from_bits((ones(at) * u32::from(value)).to_le()))
    }
}

impl Simd for Scalar {
    type Wide = Chunk;

    inlined! {
        fn less_bits(self, values: Chunk, limit: Chunk) -> u16 {
            (0..values.len()).map(|lane| u16::from(values[lane] < limit[lane]) << lane).sum()
        }
        fn load_bytes(self, bytes: &[i8; CHUNK]) -> Chunk { bytes.map(f32::from) }
        fn truncate_to_bytes(self, values: Chunk) -> [i8; CHUNK] { values.map(|value| value as i8) }
    }
}

impl Vector for f32 {
    const LANES: usize = 1;

    inlined! {
        unsafe fn splat(value: f32) -> Self { value }
        fn add(self, other: Self) -> Self { self + other }
        fn sub(self, other: Self) -> Self { self - other }
        fn mul(self, other: Self) -> Self { self * other }
        fn max(self, other: Self) -> Self {
            let other = other.if_less(Self::INFINITY, other, Self::INFINITY);
            self.if_less(other, other, self)
        }
        fn if_less(self, limit: Self, a: Self, b: Self) -> Self { if self < limit { a } else { b } }
        fn and_bits(self, b: Self) -> Self { Self::from_bits(self.to_bits() & b.to_bits()) }
        fn or_bits(self, b: Self) -> Self { Self::from_bits(self.to_bits() | b.to_bits()) }
        fn add_bits(self, b: Self) -> Self { Self::from_bits(self.to_bits().wrapping_add(b.to_bits())) }
        fn bits_to_exponent(self) -> Self { Self::from_bits(self.to_bits() << 23) }
        fn truncate_to_bits(self) -> Self { Self::from_bits((self as i32).cast_unsigned()) }
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> Self { from.read_unaligned() }
        unsafe fn load_f16(from: *const u16) -> Self { f16_to_f32(from.read_unaligned()) }
        unsafe fn store(self, to: *mut f32) { to.write_unaligned(self) }
        unsafe fn load_bf16(from: *const u16) -> Self { Self::from_bits(u32::from(from.read_unaligned()) << 16) }
        unsafe fn store_f16(self, to: *mut u16) { to.write_unaligned(half::f16::from_f32_const(self).to_bits()) }
    }
}

/// It has no branch, unlike the conversion in `half`, so loops around it still vectorize.
#[inline(always)]
pub(crate) fn f16_to_f32(half: u16) -> f32 {
    const REBIAS: u32 = (127 - 15) << 23;
    const LEAST_NORMAL: f32 = 1.0 / 16_384.0;
    let (magnitude, sign) = (u32::from(half & 0x7fff), u32::from(half & 0x8000));
    let bias = if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    let normal = f32::from_bits((magnitude << 13) + bias);
    // A subnormal has been given a leading one that it lacks, and half its scale.
    let value = normal.if_less(LEAST_NORMAL, normal + normal - LEAST_NORMAL, normal);
    f32::from_bits(value.to_bits() | sign << 16)
}
