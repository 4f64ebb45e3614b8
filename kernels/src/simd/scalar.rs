//! The scalar tier: arrays of plain floats, which the compiler vectorizes where it can.

use super::{CHUNK, Chunk, Simd, Vector};

token!(Scalar);

impl Simd for Scalar {
    type Wide = Chunk;

    #[inline(always)]
    fn less_bits(self, values: Chunk, limit: Chunk) -> u16 {
        (0..values.len()).map(|lane| u16::from(values[lane] < limit[lane]) << lane).sum()
    }

    #[inline(always)]
    fn load_bytes(self, bytes: &[i8; CHUNK]) -> Chunk {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn truncate_to_bytes(self, values: Chunk) -> [i8; CHUNK] {
        values.map(|value| value as i8)
    }
}

/// Defines inlined methods, one to a line.
macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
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
        fn add_exact_product(self, a: Self, b: Self) -> Self { self + a * b }
        fn if_less(self, limit: Self, a: Self, b: Self) -> Self { if self < limit { a } else { b } }
        fn and_bits(self, b: Self) -> Self { Self::from_bits(self.to_bits() & b.to_bits()) }
        fn or_bits(self, b: Self) -> Self { Self::from_bits(self.to_bits() | b.to_bits()) }
        fn add_bits(self, b: Self) -> Self { Self::from_bits(self.to_bits().wrapping_add(b.to_bits())) }
        fn bits_to_exponent(self) -> Self { Self::from_bits(self.to_bits() << 23) }
        fn truncate_to_bits(self) -> Self { Self::from_bits((self as i32).cast_unsigned()) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.read_unaligned() }
    }

    /// Has no branch, unlike the conversion in `half`, so loops around it still vectorize.
    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        const REBIAS: u32 = (127 - 15) << 23;
        const LEAST_NORMAL: f32 = 1.0 / 16_384.0;
        // SAFETY: the caller vouches for the pointer.
        let half = u32::from(unsafe { from.read_unaligned() });
        let magnitude = half & 0x7fff;
        let bias = if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
        let normal = Self::from_bits((magnitude << 13) + bias);
        // A subnormal has been given a leading one that it lacks, and half its scale.
        let value = normal.if_less(LEAST_NORMAL, normal + normal - LEAST_NORMAL, normal);
        Self::from_bits(value.to_bits() | (half & 0x8000) << 16)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.write_unaligned(self) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.write_unaligned(half::f16::from_f32_const(self).to_bits()) }
    }
}
