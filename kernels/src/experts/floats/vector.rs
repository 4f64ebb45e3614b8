//! The float product's inner loop, for every tier with vectors in Rust.

use core::array::from_fn;

use super::FloatType;
use crate::simd::{CHUNK, Chunk, Isa, Simd, Vector, enter, fold, inlining, prefetch, unroll};

/// How far ahead in each row the weights are prefetched, in bytes.
const LOOKAHEAD: usize = 512;

/// A [`FloatType`] as a type.
pub(super) trait Element {
    const TYPE: FloatType;
    const CHUNK_BYTES: usize = CHUNK * Self::TYPE.bytes();

    /// # Safety
    ///
    /// `from` must be valid for a chunk of weights, at any alignment.
    #[inline(always)]
    unsafe fn load<S: Simd>(isa: S, from: *const u8) -> S::Wide {
        let widen = |bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16);
        // SAFETY: the caller vouches for `from`, and the token proves the CPU.
        unsafe {
            match Self::TYPE {
                FloatType::F32 => isa.load(&decoded(from, f32::from_le_bytes)),
                FloatType::F16 => isa.load_halves(&decoded(from, u16::from_le_bytes)),
                FloatType::Bf16 => isa.load(&decoded(from, widen)),
            }
        }
    }

    /// Up to a chunk of weights, followed by zeros.
    #[inline(always)]
    fn load_part<S: Simd>(isa: S, bytes: &[u8]) -> S::Wide {
        let mut padded = [0; size_of::<Chunk>()];
        padded[..bytes.len()].copy_from_slice(bytes);
        // SAFETY: no type is wider than f32.
        unsafe { Self::load(isa, padded.as_ptr()) }
    }
}

/// The [`Element`] of `FloatType::ALL[INDEX]`.
pub(super) struct Nth<const INDEX: usize>;

impl<const INDEX: usize> Element for Nth<INDEX> {
    const TYPE: FloatType = FloatType::ALL[INDEX];
}

/// Evaluates an expression with `$element` as the [`Element`] of a [`FloatType`].
macro_rules! with_element {
    ($ty:expr, $element:ident => $body:expr) => {
        with_element!($ty, $element => $body, F32 F16 Bf16)
    };
    ($ty:expr, $element:ident => $body:expr, $($name:ident)+) => {
        match $ty {$(
            $crate::experts::FloatType::$name => {
                const INDEX: usize = $crate::experts::FloatType::$name as usize;
                type $element = $crate::experts::floats::vector::Nth<INDEX>;
                $body
            }
        )+}
    };
}
pub(super) use with_element;

/// A chunk of stored values, decoded. It compiles to plain vector loads.
///
/// # Safety
///
/// `from` must be valid for that many.
#[inline(always)]
unsafe fn decoded<T: Copy + Default, const SIZE: usize>(
    from: *const u8,
    decode: impl Fn([u8; SIZE]) -> T,
) -> [T; CHUNK] {
    let mut values = [T::default(); CHUNK];
    for (lane, value) in values.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the bytes, which need no alignment.
        *value = decode(unsafe { from.cast::<[u8; SIZE]>().add(lane).read() });
    }
    values
}

/// The product of each row with each input, all of one length. A chunk costs `R` conversions, and
/// `R × T` multiplies and adds: fusing them would change the bits on ARMv7.
pub(super) fn dots<S: Simd, E: Element, const R: usize, const T: usize>(
    isa: S,
    rows: [&[u8]; R],
    inputs: [&[f32]; T],
) -> [[f32; T]; R] {
    const { assert!(R <= 4) };
    let cols = inputs[0].len();
    assert!(inputs.iter().all(|input| input.len() == cols));
    assert!(rows.iter().all(|row| row.len() == cols * E::TYPE.bytes()));
    let sums = inlining!(Isa::enter(isa), move || {
        let mut sums = [[isa.splat(0.0); T]; R];
        for chunk in 0..cols / CHUNK {
            // The sums stay in registers only if every index is a constant.
            unroll!(ROW in [0, 1, 2, 3] {
                if let Some((row, sums)) = rows.get(ROW).zip(sums.get_mut(ROW)) {
                    let from = row.as_ptr().wrapping_add(chunk * E::CHUNK_BYTES);
                    if T == 1 {
                        prefetch(from.wrapping_add(LOOKAHEAD), 1);
                    }
                    // SAFETY: every row has this chunk, as asserted.
                    let weights = unsafe { E::load(isa, from) };
                    for (input, sum) in inputs.iter().zip(sums) {
                        // SAFETY: so has every input, and `isa` proves the CPU.
                        let values = unsafe { Vector::load(input.as_ptr().add(chunk * CHUNK)) };
                        *sum = sum.add(weights.mul(values));
                    }
                }
            });
        }
        let mut chunks = [[[0.0; CHUNK]; T]; R];
        unroll!(ROW in [0, 1, 2, 3] {
            if let Some((chunks, sums)) = chunks.get_mut(ROW).zip(sums.get(ROW)) {
                chunks.iter_mut().zip(sums).for_each(|(chunk, &sum)| *chunk = isa.floats(sum));
            }
        });
        chunks
    });
    from_fn(|row| from_fn(|token| finish::<S, E>(isa, sums[row][token], rows[row], inputs[token])))
}

/// Adds the columns after the last whole chunk to `sums`, and folds them.
#[inline(never)]
pub(super) fn finish<S: Simd, E: Element>(isa: S, mut sums: Chunk, row: &[u8], x: &[f32]) -> f32 {
    let (chunks, rest) = x.as_chunks::<CHUNK>();
    if !rest.is_empty() {
        add_rest::<S, E>(isa, &mut sums, &row[chunks.len() * E::CHUNK_BYTES..], rest);
    }
    fold(sums, |a, b| a + b)
}

#[inline(never)]
fn add_rest<S: Simd, E: Element>(isa: S, sums: &mut Chunk, weights: &[u8], input: &[f32]) {
    let weights = enter!(isa, isa.floats(E::load_part(isa, weights)));
    for ((sum, weight), value) in sums.iter_mut().zip(weights).zip(input) {
        *sum += weight * value;
    }
}
