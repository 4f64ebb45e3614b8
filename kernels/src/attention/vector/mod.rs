//! The inner loops, written once for every tier that has intrinsics.

mod blend;
crate::simd::arch::on_aarch64! { mod neon; }
mod portable;
mod row_loops;
mod score;

use core::marker::PhantomData;

use super::Element;
use super::cache::Block;
use super::loops::{ProductLoops, Table};
use super::numerics::DOT_LANES;
use crate::ops::formulas::floored;
use crate::simd::{CHUNK, Integers, Simd, Vector, compiled_for, intrinsics, prefetch_to_l2};
use blend::Blend;
use score::Score;

/// The shapes that suit a tier's registers, and the steps of a tile that differ between tiers.
trait Tiling: Simd<Register: Dot> {
    /// The most queries in a tile of scores, from 2 to 4.
    const SCORE_ROWS: usize;
    /// Whether `exp` takes several chunks at a time, because one is too few chains to hide latency.
    const UNROLL_EXP: bool = false;
    /// The queries in a tile of sums: 2, 4 or 6.
    const BLEND_ROWS: usize;
    /// The chunks of sums that a tile may keep in registers.
    const BLEND_CHUNKS: usize;
    /// Whether it pays to widen f16 rows and Q8_0 quants into the stage. It always pays to copy f32 rows there.
    const STAGES_NARROW_TYPES: bool = true;
    /// The quarters of the keys that queries must keep for it to be faster to blend all keys together.
    const TOGETHER_ABOVE: usize = 2;

    /// For many queries, cache rows are loaded into the stage once for all their tiles. That also takes
    /// them out of the few sets of L1 that rows a power of two apart would fight over.
    #[inline(always)]
    fn stages<E: Stored>(queries: usize) -> bool {
        (Self::STAGES_NARROW_TYPES || size_of::<E>() == size_of::<f32>()) && queries >= 8
    }

    /// See [`RowLoops::gather`](super::loops::RowLoops::gather).
    #[inline(always)]
    fn compress(self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
        const COUNTING: [u32; CHUNK] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let (len, lanes, mut count) = (bits.len() * CHUNK, Self::Register::LANES, 0);
        let (values, positions) = (values[..len].as_mut_ptr(), positions[..len].as_mut_ptr());
        // SAFETY: `self` proves the CPU. Each load is of a part of a chunk within `len`, and `count` never
        // passes the start of the part that is stored.
        unsafe {
            let mut places = Self::Register::load(COUNTING.as_ptr().cast());
            for (chunk, &bits) in bits.iter().enumerate() {
                // A chunk's loads all come before its stores, so that they do not wait for each other.
                let mut parts = [(places, places, 0); CHUNK / 4];
                for (part, lane) in parts.iter_mut().zip((0..CHUNK).step_by(lanes)) {
                    let bits = bits >> lane & u16::MAX >> (CHUNK - lanes);
                    let loaded = Self::Register::load(values.add(chunk * CHUNK + lane));
                    *part = (loaded.compress(bits), places.compress(bits), count_bits(bits, lanes));
                    places = places.add_bits(places.all_bits(lanes as u32));
                }
                for &(picked, places, picks) in &parts[..CHUNK / lanes] {
                    picked.store(values.add(count));
                    places.store(positions.add(count).cast());
                    count += picks;
                }
            }
        }
        count
    }

    /// [`Score::run`], which a tier may replace. The contract is the same.
    #[inline(always)]
    unsafe fn score_tile<E: Key, const ROWS: usize>(tile: &Score<'_, Self, E>) {
        // SAFETY: passed on from the caller.
        unsafe { tile.run::<ROWS>() }
    }

    /// [`Blend::run`], which a tier may replace. The contract is the same.
    #[inline(always)]
    unsafe fn blend_tile<E: Stored, const ROWS: usize, const CHUNKS: usize>(
        tile: &Blend<'_, Self>,
        column: usize,
    ) {
        // SAFETY: passed on from the caller.
        unsafe { tile.run::<E, ROWS, CHUNKS>(column) }
    }
}

/// How many of the `lanes` bits are set. The tiers with four lanes have no integer instruction for that.
#[inline(always)]
fn count_bits(bits: u16, lanes: usize) -> usize {
    const OF_NIBBLE: [u8; 16] = [0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4];
    if lanes == 4 { OF_NIBBLE[usize::from(bits % 16)].into() } else { bits.count_ones() as usize }
}

/// Cache rows that a later stage will hold. Each tile that reads the present one prefetches a few, as all
/// at once would stall it. They go to L2, since rows a power of two apart would evict each other from L1.
#[derive(Clone, Copy)]
struct Upcoming {
    next: *const u8,
    stride: usize,
    bytes: usize,
    left: usize,
    for_each_tile: usize,
}

impl Upcoming {
    const NONE: Self =
        Self { next: core::ptr::null(), stride: 0, bytes: 0, left: 0, for_each_tile: 0 };

    /// That many bytes of each of `count` rows from `next` on, over as many tiles.
    #[inline(always)]
    fn new(next: *const u8, stride: usize, bytes: usize, count: usize, tiles: usize) -> Self {
        Self { next, stride, bytes, left: count, for_each_tile: count.div_ceil(tiles) }
    }

    #[inline(always)]
    fn fetch_some(&mut self) {
        for _ in 0..self.for_each_tile.min(self.left) {
            prefetch_to_l2(self.next, self.bytes);
            (self.next, self.left) = (self.next.wrapping_add(self.stride), self.left - 1);
        }
    }
}

