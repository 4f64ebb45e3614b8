//! Rows that form one matrix product, and the order in which they read a cache.

use core::ops::Range;

use super::Cache;

/// The positions that are skipped together if a mask hides them from every row of a strip.
pub(super) const SKIP: usize = 64;

/// The rows of a set that share a KV head and see overlapping ranges.
#[derive(Clone, Default)]
pub(super) struct Strip {
    pub kv_head: usize,
    pub rows: Range<usize>,
    /// Every position that any of the rows sees.
    pub span: Range<usize>,
    /// Where the strip's [`Shown`] flags start, if the mask hides a block inside the span.
    pub holes: Option<usize>,
    /// Whether the V rows are blended for one row at a time, skipping those that it dropped.
    pub sparse: bool,
}

/// For each block of [`SKIP`] positions of a strip with holes, 1 if any of its rows sees one.
pub(super) type Shown = [u8];

impl Strip {
    /// Visits the parts of `positions` that lie outside the holes.
    #[inline(always)]
    pub fn each_shown(
        &self,
        shown: &Shown,
        positions: Range<usize>,
        mut visit: impl FnMut(Range<usize>),
    ) {
        let mut start = positions.start;
        while start < positions.end {
            let mut end = positions.end;
            let mut visible = true;
            if let Some(first) = self.holes {
                let flags = &shown[first..][start / SKIP..end.div_ceil(SKIP)];
                let alike = flags.iter().take_while(|&&flag| flag == flags[0]).count();
                (visible, end) = (flags[0] != 0, end.min((start / SKIP + alike) * SKIP));
            }
            if visible {
                visit(start..end);
            }
            start = end;
        }
    }
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Visits what each strip sees in aligned blocks of positions, in the order in which `cache` stores
/// them. `block` is a power of two.
pub(super) fn in_memory_order(
    cache: &Cache<'_>,
    strips: &[Strip],
    shown: &Shown,
    block: usize,
    mut visit: impl FnMut(&Strip, Range<usize>),
) {
    for strips in strips.chunks(if cache.position_major() { usize::MAX } else { 1 }) {
        let mut start =
            strips.iter().map(|strip| strip.span.start).min().unwrap_or(0) & !(block - 1);
        let end = strips.iter().map(|strip| strip.span.end).max().unwrap_or(0);
        while start < end {
            for strip in strips {
                let positions = overlap(&strip.span, &(start..start + block));
                strip.each_shown(shown, positions, |positions| visit(strip, positions));
            }
            start += block;
        }
    }
}
