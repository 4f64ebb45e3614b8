//! What the operators ask of a tier, and the one body for all tiers that have vectors in Rust.

use core::array::from_fn;

use super::constants::{SOFTMAX_LOWEST, WEIGHT_ROUNDERS};
use super::formulas::{evaluate, exp_above, floored};
use super::{Function, Pairing};
use crate::simd::{CHUNK, Chunk, Integers, Simd, Vector, enter, fold};

/// The chunks that are added up in 32 bits, before their sum joins a wider one.
pub(super) const RUN: usize = 32;

/// Calls a method of [`Loops`] on the CPU's tier.
macro_rules! on_tier {
    ($cpu:expr, $method:ident $(::<$constant:tt>)? ($($argument:expr),*)) => {
        $crate::simd::dispatch!($cpu, isa {
            Portable | Neon | Armv7 | Scalar => $crate::ops::loops::Loops::$method $(::<$constant>)? (*isa, $($argument),*)
        })
    };
}
pub(super) use on_tier;

/// Loops over whole chunks. Where there are two slices of chunks, they have one length. All but `map`,
/// `weigh` and `slide` give the results of IEEE 754, subnormals included.
pub(super) trait Loops: Copy {
    /// Applies `Function::ALL[FUNCTION]`, as a gate if there is an `up`.
    fn map<const FUNCTION: usize>(self, values: &mut [Chunk], up: Option<&[Chunk]>);
    /// Adds `other`, or multiplies by it.
    fn combine<const MULTIPLIES: bool>(self, values: &mut [Chunk], other: &[Chunk]);
    /// `(value - shift) × factor`.
    fn rescale(self, values: &mut [Chunk], shift: f32, factor: f32);
    /// The sum of `value - shift`, or of its square: over each [`RUN`] in 16 lanes, and over the runs in f64.
    fn total<const SQUARES: bool>(self, values: &[Chunk], shift: f32) -> f64;
    /// The largest value, or else NaN or +∞ if there is a NaN.
    fn largest(self, values: &[Chunk]) -> f32;
    /// Replaces up to a [`RUN`] of scores by their weights. It returns the wrapping sums of the bits that adding
    /// the two [`WEIGHT_ROUNDERS`] gives.
    fn weigh(self, scores: &mut [Chunk], best: f32) -> [u32; 2];
    /// Turns the pairs of a head that make up whole chunks of pairs. `angles` is as long as the head.
    fn turn(self, pairing: Pairing, angles: &[f32], head: &mut [f32]);

    /// Sets lane `r` of `columns[c]` to `rows[r × stride + c]`.
    ///
    /// # Safety
    ///
    /// Those floats can be read, and the columns are a multiple of four.
    unsafe fn transpose(self, rows: *const f32, stride: usize, columns: &mut [Chunk]);
    /// Slides the taps along the columns. Each window's first column becomes the sum of its products, lane by lane
    /// and in order. On ARMv7 it may flush subnormals.
    fn slide(self, columns: &mut [Chunk], taps: &[Chunk]);
}

/// [`Loops::map`] for as many whole groups of `N` chunks as there are. It returns the chunks in those.
#[inline(always)]
fn map_groups<S: Simd, const FUNCTION: usize, const N: usize>(
    simd: S,
    values: &mut [Chunk],
    up: Option<&[Chunk]>,
) -> usize {
    let groups = values.as_chunks_mut::<N>().0;
    for (index, group) in groups.iter_mut().enumerate() {
        let value = evaluate::<_, FUNCTION>(load_group(simd, group));
        let results = match up {
            Some(up) => {
                floored(value).mul(floored(load_group(simd, &up.as_chunks::<N>().0[index])))
            }
            None if const { matches!(Function::ALL[FUNCTION], Function::Exp) } => value,
            None => floored(value),
        };
        for part in 0..N {
            group[part] = simd.floats(results[part]);
        }
    }
    groups.len() * N
}

#[inline(always)]
fn load_group<S: Simd, const N: usize>(simd: S, group: &[Chunk; N]) -> [S::Wide; N] {
    let mut loaded = [simd.splat(0.0); N];
    for (vector, chunk) in loaded.iter_mut().zip(group) {
        *vector = simd.load(chunk);
    }
    loaded
}

impl<S: Simd> Loops for S {
    fn map<const FUNCTION: usize>(self, values: &mut [Chunk], up: Option<&[Chunk]>) {
        enter!(self, {
            // A function is one long chain of dependent steps, so four registers take them side by side.
            let done = match S::Wide::REGISTERS {
                1 => map_groups::<S, FUNCTION, 4>(self, values, up),
                2 => map_groups::<S, FUNCTION, 2>(self, values, up),
                _ => 0,
            };
            map_groups::<S, FUNCTION, 1>(self, &mut values[done..], up.map(|up| &up[done..]));
        });
    }