/// A vector of a dot product's 8 running sums. One of 4 lanes takes them in two sweeps over the key, and one
/// of 16 lanes holds those of two keys.
///
/// # Safety
///
/// As for [`Vector`], but a pointer to a key or a query needs only the lanes of one key.
trait Dot: Integers {
    const KEYS: usize = Self::LANES.div_ceil(DOT_LANES);

    intrinsics! {
        /// Loads the next columns of one f16 key, or of both keys if the vector has room.
        unsafe fn load_keys_f16(keys: [*const u16; 2]) -> Self { Self::load_f16(keys[0]) }
        /// The same in f32. It also loads a query, given its pointer twice.
        unsafe fn load_keys(keys: [*const f32; 2]) -> Self { Self::load(keys[0]) }
        /// Adds up the quads of each key's sum. It stores four scores, and then those of any four second keys.
        unsafe fn store_scores(self, to: *mut f32) { self.fold_quads().store(to) }
    }

    /// Adds up the four lanes of each quad, pairwise. In each quad of the result, lane k is from `sums[k]`.
    #[inline(always)]
    fn fold([a, b, c, d]: [Self; 4]) -> Self {
        a.sum_float_pairs(b).sum_float_pairs(c.sum_float_pairs(d))
    }
}

/// A type that a cache can hold; `u16` stands for f16, and `i8` for the quants of Q8_0.
trait Stored: Copy + Default {
    /// Whether it lies in the stage, and needs no prefetch.
    const STAGED: bool = false;
    /// What it becomes in the stage.
    type Staged: Key;

    /// # Safety
    ///
    /// There must be a chunk of elements, at any alignment.
    unsafe fn load<S: Simd>(isa: S, from: *const Self) -> S::Wide;

    /// `sum + loaded × factor`, rounded as the reference rounds it.
    #[inline(always)]
    fn accumulate<V: Vector>(sum: V, loaded: V, factor: V) -> V {
        sum.add_exact_product(loaded, factor)
    }
}

/// A type whose keys are scored in floats.
trait Key: Stored {
    /// # Safety
    ///
    /// As for [`Dot`].
    unsafe fn load_keys<D: Dot>(from: [*const Self; 2]) -> D;
}

impl Stored for u16 {
    type Staged = Widened<u16>;

    intrinsics! { unsafe fn load<S: Simd>(_: S, from: *const u16) -> S::Wide { Vector::load_f16(from) } }
}

impl Key for u16 {
    intrinsics! { unsafe fn load_keys<D: Dot>(from: [*const u16; 2]) -> D { D::load_keys_f16(from) } }
}

impl Stored for f32 {
    type Staged = Widened<f32>;

    intrinsics! {
        unsafe fn load<S: Simd>(_: S, from: *const f32) -> S::Wide { floored(Vector::load(from)) }
        fn accumulate<V: Vector>(sum: V, loaded: V, factor: V) -> V { sum.add(loaded.mul(factor)) }
    }
}

impl Key for f32 {
    intrinsics! { unsafe fn load_keys<D: Dot>(from: [*const f32; 2]) -> D { floored(D::load_keys(from)) } }
}

/// A loaded value in the stage, which accumulates as an `E` does. Where a vector holds two keys, their
/// steps lie side by side.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Widened<E>(f32, PhantomData<E>);

impl<E: Stored> Stored for Widened<E> {
    const STAGED: bool = true;
    type Staged = Self;

    intrinsics! {
        unsafe fn load<S: Simd>(_: S, from: *const Self) -> S::Wide { Vector::load(from.cast()) }
        fn accumulate<V: Vector>(sum: V, loaded: V, factor: V) -> V { E::accumulate(sum, loaded, factor) }
    }
}

impl<E: Stored> Key for Widened<E> {
    intrinsics! { unsafe fn load_keys<D: Dot>(from: [*const Self; 2]) -> D { D::load(from[0].cast()) } }
}

impl Stored for i8 {
    type Staged = Widened<u16>;

    intrinsics! { unsafe fn load<S: Simd>(isa: S, from: *const i8) -> S::Wide { isa.load_bytes(&*from.cast()) } }
}

impl<S: Tiling> ProductLoops for S {
    fn blends_together(&self, queries: usize, keys: usize, kept: usize) -> bool {
        4 * kept > S::TOGETHER_ABOVE * queries * keys
    }

    compiled_for! {
        fn score(&self, keys: Block<'_>, queries: Table<'_>, scores: Table<'_>, stage: &mut [f32]) {
            match keys.element {
                Element::F16 => score::block::<S, u16>(*self, keys, queries, scores, stage),
                Element::F32 => score::block::<S, f32>(*self, keys, queries, scores, stage),
                _ => unreachable!("Q8_0 has loops of its own, and the others are expanded"),
            }
        }

        fn blend(&self, values: Block<'_>, weights: Table<'_>, sums: Table<'_>, stage: &mut [f32]) {
            match values.element {
                Element::F16 => blend::any::<S, u16>(*self, values, weights, sums, stage),
                Element::F32 => blend::any::<S, f32>(*self, values, weights, sums, stage),
                Element::Q8_0 => blend::any::<S, i8>(*self, values, weights, sums, stage),
                _ => unreachable!("the other types are expanded"),
            }
        }

        fn blend_listed(
            &self,
            values: Block<'_>,
            positions: &[u32],
            weights: &[f32],
            sums: &mut [f32],
            _stage: &mut [f32],
        ) {
            match values.element {
                Element::F16 => blend::listed::<S, u16>(*self, values, positions, weights, sums),
                Element::F32 => blend::listed::<S, f32>(*self, values, positions, weights, sums),
                Element::Q8_0 => blend::listed::<S, i8>(*self, values, positions, weights, sums),
                _ => unreachable!("the other types are expanded"),
            }
        }
    }
}
