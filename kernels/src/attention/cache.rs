//! A borrowed view of the keys or the values of one layer.

use core::fmt;
use core::ops::Range;

use super::Element;
use crate::error::{Error, Result, at_least, span};
use crate::ops::Q8_0_LEN;
use crate::simd::arch::IS_X86;
use crate::simd::{CHUNK, prefetch};

/// The keys or the values of one layer, where the caller keeps them.
///
/// The row of a position and a KV head is `head_size` elements in a run, and starts
/// `position × position_stride + head × head_stride` elements into the slice.
#[derive(Clone, Copy)]
pub struct Cache<'a> {
    pub(super) element: Element,
    pub(super) bytes: &'a [u8],
    pub(super) position_stride: usize,
    pub(super) head_stride: usize,
}

impl<'a> Cache<'a> {
    /// A cache of f16 bit patterns, as [`to_f16`](crate::math::to_f16) writes them.
    #[must_use]
    pub fn f16(data: &'a [u16], position_stride: usize, head_stride: usize) -> Self {
        // SAFETY: the same memory and lifetime, and a u16 has no padding.
        let bytes = unsafe { core::slice::from_raw_parts(data.as_ptr().cast(), size_of_val(data)) };
        Self::from_bytes(Element::F16, bytes, position_stride, head_stride)
    }

    /// A cache of f32 values.
    #[must_use]
    pub fn f32(data: &'a [f32], position_stride: usize, head_stride: usize) -> Self {
        // SAFETY: the same memory and lifetime, and an f32 has no padding.
        let bytes = unsafe { core::slice::from_raw_parts(data.as_ptr().cast(), size_of_val(data)) };
        Self::from_bytes(Element::F32, bytes, position_stride, head_stride)
    }

    /// A cache of Q8_0 blocks, as [`to_q8_0`](crate::math::to_q8_0) writes them. The strides count
    /// elements, 32 to a block of 34 bytes.
    #[must_use]
    pub fn q8_0(blocks: &'a [u8], position_stride: usize, head_stride: usize) -> Self {
        Self::from_bytes(Element::Q8_0, blocks, position_stride, head_stride)
    }

    /// A cache of any type at any alignment, with floats in this machine's byte order. The strides still
    /// count elements.
    #[must_use]
    pub fn from_bytes(
        element: Element,
        bytes: &'a [u8],
        position_stride: usize,
        head_stride: usize,
    ) -> Self {
        Self { element, bytes, position_stride, head_stride }
    }

    /// Checks that every row of `positions` × `heads` lies inside the slice.
    pub(super) fn check(
        &self,
        what: &'static str,
        positions: usize,
        heads: usize,
        head_size: usize,
    ) -> Result<()> {
        let one_position = span(heads, self.head_stride, head_size)?;
        let needed = span(positions, self.position_stride, one_position)?;
        let (block_len, block_bytes) = self.element.block();
        if (head_size | self.position_stride | self.head_stride) & (block_len - 1) != 0 {
            let what = "the head size and the strides of a quantized cache must be multiples of 32";
            return Err(Error::Invalid { what });
        }
        at_least(what, self.bytes.len() / block_bytes * block_len, needed)
    }

    /// Whether all heads of one position come before the next position.
    pub(super) fn position_major(&self) -> bool {
        self.position_stride > self.head_stride
    }

    /// Works out the sizes for a reader that takes `heads` heads at some positions before it goes on to the
    /// next positions.
    pub(super) fn reader(&self, heads: usize, head_size: usize) -> Reader<'a> {
        let &Self { element, bytes, position_stride, head_stride } = self;
        let is_gapless =
            heads > 1 && head_stride == head_size && position_stride == heads * head_size;
        Reader {
            element,
            bytes,
            head_size,
            // A cache of one position or one head may have any stride, so these may wrap.
            position_bytes: element.bytes(position_stride),
            head_bytes: element.bytes(head_stride),
            row_bytes: element.bytes(head_size),
            is_gapless,
        }
    }
}

/// A cache with its sizes worked out in bytes, so that a block takes few instructions to find.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub element: Element,
    bytes: &'a [u8],
    pub head_size: usize,
    position_bytes: usize,
    head_bytes: usize,
    row_bytes: usize,
    /// Whether the heads that are read together fill the memory of their positions.
    is_gapless: bool,
}

impl<'a> Reader<'a> {
    /// The same cache without its first `count` positions.
    pub fn skip(self, count: usize) -> Self {
        Self { bytes: &self.bytes[count * self.position_bytes..], ..self }
    }

    /// The bytes of one row.
    #[inline(always)]
    pub fn row(&self, head: usize, position: usize) -> &'a [u8] {
        &self.bytes[position * self.position_bytes + head * self.head_bytes..][..self.row_bytes]
    }

    /// Hints that a row, which need not exist, will soon be read.
    #[inline(always)]
    pub fn prefetch(&self, head: usize, position: usize) {
        let start = position.wrapping_mul(self.position_bytes).wrapping_add(head * self.head_bytes);
        prefetch(self.bytes.as_ptr().wrapping_add(start), self.row_bytes);
    }

    /// One head's rows at `positions`, which is not empty and which [`Cache::check`] has covered.
    #[inline(always)]
    pub fn block(&self, head: usize, positions: Range<usize>) -> Block<'a> {
        let &Self { element, head_size, position_bytes: stride, row_bytes, .. } = self;
        let (start, count) = (positions.start * stride + head * self.head_bytes, positions.len());
        let bytes = &self.bytes[start..][..(count - 1) * stride + row_bytes];
        let next_share = (IS_X86 && self.is_gapless).then(|| {
            let next = self.bytes.as_ptr().wrapping_add(positions.end.wrapping_mul(stride));
            next.wrapping_add(head * count * row_bytes)
        });
        Block { element, bytes, stride, count, head_size, next_share }
    }
}

