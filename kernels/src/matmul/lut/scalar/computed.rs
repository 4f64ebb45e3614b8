//! Blocks of 256 two-bit codes where the compiler has SSE2. That has no byte shuffle, but working out eight
//! entries takes it 9 operations, where loading them would take 28. A sub-block's codes are two words, and the
//! loop takes eight sub-blocks of a row at a time.
//!
//! ```text
//! entry = (a + b × nibble + c × (nibble >> 2)) >> 8        in words that wrap; see `Terms`
//!
//! one block of a tile   | first words of 0-7 | their second words | the same for 8-15 | sub-scales | scales |
//!                         each part has 16 bytes of row 0, then of row 1, and so on
//! ```

use super::{ROWS, RowOrder, Scheme, Summary};
use crate::simd::arch::VECTORIZES_WORDS;
use crate::simd::unroll;

pub(super) const fn suits<S: Scheme>() -> bool {
    VECTORIZES_WORDS && S::BLOCK_LEN == 256
}

pub(super) struct BySubBlock;

impl RowOrder for BySubBlock {
    const ROWS: usize = ROWS;

    fn row_place(row: usize) -> usize {
        16 * row
    }

    fn byte_place<S: Scheme>(byte: usize) -> usize {
        let (part, at) = (byte / 32 * 2 + byte / 2 % 2, byte / 4 % 8 * 2 + byte % 2);
        if byte < 64 { 16 * ROWS * part + at } else { 64 * ROWS + byte % 16 }
    }
}

/// What stands in for a block's tables: `a`, `b` and `c` of table `8 × i + j` are word `i` of `self.0[j]`.
pub(super) struct Terms([[[i16; 16]; 3]; 8]);

impl Terms {
    /// Before its shift, the entry for nibble 0 is `first`, and each code adds a step for each of its units.
    pub fn set(&mut self, table: usize, first: i16, [low, high]: [i16; 2]) {
        let ([a, b, c], at) = (&mut self.0[table % 8], table / 8 % 16);
        (a[at], b[at], c[at]) = (first, low, high.wrapping_sub(low.wrapping_mul(4)));
    }
}

/// The sum of a row's entries, with any sub-block scales, and the sum for its mins. `row` is a block of a
/// tile from that row's first byte on.
#[inline(never)]
pub(super) fn sums<S: Scheme>(row: &[u8], terms: &Terms, summary: &Summary) -> (i32, i32) {
    let (row, mut entries) = (&row[..(S::SCALES_AT - 16) * ROWS + 16], summary.sub_biases);
    for half in 0..2 {
        let words = |which: usize| row[16 * ROWS * (2 * half + which)..][..16].as_chunks().0;
        for at in 0..8 {
            let sub = 8 * half + at;
            unroll!(TABLE in [0, 1, 2, 3, 4, 5, 6, 7] {
                let (word, [a, b, c]) = (i16::from_le_bytes(words(TABLE / 4)[at]), &terms.0[TABLE]);
                let nibble = word >> (TABLE % 4 * 4) & 15;
                let products = b[sub].wrapping_mul(nibble).wrapping_add(c[sub].wrapping_mul(nibble >> 2));
                entries[sub] += (a[sub].wrapping_add(products).cast_unsigned() >> 8).cast_signed();
            });
        }
    }
    // Without this the compiler would merge the loops, and take only four words at a time.
    let (entries, mut sum, mut mins) = (core::hint::black_box(&entries), summary.bias, 0);
    for sub in 0..16 {
        let scale_and_min = if S::SUB_SCALED { row[64 * ROWS + sub] } else { 1 };
        sum += i32::from(scale_and_min & 15) * i32::from(entries[sub]);
        mins += i32::from(scale_and_min >> 4) * i32::from(summary.half_sums[sub]);
    }
    (sum, mins)
}
