//! Scores against a Q8_0 cache. The query is rounded to int8 too, so a block's products add up exactly:
//!
//! ```text
//! score = Σ over blocks of  float(Σ key quant × query quant) × key scale × query scale       each sum below 2^19
//! ```

crate::simd::arch::on_aarch64! { mod aarch64; }
crate::simd::arch::on_armv7! { mod armv7; }
crate::simd::arch::on_portable! { mod portable; }

use super::cache::Block;
use super::loops::{AHEAD, Table};
use crate::Cpu;
use crate::ops::constants::FLOOR;
use crate::ops::{Q8_0_BYTES, Q8_0_LEN};
use crate::simd::{CHUNK, Isa, ROUNDER, Scalar, Vector, dispatch, enter, inlining, prefetch};

/// 32 values of a query, each close to `quant × scale`.
#[repr(C)]
struct Rounded {
    /// From -127 to 127, so that two products with any key fit in 16 bits.
    quants: [i8; Q8_0_LEN],
    scale: f32,
    /// The sum of the quants, for loops that add an offset to every key.
    sum: i32,
}

/// Replaces the start of a prepared query by its [`Rounded`] blocks.
pub(super) fn round_in_place(query: &mut [f32]) {
    for block in 0..query.len() / Q8_0_LEN {
        let values: [f32; Q8_0_LEN] = query.as_chunks().0[block];
        // In the order of their bits, a NaN is the largest magnitude.
        let magnitudes = values.iter().map(|value| value.abs().to_bits().cast_signed());
        let largest = magnitudes.fold(FLOOR.to_bits().cast_signed(), i32::max);
        let largest = f32::from_bits(largest.cast_unsigned());
        let inverse = 127.0 / largest;
        let quants = values.map(|value| (value * inverse + ROUNDER).to_bits() as i8);
        let sum = quants.iter().map(|&quant| i32::from(quant)).sum();
        let rounded = Rounded { quants, scale: largest / 127.0, sum };
        // SAFETY: it has the alignment of a float, and is shorter than the values that it replaces.
        unsafe { query.as_mut_ptr().cast::<Rounded>().add(block).write(rounded) };
    }
}

/// `ProductLoops::score` for a Q8_0 block and queries from [`round_in_place`].
pub(super) fn score(cpu: Cpu, keys: Block<'_>, queries: Table<'_>, scores: Table<'_>) {
    dispatch!(cpu, isa {
        Armv7 => armv7::score(*isa, keys, queries, scores),
        Dotprod | Neon => enter!(*isa, aarch64::score(*isa, keys, queries, scores)),
        Portable | Avxvnni | Scalar => enter!(*isa, in_tiles(*isa, keys, queries, scores)),
    });
}

/// The integer sums of one block of several keys, with a key to a lane.
trait Sums: Isa {
    /// At most a chunk.
    type Floats: Vector;
    type Keys;

    /// # Safety
    ///
    /// `start` must give 32 readable bytes for each lane.
    unsafe fn keys(self, start: impl Fn(usize) -> *const u8) -> Self::Keys;
    fn sums(self, keys: &Self::Keys, query: &Rounded) -> Self::Floats;
}

/// Arranges each block of a few keys once, for all the queries.
#[inline(always)]
fn in_tiles<S: Sums>(isa: S, keys: Block<'_>, mut queries: Table<'_>, mut scores: Table<'_>) {
    let (width, blocks) = (S::Floats::LANES, keys.head_size / Q8_0_LEN);
    let (rows, stride, query_stride) = (scores.rows, scores.stride, queries.stride);
    assert!(queries.rows == rows);
    let queries = queries.start(keys.head_size);
    let scores = scores.start(keys.count.next_multiple_of(width));
    let mut starts = [core::ptr::null(); CHUNK];
    for first in (0..keys.count).step_by(width) {
        for (key, start) in starts[..width].iter_mut().enumerate() {
            // The last key stands in for any that the block lacks.
            *start = keys.row((first + key).min(keys.count - 1));
        }
        for block in 0..blocks {
            let offset = block * Q8_0_BYTES;
            if let Some(stream) = keys.stream() {
                let done = (first * blocks + block * width) * Q8_0_BYTES;
                prefetch(stream.wrapping_add(done), width * Q8_0_BYTES);
            } else if block % 2 == 0 || block + 1 == blocks {
                (0..width).for_each(|key| {
                    prefetch(keys.row(first + AHEAD + key).wrapping_add(offset), 1)
                });
            }
            // SAFETY: `isa` proves the CPU, each start is a row of the block, and the queries and the
            // scores were just sliced.
            unsafe {
                let mut halves = [0; CHUNK];
                for (half, start) in halves[..width].iter_mut().zip(&starts) {
                    *half = u16::from_le_bytes(start.add(offset).cast::<[u8; 2]>().read());
                }
                let scales = S::Floats::load_f16(halves.as_ptr());
                let quants = inlining!(Sums::keys(isa), |key| starts[key].add(offset + 2));
                for row in 0..rows {
                    let query = &*queries.add(row * query_stride).cast::<Rounded>().add(block);
                    let term = isa.sums(&quants, query).mul(scales).mul(scales.all(query.scale));
                    let home = scores.add(row * stride + first);
                    if block == 0 { term } else { S::Floats::load(home).add(term) }.store(home);
                }
            }
        }
    }
}

impl Sums for Scalar {
    type Floats = [f32; 4];
    type Keys = [[i16; Q8_0_LEN]; 4];

    #[inline(always)]
    unsafe fn keys(self, start: impl Fn(usize) -> *const u8) -> Self::Keys {
        core::array::from_fn(|key| {
            // SAFETY: the caller vouches for the bytes.
            unsafe { start(key).cast::<[i8; Q8_0_LEN]>().read() }.map(i16::from)
        })
    }

    #[inline(always)]
    fn sums(self, keys: &Self::Keys, query: &Rounded) -> [f32; 4] {
        keys.each_ref().map(|key| {
            let products = key.iter().zip(query.quants).map(|(&k, q)| i32::from(k) * i32::from(q));
            products.sum::<i32>() as f32
        })
    }
}
