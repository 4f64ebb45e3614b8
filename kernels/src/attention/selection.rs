//! The keys that a set of rows reads, where some are hidden in the middle of a row's range.
//!
//! A cache that several sequences share is mostly hidden from each query. The set then numbers only the
//! positions that one of its rows sees, and all its work goes by those numbers:
//!
//! ```text
//! position   0 1 2 3 4 5 6 7 8 9
//! query 0    . x . . x . . x . .      sees keys 0..3
//! query 1    . x . . x . . x . x      sees keys 0..4
//! key          0     1     2   3
//! ```

use core::ops::Range;

use super::inputs::Call;
use super::picks::for_each_bit;
use super::row::Row;
use crate::simd::CHUNK;

/// Each array has room for all positions of the call.
pub(super) struct Selection<'a> {
    /// A bit for each position that a row of the set sees.
    pub bits: &'a mut [u16],
    /// The row of the cache that holds each key.
    pub cache_rows: &'a mut [u32],
    /// How many bits are set, and so how many keys there are.
    pub len: usize,
}

impl Selection<'_> {
    pub fn clear(&mut self) {
        self.bits.fill(0);
        self.len = 0;
    }

    /// Adds the positions within `span` that `row` sees, and tells whether it did. It refuses a row that
    /// shares fewer than half of its keys with the set, or of the set's, because each row of a set pays
    /// for the keys of all. `own` is scratch, as long as `bits`.
    pub fn admit(
        &mut self,
        call: &Call<'_>,
        row: Row,
        span: &Range<usize>,
        own: &mut [u16],
    ) -> bool {
        let chunks = span.start / CHUNK..span.end.div_ceil(CHUNK);
        let (bits, own) = (&mut self.bits[chunks.clone()], &mut own[chunks]);
        call.mark_visible(row, span, own);
        let (mut count, mut shared) = (0, 0);
        for (&own, &bits) in own.iter().zip(&*bits) {
            count += own.count_ones();
            shared += (own & bits).count_ones();
        }
        let (count, shared) = (count as usize, shared as usize);
        if self.len > 0 && 2 * shared < count.max(self.len) {
            return false;
        }
        bits.iter_mut().zip(&*own).for_each(|(bits, own)| *bits |= own);
        self.len += count - shared;
        true
    }

    /// Fills `cache_rows` from the bits.
    pub fn list_cache_rows(&mut self, call: &Call<'_>) {
        let mut key = 0;
        for_each_bit(self.bits, |position| {
            self.cache_rows[key] = call.cache_row(position);
            key += 1;
        });
    }

    /// The keys at a range of positions.
    pub fn keys_at(&self, positions: &Range<usize>) -> Range<usize> {
        self.keys_before(positions.start)..self.keys_before(positions.end)
    }

    fn keys_before(&self, position: usize) -> usize {
        let (whole, rest) = self.bits.split_at(position / CHUNK);
        let part = rest.first().map_or(0, |bits| bits & ((1 << (position % CHUNK)) - 1));
        (whole.iter().map(|bits| bits.count_ones()).sum::<u32>() + part.count_ones()) as usize
    }
}
