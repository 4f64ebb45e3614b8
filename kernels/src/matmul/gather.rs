//! Loads from raw rows, which may lie anywhere, into vectors that have a lane for each row.

use super::backend::RowPointers;
use crate::simd::Integers;

/// The 16 bytes at `offset` of each row. Quad `q` of vector `v` is row `4q + v`, so that
/// [`Integers::transpose`] or [`Integers::sum_lanes`] then leaves the rows in order.
///
/// # Safety
///
/// The CPU must have `V`, and each of the first `LANES` rows those bytes.
#[inline(always)]
pub(super) unsafe fn rows<V: Integers>(rows: &RowPointers, offset: usize) -> [V; 4] {
    // SAFETY: passed on from the caller.
    unsafe {
        let mut vectors = [V::splat(0.0); 4];
        for (row, vector) in vectors.iter_mut().enumerate() {
            *vector = V::load_quads(|quad| rows[4 * quad + row].add(offset));
        }
        vectors
    }
}

/// The f16 at `offset` of each row, as f32. The integer unit, otherwise idle, joins them four at a time.
///
/// # Safety
///
/// As for [`rows`].
#[inline(always)]
pub(super) unsafe fn scales<V: Integers>(rows: &RowPointers, offset: usize) -> V {
    let mut fours = [0u64; 4];
    // SAFETY: passed on from the caller.
    unsafe {
        for (lane, row) in rows[..V::LANES].iter().enumerate() {
            let half = row.add(offset).cast::<u16>().read_unaligned();
            fours[lane / 4] |= u64::from(half) << (16 * (lane % 4));
        }
        V::load_f16(fours.as_ptr().cast())
    }
}