/// At least one row of one head, at consecutive positions. Only this module makes one, so unsafe
/// code can rely on `bytes` holding `count` rows of `head_size` elements, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub element: Element,
    bytes: &'a [u8],
    pub stride: usize,
    pub count: usize,
    pub head_size: usize,
    /// Where one head's share of the prefetching starts; see [`Block::stream`].
    next_share: Option<*const u8>,
}

impl<'a> Block<'a> {
    /// Whole rows, side by side. There must be at least one.
    #[inline(always)]
    pub fn side_by_side(element: Element, bytes: &'a [u8], count: usize, head_size: usize) -> Self {
        let stride = element.bytes(head_size);
        assert!(count > 0);
        let bytes = &bytes[..count * stride];
        Self { element, bytes, stride, count, head_size, next_share: None }
    }

    /// The same for rows of floats.
    #[inline(always)]
    pub fn of_floats(floats: &'a [f32], count: usize, head_size: usize) -> Self {
        Self::side_by_side(Element::F32, Cache::f32(floats, 0, 0).bytes, count, head_size)
    }

    /// Some of the rows.
    pub fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.count);
        let done = rows.start * self.element.bytes(self.head_size);
        let next_share = self.next_share.map(|share| share.wrapping_add(done));
        let bytes = &self.bytes[rows.start * self.stride..];
        Self { bytes, count: rows.len(), next_share, ..self }
    }

    /// Some columns of f16 or f32 rows.
    #[inline(always)]
    pub fn columns(self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.head_size);
        self.narrowed(self.element.bytes(columns.start), columns.len())
    }

    /// The quants of the Q8_0 blocks at `column`, as rows of 32 bytes.
    pub fn quants(self, column: usize) -> Self {
        assert!(self.element == Element::Q8_0 && column < self.head_size);
        self.narrowed(self.element.bytes(column) + 2, Q8_0_LEN)
    }

    #[inline(always)]
    fn narrowed(self, offset: usize, head_size: usize) -> Self {
        let next_share = self.next_share.map(|share| share.wrapping_add(offset * self.count));
        Self { bytes: &self.bytes[offset..], head_size, next_share, ..self }
    }

    /// Fills `scales` with those of the Q8_0 blocks at `column` of the listed rows, or else of the first ones.
    #[inline(always)]
    pub fn scales(&self, column: usize, list: Option<&[u32]>, scales: &mut [u16]) {
        let (list, start) = (list.map(|list| &list[..scales.len()]), Element::Q8_0.bytes(column));
        let last =
            list.map_or(scales.len() - 1, |list| list.iter().copied().fold(0, u32::max) as usize);
        assert!(self.element == Element::Q8_0 && column < self.head_size && last < self.count);
        // SAFETY: no row is past `last`, and each has a block at that column.
        let read =
            |row| u16::from_le_bytes(unsafe { self.row(row).add(start).cast::<[u8; 2]>().read() });
        match list {
            Some(list) => fill_by_eights(scales, |index| read(list[index] as usize)),
            None => fill_by_eights(scales, read),
        }
    }

    /// Where to start prefetching, in address order, as many bytes as the block's rows hold. They need not
    /// be valid.
    ///
    /// In a position-major cache, one head's rows lie kilobytes apart. So while the heads read one block of
    /// positions in turn, each prefetches an equal slice of the next block, whichever head's rows those
    /// are. That is up to twice as fast from RAM, but leaves the rows only in L2, which suits the x86 cores.
    #[inline(always)]
    pub fn stream(&self) -> Option<*const u8> {
        self.next_share.filter(|_| IS_X86)
    }

    /// Where a row starts. It may be read if `index < count`.
    #[inline(always)]
    pub fn row(&self, index: usize) -> *const u8 {
        self.bytes.as_ptr().wrapping_add(index.wrapping_mul(self.stride))
    }
}

/// Eight loads go before their stores, so that an in-order core does not wait for each.
#[inline(always)]
fn fill_by_eights(cells: &mut [u16], read: impl Fn(usize) -> u16) {
    let (eights, rest) = cells.as_chunks_mut::<8>();
    for (turn, eight) in eights.iter_mut().enumerate() {
        *eight = core::array::from_fn(|at| read(8 * turn + at));
    }
    for (index, cell) in (8 * eights.len()..).zip(rest) {
        *cell = read(index);
    }
}

/// Copies of rows that are shorter than a chunk, filled up with zeros.
pub(super) struct Padded {
    element: Element,
    rows: [[u8; CHUNK * size_of::<f32>()]; Self::ROWS],
    count: usize,
}

impl Padded {
    pub const ROWS: usize = 16;

    /// Takes from one to [`Padded::ROWS`] rows.
    pub fn new(block: Block<'_>, rows: impl Iterator<Item = usize>) -> Self {
        let mut padded = Self { element: block.element, rows: [[0; _]; _], count: 0 };
        let len = block.element.bytes(block.head_size);
        for row in rows {
            padded.rows[padded.count][..len]
                .copy_from_slice(&block.bytes[row * block.stride..][..len]);
            padded.count += 1;
        }
        assert!(padded.count > 0);
        padded
    }

    pub fn block(&self) -> Block<'_> {
        let (bytes, stride) = (self.rows.as_flattened(), self.rows[0].len());
        let &Self { element, count, .. } = self;
        Block { element, bytes, stride, count, head_size: CHUNK, next_share: None }
    }
}

impl fmt::Debug for Cache<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("element", &self.element)
            .field("position_stride", &self.position_stride)
            .field("head_stride", &self.head_stride)
            .finish_non_exhaustive()
    }
}
