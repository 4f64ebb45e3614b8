//! The loops over the state, written once for the portable tiers and `scalar`.

use super::loops::{Channels, LARGE_ENOUGH, StateLoops, TILE_ROWS};
use crate::simd::{CHUNK, Chunk, Integers, Scalar, Simd, Vector, prefetch};

/// A tier whose loops the compiler schedules.
trait Compiled: Simd {}

impl Compiled for Scalar {}
crate::simd::arch::on_portable! { impl<S: crate::simd::Portable + Simd> Compiled for S {} }

/// A vector of the state costs 7 operations to decay and read, and 2 to write. No product is exact, so none is fused.
impl<S: Compiled> StateLoops for S {
    type Floats = S::Wide;

    #[inline(always)]
    fn decay_and_read(self, rows: &mut [Chunk], token: &[Channels]) -> [[f32; TILE_ROWS]; 2] {
        in_sweeps(self, rows, None, token)
    }

    #[inline(always)]
    fn write_and_read(
        self,
        rows: &mut [Chunk],
        token: &[Channels],
        deltas: &[f32; TILE_ROWS],
        next: &[Channels],
    ) -> [[f32; TILE_ROWS]; 2] {
        in_sweeps(self, rows, Some((&token[..next.len()], deltas)), next)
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

/// [`StateLoops::decay_and_read`], which first adds the key of the token `before`, if there is one, times the
/// rows' deltas for it. Each sweep over the rows takes the same lanes of every chunk, as many as a register has.
#[inline(always)]
fn in_sweeps<S: Simd>(
    isa: S,
    rows: &mut [Chunk],
    before: Option<(&[Channels], &[f32; TILE_ROWS])>,
    token: &[Channels],
) -> [[f32; TILE_ROWS]; 2] {
    let (pitch, rows) =
        (token.len() * CHUNK, rows[..TILE_ROWS * token.len()].as_mut_ptr().cast::<f32>());
    let (zeros, large_enough) = ([isa.zero(); TILE_ROWS], isa.zero().all_bits(LARGE_ENOUGH));
    let (mut totals, lanes) = ([zeros; 2], S::Register::LANES);
    let ((earlier, deltas), mut factors) = (before.unwrap_or((token, &[0.0; TILE_ROWS])), zeros);
    for (factor, &delta) in factors.iter_mut().zip(deltas) {
        *factor = factor.all(delta);
    }
    // The reference adds the sums that are eight lanes apart first, and then those four apart.
    for near in (0..CHUNK / 2).step_by(lanes) {
        let mut pairs = [zeros; 2];
        for lane in (near..CHUNK).step_by(lanes.max(CHUNK / 2)) {
            let mut sums = [zeros; 2];
            for (chunk, (earlier, channels)) in earlier.iter().zip(token).enumerate() {
                if before.is_none() {
                    // This is the pass that meets the state in memory.
                    let ahead = CHUNK * pitch + (chunk * CHUNK + lane) * TILE_ROWS;
                    prefetch(rows.wrapping_add(ahead).cast(), size_of_val(&zeros));
                }
                // SAFETY: `isa` proves the CPU, and each access is to a part of a chunk that was just sliced.
                unsafe {
                    let part = |chunk: &Chunk| chunk.as_ptr().add(lane);
                    let [decay, key, query]: [S::Register; 3] = [
                        Vector::load(part(&channels.decay)),
                        Vector::load(part(&channels.key)),
                        Vector::load(part(&channels.query)),
                    ];
                    let written: S::Register = Vector::load(part(&earlier.key));
                    for row in 0..TILE_ROWS {
                        let cell = rows.add(row * pitch + chunk * CHUNK + lane);
                        let mut values = S::Register::load(cell);
                        if before.is_some() {
                            values = values.add(written.mul(factors[row]));
                        }
                        values = values.mul(decay).keep_if_any(large_enough);
                        values.store(cell);
                        sums[0][row] = sums[0][row].add(values.mul(key));
                        sums[1][row] = sums[1][row].add(values.mul(query));
                    }
                }
            }
            pairs = if lane == near { sums } else { pairs.add(sums) };
        }
        totals = if near == 0 { pairs } else { totals.add(pairs) };
    }
    if const { matches!(S::TIER, crate::Tier::Scalar) } {
        // Going through memory shows the compiler which floats belong in one vector.
        core::hint::black_box(&mut totals);
    }
    [row_sums(totals[0]), row_sums(totals[1])]
}

/// For each row, adds the halves of its lanes down to four, and those pairwise.
#[inline(always)]
fn row_sums<V: Integers>([a, b, c, d]: [V; TILE_ROWS]) -> [f32; TILE_ROWS] {
    let first = a.fold_quads().sum_float_pairs(b.fold_quads());
    let totals = first.sum_float_pairs(c.fold_quads().sum_float_pairs(d.fold_quads()));
    core::array::from_fn(|row| f32::from_bits(totals.lane(row)))
}
