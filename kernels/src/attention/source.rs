//! Blocks of cache rows as the inner loops need them: evenly spaced, and of a type that they know.
//!
//! Rows that are already so are read where they lie. Scattered rows, and those of the other types, are
//! copied side by side a few at a time, and every query of a strip then reads the copies.

use core::ops::Range;

use super::cache::{Block, Reader};
use super::expand;
use crate::Cpu;
use crate::simd::CHUNK;

/// The most rows that are copied at a time.
const COPIED_ROWS: usize = 32;
/// A shorter run of neighbouring rows would leave the tiles of the inner loops half empty.
const LEAST_RUN: usize = 16;

/// The rows of f32 that the copies have room for. A call on few positions gets by with little memory.
pub(super) fn room_for_copies(positions: usize) -> usize {
    if positions < 8 * COPIED_ROWS { positions.min(COPIED_ROWS / 4) } else { COPIED_ROWS }
}

/// Which row of a cache holds each key of a set.
#[derive(Clone, Copy, Debug)]
pub(super) enum Places<'a> {
    /// Key `k` is in this row plus `k`.
    From(usize),
    /// Key `k` is in row `list[k]`.
    Listed(&'a [u32]),
}

/// The keys or the values, for one set of rows.
pub(super) struct Source<'a> {
    cpu: Cpu,
    reader: Reader<'a>,
    list: Option<&'a [u32]>,
    /// Whether every range of keys can be read where it lies, with no copy.
    pub is_direct: bool,
}

impl<'a> Source<'a> {
    #[inline(always)]
    pub fn new(cpu: Cpu, reader: Reader<'a>, places: Places<'a>) -> Self {
        let (reader, list) = match places {
            Places::From(first) => (reader.skip(first), None),
            Places::Listed(list) => (reader, Some(list)),
        };
        let is_direct = list.is_none() && reader.element.expanded() == reader.element;
        Self { cpu, reader, list, is_direct }
    }

    /// One head's rows for a prefix of `keys`, which is not empty. The caller asks again for the rest.
    #[inline(always)]
    pub fn block<'b>(&'b self, head: usize, keys: Range<usize>, copies: &'b mut [u8]) -> Block<'b> {
        match self.in_place(&keys) {
            Some(rows) => self.reader.block(head, rows),
            None => self.copy(head, keys.len(), |index| keys.start + index, copies),
        }
    }

    /// The cache rows of a prefix of `keys`, if that is long enough to be worth reading where it lies.
    #[inline(always)]
    fn in_place(&self, keys: &Range<usize>) -> Option<Range<usize>> {
        if self.is_direct {
            return Some(keys.clone());
        }
        let element = self.reader.element;
        let rows = &self.list.filter(|_| element.expanded() == element)?[keys.clone()];
        let run = run_length(rows);
        (run >= LEAST_RUN.min(rows.len())).then(|| rows[0] as usize..rows[0] as usize + run)
    }

    /// Copies one head's rows for `key(0)`, `key(1)` and so on: `count` of them, or as many as fit.
    #[inline(never)]
    pub fn copy<'b>(
        &self,
        head: usize,
        count: usize,
        key: impl Fn(usize) -> usize,
        copies: &'b mut [u8],
    ) -> Block<'b> {
        let Reader { element, head_size, .. } = self.reader;
        let (mut count, row_bytes) = (count.min(COPIED_ROWS), element.expanded().bytes(head_size));
        while count * row_bytes > copies.len() {
            count = count.next_power_of_two() / 2;
        }
        let mut rows = [&[][..]; COPIED_ROWS];
        for (index, row) in rows[..count].iter_mut().enumerate() {
            // Each row that is copied now prefetches one of those that the next call will copy.
            let key = key(index);
            let (position, upcoming) = match self.list {
                Some(list) => (list[key], *list.get(key + COPIED_ROWS).unwrap_or(&0)),
                None => (key as u32, (key + COPIED_ROWS) as u32),
            };
            self.reader.prefetch(head, upcoming as usize);
            *row = self.reader.row(head, position as usize);
        }
        expand::rows(self.cpu, element, &rows[..count], row_bytes, copies);
        Block::side_by_side(element.expanded(), copies, count, head_size)
    }
}

/// The length of the prefix of `numbers` that counts up by one. They must not be empty.
pub(super) fn run_length(numbers: &[u32]) -> usize {
    let follows = |index: usize, number: u32| number == numbers[0].wrapping_add(index as u32);
    // There is no branch within a chunk, so the compiler vectorizes.
    let whole = numbers.as_chunks::<CHUNK>().0.iter().enumerate().take_while(|&(at, chunk)| {
        (0..CHUNK).fold(true, |all, lane| all & follows(at * CHUNK + lane, chunk[lane]))
    });
    let checked = whole.count() * CHUNK;
    (checked..numbers.len()).find(|&index| !follows(index, numbers[index])).unwrap_or(numbers.len())
}
