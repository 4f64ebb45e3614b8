//! The loops over the state, written once for the portable tiers and `scalar`.

use super::loops::{Channels, LARGE_ENOUGH, StateLoops, TILE_ROWS};
use crate::simd::{CHUNK, Chunk, Integers, Scalar, Simd, Vector, prefetch};

/// A tier whose loops the compiler schedules.
trait Compiled: Simd {}

impl Compiled for Scalar {}
crate::simd::arch::on_portable! { impl<S: crate::simd::Portable + Simd> Compiled for S {} }

/// A vector of the state costs 7 operations here and 2 in `write`. No product is exact, so none is fused.
impl<S: Compiled> StateLoops for S {
    type Floats = S::Wide;

    #[inline(always)]
    fn decay_and_read(self, rows: &mut [Chunk], token: &[Channels]) -> [[f32; TILE_ROWS]; 2] {
        // Four rows of one quad would be too few chains for an in-order core.
        if const { S::Register::QUADS == 1 } {
            in_parts::<S, 2>(self, rows, token)
        } else {
            in_parts::<S, 1>(self, rows, token)
        }
    }

    #[inline(always)]
    fn write(self, rows: &mut [Chunk], token: &[Channels], deltas: &[f32; TILE_ROWS]) {
        let (width, rows) = (token.len(), rows[..TILE_ROWS * token.len()].as_mut_ptr());
        for (chunk, channels) in token.iter().enumerate() {
            let mut tile = [self.load(&channels.key); TILE_ROWS];
            // SAFETY: each row has this chunk.
            unsafe {
                for (row, values) in tile.iter_mut().enumerate() {
                    *values = self
                        .load(&*rows.add(row * width + chunk))
                        .add(values.mul(self.splat(deltas[row])));
                }
                for (row, values) in tile.iter().enumerate() {
                    values.store(rows.add(row * width + chunk).cast());
                }
            }
        }
    }
}

/// [`StateLoops::decay_and_read`] on `N` registers of each chunk at a time: all of it, or half where the
/// sums of a tile would not fit the registers.
#[inline(always)]
fn in_parts<S: Simd, const N: usize>(
    isa: S,
    rows: &mut [Chunk],
    token: &[Channels],
) -> [[f32; TILE_ROWS]; 2] {
    let (pitch, rows) =
        (token.len() * CHUNK, rows[..TILE_ROWS * token.len()].as_mut_ptr().cast::<f32>());
    let (zeros, large_enough) = ([[isa.zero(); N]; TILE_ROWS], isa.zero().all_bits(LARGE_ENOUGH));
    let mut totals = [zeros; 2];
    for lane in (0..CHUNK).step_by(N * S::Register::LANES) {
        let (part, mut sums) = (|chunk: &Chunk| chunk[lane..].as_ptr(), [zeros; 2]);
        for (chunk, channels) in token.iter().enumerate() {
            let ahead = rows.wrapping_add(CHUNK * pitch + (chunk * CHUNK + lane) * TILE_ROWS);
            prefetch(ahead.cast(), size_of_val(&zeros));
            // SAFETY: `isa` proves the CPU, and each access is to a part of a chunk that was just sliced.
            unsafe {
                let (start, decay, mut tile) =
                    (rows.add(chunk * CHUNK + lane), Vector::load(part(&channels.decay)), zeros);
                for (row, values) in tile.iter_mut().enumerate() {
                    *values = <[_; N]>::load(start.add(row * pitch)).mul(decay);
                    for values in values {
                        *values = values.keep_if_any(large_enough);
                    }
                }
                for (row, values) in tile.iter().enumerate() {
                    values.store(start.add(row * pitch));
                }
                sums[0] = sums[0].add(tile.mul([Vector::load(part(&channels.key)); TILE_ROWS]));
                sums[1] = sums[1].add(tile.mul([Vector::load(part(&channels.query)); TILE_ROWS]));
            }
        }
        totals = if lane == 0 { sums } else { totals.add(sums) };
    }
    if const { matches!(S::TIER, crate::Tier::Scalar) } {
        // Going through memory shows the compiler which floats belong in one vector.
        core::hint::black_box(&mut totals);
    }
    [row_sums(totals[0]), row_sums(totals[1])]
}

/// For each row, adds the halves of its lanes down to four, and those pairwise.
#[inline(always)]
fn row_sums<V: Integers, const N: usize>(sums: [[V; N]; TILE_ROWS]) -> [f32; TILE_ROWS] {
    let mut quads = [sums[0][0].fold_quads(); TILE_ROWS];
    for (quad, parts) in quads.iter_mut().zip(sums) {
        *quad = if N == 1 { parts[0] } else { parts[0].add(parts[N - 1]) }.fold_quads();
    }
    let [a, b, c, d] = quads;
    let totals = a.sum_float_pairs(b).sum_float_pairs(c.sum_float_pairs(d));
    core::array::from_fn(|row| f32::from_bits(totals.lane(row)))
}
