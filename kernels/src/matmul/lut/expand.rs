//! Expanding rounded activations to tables, written once for the tiers that need no assembly.

use core::array;

use super::tables::{levels, start};
use super::{Kind, Scheme};
use crate::simd::unroll;

/// A vector of one or more lanes, each of eight wrapping 16-bit integers. Every method needs a CPU
/// that has the vector.
pub(super) trait Words: Copy {
    const LANES: usize;

    /// Lane `k` from the eight values at `from + k × stride`.
    unsafe fn load_lanes(from: *const i16, stride: usize) -> Self;
    /// `lane` in every lane.
    unsafe fn repeat(lane: [i16; 8]) -> Self;
    /// Fills each lane with its element `index`, which is a constant once inlined.
    unsafe fn spread(self, index: usize) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// Stores the high bytes of `even` and `odd`, interleaved: one table for each lane.
    unsafe fn store_tables(even: Self, odd: Self, to: *mut u8);
}

/// Where [`expand`] puts table `table` of a block, in tables. The lanes of a vector hold tables that
/// are eight apart.
#[inline(always)]
pub(super) const fn table_place(table: usize, lanes: usize) -> usize {
    let (octet, within) = (table / 8, table % 8);
    octet / lanes * 8 * lanes + within * lanes + octet % lanes
}

/// `Builder::expand` on vectors: 8 to 15 operations make one table in each lane.
///
/// Sums wrap. Only a ternary one can, and its high byte is right modulo 256, as is all it needs.
///
/// # Safety
///
/// The CPU has `W`; the slices are one block's, and `tables` has room for its tables.
#[inline(always)]
pub(super) unsafe fn expand<S: Scheme, W: Words>(
    rounded: &[i16],
    starts: &[i16],
    zero: i16,
    tables: *mut u8,
) {
    let group = S::BLOCK_LEN / S::TABLES;
    for first in (0..S::TABLES).step_by(8 * W::LANES) {
        // SAFETY: a block has a multiple of 32 tables, so every lane's eight are within it.
        unsafe {
            let mut values = [W::repeat([0; 8]); 4];
            for (part, values) in values[..group].iter_mut().enumerate() {
                *values = W::load_lanes(rounded.as_ptr().add(first * group + 8 * part), 8 * group);
            }
            let starts = match S::KIND {
                Kind::Ternary => W::load_lanes(starts.as_ptr().add(first), 8),
                _ => W::repeat(array::from_fn(|table| start(table, zero))),
            };
            unroll!(TABLE in [0, 1, 2, 3, 4, 5, 6, 7] {
                let (values, at) = (values[TABLE * group / 8], TABLE * group % 8);
                let mut even = starts.spread(TABLE);
                unroll!(COLUMN in [0, 1, 2, 3] {
                    if COLUMN < group {
                        let levels = W::repeat(levels::<S>(0, COLUMN));
                        even = even.add(values.spread(at + COLUMN).mul(levels));
                    }
                });
                // The next nibble differs only in the first column's level.
                let rise = levels::<S>(1, 0)[0] - levels::<S>(0, 0)[0];
                let odd = even.add(values.mul(W::repeat([rise; 8])).spread(at));
                W::store_tables(even, odd, tables.add(16 * table_place(first + TABLE, W::LANES)));
            });
        }
    }
}