    fn combine<const MULTIPLIES: bool>(self, values: &mut [Chunk], other: &[Chunk]) {
        enter!(self, {
            for (chunk, other) in values.iter_mut().zip(other) {
                let (a, b) = (self.load(chunk), self.load(other));
                *chunk = self.floats(if MULTIPLIES { a.mul(b) } else { a.add(b) });
            }
        });
    }

    fn rescale(self, values: &mut [Chunk], shift: f32, factor: f32) {
        enter!(self, {
            let (shift, factor) = (self.splat(shift), self.splat(factor));
            for chunk in values {
                *chunk = self.floats(self.load(chunk).sub(shift).mul(factor));
            }
        });
    }

    fn total<const SQUARES: bool>(self, values: &[Chunk], shift: f32) -> f64 {
        enter!(self, {
            let (shift, mut total) = (self.splat(shift), 0.0);
            for run in values.chunks(RUN) {
                let mut sums = self.splat(0.0);
                for chunk in run {
                    let term = self.load(chunk).sub(shift);
                    sums = sums.add(if SQUARES { term.mul(term) } else { term });
                }
                total += f64::from(fold(self.floats(sums), |a, b| a + b));
            }
            total
        })
    }

    fn largest(self, values: &[Chunk]) -> f32 {
        enter!(self, {
            let mut largest = self.splat(f32::NEG_INFINITY);
            for chunk in values {
                largest = largest.max(self.load(chunk));
            }
            fold(self.floats(largest), Vector::max)
        })
    }

    fn weigh(self, scores: &mut [Chunk], best: f32) -> [u32; 2] {
        enter!(self, {
            let [coarse, fine] = [self.splat(WEIGHT_ROUNDERS[0]), self.splat(WEIGHT_ROUNDERS[1])];
            let mut sums = [self.splat(0.0); 2];
            for chunk in scores {
                let weights = exp_above(self.load(chunk).sub(self.splat(best)), SOFTMAX_LOWEST);
                *chunk = self.floats(weights);
                let rounded = weights.add(coarse);
                sums = sums.add_bits([rounded, weights.sub(rounded.sub(coarse)).add(fine)]);
            }
            let lanes = [self.floats(sums[0]), self.floats(sums[1])];
            lanes.map(|lanes| lanes.iter().fold(0u32, |sum, lane| sum.wrapping_add(lane.to_bits())))
        })
    }

    fn turn(self, pairing: Pairing, angles: &[f32], head: &mut [f32]) {
        let (cosines, sines) = angles.split_at(angles.len() / 2);
        let angles = cosines.as_chunks().0.iter().zip(sines.as_chunks().0);
        enter!(
            self,
            match pairing {
                Pairing::Halves => {
                    let (low, high) = head.split_at_mut(cosines.len());
                    let pairs = low.as_chunks_mut().0.iter_mut().zip(high.as_chunks_mut().0);
                    for ((x, y), angles) in pairs.zip(angles) {
                        [*x, *y] = turned(self, [x, y], angles);
                    }
                }
                Pairing::Adjacent => {
                    for (pairs, angles) in
                        head.as_chunks_mut::<{ 2 * CHUNK }>().0.iter_mut().zip(angles)
                    {
                        let (x, y) =
                            (from_fn(|pair| pairs[2 * pair]), from_fn(|pair| pairs[2 * pair + 1]));
                        let both = turned(self, [&x, &y], angles);
                        *pairs = from_fn(|index| both[index % 2][index / 2]);
                    }
                }
            }
        );
    }

    unsafe fn transpose(self, rows: *const f32, stride: usize, columns: &mut [Chunk]) {
        // SAFETY: `self` proves the CPU, and the caller vouches for the rows.
        enter!(self, unsafe {
            for (group, columns) in columns.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                for first in (0..CHUNK).step_by(S::Register::LANES) {
                    let mut vectors = [self.zero(); 4];
                    for (row, vector) in (first..).zip(&mut vectors) {
                        *vector = Integers::load_quads(|quad| {
                            rows.add((4 * quad + row) * stride + 4 * group).cast()
                        });
                    }
                    for (column, vector) in columns.iter_mut().zip(Integers::transpose(vectors)) {
                        vector.store(column.as_mut_ptr().add(first));
                    }
                }
            }
        });
    }

    fn slide(self, columns: &mut [Chunk], taps: &[Chunk]) {
        enter!(self, {
            for first in 0..=columns.len() - taps.len() {
                let mut sums = self.splat(0.0);
                for (column, tap) in columns[first..].iter().zip(taps) {
                    sums = sums.add(self.load(column).mul(self.load(tap)));
                }
                columns[first] = self.floats(sums);
            }
        });
    }
}

#[inline(always)]
fn turned<S: Simd>(isa: S, [x, y]: [&Chunk; 2], (cos, sin): (&Chunk, &Chunk)) -> [Chunk; 2] {
    let (x, y, cos, sin) = (isa.load(x), isa.load(y), isa.load(cos), isa.load(sin));
    [isa.floats(x.mul(cos).sub(y.mul(sin))), isa.floats(x.mul(sin).add(y.mul(cos)))]
}
