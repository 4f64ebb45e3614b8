//! Vectors of floats, so that a loop is written once for every instruction set with intrinsics.

use core::array::from_fn;

use super::Isa;

/// The floats in a [`Chunk`].
pub(crate) const CHUNK: usize = 16;
/// What every element-wise loop takes per step: one register on AVX-512, and on narrower tiers
/// several, whose independent chains keep an in-order core busy.
pub(crate) type Chunk = [f32; CHUNK];

/// Some f32 lanes. A value of the type proves that the CPU has its instructions.
///
/// # Safety
///
/// The unsafe constructors need that CPU. A pointer needs no alignment, and must be valid for
/// `LANES` elements.
pub(crate) trait Vector: Copy {
    const LANES: usize;
    /// The registers that it takes.
    const REGISTERS: usize = 1;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn store_f16(self, to: *mut u16);

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// The larger value, or else NaN or +∞ if `other` is NaN or `self` is such a result.
    fn max(self, other: Self) -> Self;
    /// `then` where `self < limit`, and `otherwise` elsewhere, NaN included.
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self;

    fn and_bits(self, other: Self) -> Self;
    fn or_bits(self, other: Self) -> Self;
    /// The wrapping sum of the bit patterns.
    fn add_bits(self, other: Self) -> Self;
    /// The bit pattern shifted left by the 23 bits of a mantissa.
    fn bits_to_exponent(self) -> Self;
    /// The bit pattern of the i32 nearest toward zero; anything, if there is none.
    fn truncate_to_bits(self) -> Self;

    intrinsics! {
        /// `self + a × b` for a product that is exact, so that it may be fused.
        fn add_exact_product(self, a: Self, b: Self) -> Self { self.add(a.mul(b)) }
        /// `value` in every lane.
        fn all(self, value: f32) -> Self { Self::splat(value) }
        /// `bits` in every lane.
        fn all_bits(self, bits: u32) -> Self { self.all(f32::from_bits(bits)) }
        fn abs(self) -> Self { self.and_bits(self.all_bits(!SIGN)) }
    }
}

pub(crate) const SIGN: u32 = 1 << 31;
/// 1.5 × 2^23. Adding it rounds a small float to an integer, ties to even, and leaves that in the low bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// Defines methods of `[V; N]` that apply the same method of `V` to each part.
macro_rules! partwise {
    ($($name:ident($($other:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(mut self, $($other: Self),*) -> Self {
            for part in 0..N {
                self[part] = self[part].$name($($other[part]),*);
            }
            self
        }
    )*};
}

/// Defines a load of `[V; N]`, and any store, from those of `V`.
macro_rules! partwise_memory {
    ($element:ty, $load:ident $(, $store:ident)?) => {
        #[inline(always)]
        unsafe fn $load(from: *const $element) -> Self {
            // SAFETY: the caller vouches for the CPU, and for `N` parts at `from`.
            unsafe {
                let mut parts = Self::splat(0.0);
                for (index, part) in parts.iter_mut().enumerate() {
                    *part = V::$load(from.add(index * V::LANES));
                }
                parts
            }
        }

        $(
            #[inline(always)]
            unsafe fn $store(self, to: *mut $element) {
                for (index, part) in self.iter().enumerate() {
                    // SAFETY: the caller vouches for `N` parts at `to`.
                    unsafe { part.$store(to.add(index * V::LANES)) }
                }
            }
        )?
    };
}

impl<V: Vector, const N: usize> Vector for [V; N] {
    const LANES: usize = N * V::LANES;
    const REGISTERS: usize = N * V::REGISTERS;

    intrinsics! { unsafe fn splat(value: f32) -> Self { [V::splat(value); N] } }
    partwise_memory!(f32, load, store);
    partwise_memory!(u16, load_f16, store_f16);
    partwise_memory!(u16, load_bf16);
    partwise!(add(other), sub(other), mul(other), max(other), add_exact_product(a, b));
    partwise!(if_less(limit, then, otherwise), and_bits(other), or_bits(other), add_bits(other));
    partwise!(bits_to_exponent(), truncate_to_bits());
}

/// An instruction set that has vectors in Rust.
pub(crate) trait Simd: Isa {
    /// A [`Chunk`] in registers.
    type Wide: Vector;

    /// Bit i is set if lane i of `values` is less than that of `limit`.
    fn less_bits(self, values: Self::Wide, limit: Self::Wide) -> u16;
    /// The floats that the bytes stand for.
    fn load_bytes(self, bytes: &[i8; CHUNK]) -> Self::Wide;
    /// Cuts off the fractions of values whose whole parts fit in a byte.
    fn truncate_to_bytes(self, values: Self::Wide) -> [i8; CHUNK];

    #[inline(always)]
    fn load_halves(self, halves: &[u16; CHUNK]) -> Self::Wide {
        // SAFETY: `self` proves the CPU, and there is an f16 for each lane.
        unsafe { Vector::load_f16(halves.as_ptr()) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Wide {
        // SAFETY: `self` proves the CPU.
        unsafe { Vector::splat(value) }
    }

    #[inline(always)]
    fn load(self, chunk: &Chunk) -> Self::Wide {
        const { assert!(Self::Wide::LANES == CHUNK) };
        // SAFETY: `self` proves the CPU, and the chunk has a float for each lane.
        unsafe { Vector::load(chunk.as_ptr()) }
    }

    #[inline(always)]
    fn floats(self, values: Self::Wide) -> Chunk {
        let mut chunk = [0.0; CHUNK];
        // SAFETY: the chunk has a float for each lane.
        unsafe { values.store(chunk.as_mut_ptr()) };
        chunk
    }
}

/// Combines the lanes of a chunk in halves: lane `i` with lane `i + 8`, then with `i + 4`, and so on.
#[inline(always)]
pub(crate) fn fold(lanes: Chunk, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let eight: [f32; 8] = from_fn(|lane| combine(lanes[lane], lanes[lane + 8]));
    let [a, b, c, d] = from_fn(|lane| combine(eight[lane], eight[lane + 4]));
    combine(combine(a, c), combine(b, d))
}

/// Applies a loop over whole chunks to `changed`, padding the last chunk with zeros. `read` is as long,
/// or empty.
pub(crate) fn in_chunks<T: Copy + Default, R: Copy + Default>(
    changed: &mut [T],
    read: &[R],
    mut body: impl FnMut(&mut [[T; CHUNK]], &[[R; CHUNK]]),
) {
    let ((changed, changed_rest), (read, read_rest)) = (changed.as_chunks_mut(), read.as_chunks());
    body(changed, read);
    if !changed_rest.is_empty() {
        let mut last = [padded(changed_rest)];
        body(&mut last, &[padded(read_rest)]);
        changed_rest.copy_from_slice(&last[0][..changed_rest.len()]);
    }
}

fn padded<T: Copy + Default>(rest: &[T]) -> [T; CHUNK] {
    let mut chunk = [T::default(); CHUNK];
    chunk[..rest.len()].copy_from_slice(rest);
    chunk
}
