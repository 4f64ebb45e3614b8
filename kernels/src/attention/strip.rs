//! Rows that form one matrix product, and the order in which they read a cache.

use core::ops::Range;

use super::Cache;

/// The rows of a set that share a KV head and see overlapping ranges.
#[derive(Clone, Default)]
pub(super) struct Strip {
    pub kv_head: usize,
    pub rows: Range<usize>,
    /// From the first key that any of the rows sees to the last.
    pub span: Range<usize>,
    /// Whether the V rows are blended for one row at a time, skipping those that it dropped.
    pub sparse: bool,
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Visits what each strip sees in aligned blocks of keys, in the order in which `cache` stores
/// them. `block` is a power of two.
pub(super) fn in_memory_order(
    cache: &Cache<'_>,
    strips: &[Strip],
    block: usize,
    mut visit: impl FnMut(&Strip, Range<usize>),
) {
    for strips in strips.chunks(if cache.position_major() { usize::MAX } else { 1 }) {
        let mut start =
            strips.iter().map(|strip| strip.span.start).min().unwrap_or(0) & !(block - 1);
        let end = strips.iter().map(|strip| strip.span.end).max().unwrap_or(0);
        while start < end {
            for strip in strips {
                let keys = overlap(&strip.span, &(start..start + block));
                if !keys.is_empty() {
                    visit(strip, keys);
                }
            }
            start += block;
        }
    }
}
