//! Weights in the caller's memory: building a matrix, viewing parts of it and reading it back.

mod rearrange;
mod scaled_rows;

use core::{fmt, ops::Range};

use super::backend::{MAX_BLOCK_BYTES, Tiles};
use crate::Layout;
use crate::error::{self, Error, Result};

/// A weight matrix, packed or raw, tagged with the [`Layout`] that made it.
///
/// The storage `B` is anything that lends bytes: a `Vec<u8>`, a memory map, an array or a slice.
/// It may be longer than needed and have any alignment, though a multiple of 64 is the fastest.
/// `Matrix<&[u8]>` is a view, which is `Copy`, `Send` and `Sync`.
///
/// Packed bytes depend on the tier and on the version of this crate. They are not a file format.
#[derive(Clone, Copy)]
pub struct Matrix<B> {
    layout: Layout,
    /// The packed form, or `None` if the storage holds raw blocks.
    tiles: Option<&'static Tiles>,
    /// The rows of the first tile that come before this matrix, in a view of part of another.
    skipped: usize,
    storage: B,
}

impl<B: AsRef<[u8]>> Matrix<B> {
    /// Uses raw blocks where they lie, such as in a read-only mapping.
    ///
    /// # Errors
    ///
    /// [`Error::NeedsPacking`] unless the kernel [runs raw](crate::Kernel::runs_raw), and
    /// [`Error::TooSmall`] if `storage` is shorter than [`Layout::raw_bytes`].
    pub fn raw(layout: Layout, storage: B) -> Result<Self> {
        if layout.backend().raw.is_none() {
            return Err(Error::NeedsPacking);
        }
        let matrix = Self { layout, tiles: None, skipped: 0, storage };
        matrix.bytes()?;
        Ok(matrix)
    }

    /// Borrows the whole matrix.
    pub fn view(&self) -> Matrix<&[u8]> {
        let &Self { layout, tiles, skipped, ref storage } = self;
        Matrix { layout, tiles, skipped, storage: storage.as_ref() }
    }

    /// Borrows any range of rows, in constant time.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the range is reversed or goes past the last row.
    pub fn slice(&self, rows: Range<usize>) -> Result<Matrix<&[u8]>> {
        self.view().into_slice(rows)
    }

    /// Borrows one of `count` equal matrices stacked in this one, in constant time.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] unless `index < count`, and [`Error::Invalid`] unless `count` divides
    /// the rows.
    pub fn expert(&self, index: usize, count: usize) -> Result<Matrix<&[u8]>> {
        self.view().into_expert(index, count)
    }

    /// Copies out one row's raw blocks, exactly as they went in.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`], and [`Error::Length`] unless `blocks` is the size of a row.
    pub fn read_row(&self, row: usize, blocks: &mut [u8]) -> Result<()> {
        error::below("row", row, self.rows())?;
        error::exactly("row", blocks.len(), self.layout.row_bytes())?;
        self.read_blocks(self.bytes()?, row, 0, blocks);
        Ok(())
    }

    /// Writes one row's weights to `values`, as the lookup of a tied embedding does.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`], and [`Error::Length`] unless `values` is the length of a row.
    pub fn dequantize_row(&self, row: usize, values: &mut [f32]) -> Result<()> {
        error::below("row", row, self.rows())?;
        error::exactly("row", values.len(), self.cols())?;
        let (bytes, format) = (self.bytes()?, self.layout.kernel().0.format);
        let (mut buffer, mut first) = ([0; MAX_BLOCK_BYTES], 0);
        for values in values.chunks_mut(format.codec_step().0) {
            let count = if format.block_len == 1 { values.len() } else { 1 };
            let blocks = &mut buffer[..count * format.block_bytes];
            self.read_blocks(bytes, row, first, blocks);
            (format.dequantize)(blocks, values);
            first += count;
        }
        Ok(())
    }

    /// The bytes of every tile that holds a row. `B` is the caller's type and may lend a different
    /// slice each time, so the length is checked each time.
    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        let bytes = self.storage.as_ref();
        error::at_least("weight storage", bytes.len(), self.stored_bytes())?;
        Ok(&bytes[..self.stored_bytes()])
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Matrix<B> {
    /// Packs `raw`, the whole matrix as a GGUF file stores it, into `storage`.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] unless `raw` has [`Layout::raw_bytes`], and [`Error::TooSmall`] if
    /// `storage` is shorter than [`Layout::packed_bytes`].
    pub fn pack(layout: Layout, raw: &[u8], storage: B) -> Result<Self> {
        error::exactly("raw weights", raw.len(), layout.raw_bytes())?;
        let mut matrix = Self::unwritten(layout, storage);
        matrix.clear_from(layout.rows() - layout.rows() % layout.tile_rows())?;
        matrix.set_rows(0, raw)?;
        Ok(matrix)
    }

    /// Packs the raw weights at the start of `storage` where they are, with no second copy.
    ///
    /// An error drops `storage` unchanged; pass a `&mut [u8]` to keep it.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if `storage` is shorter than [`Layout::packed_bytes`], or `scratch` than
    /// [`Layout::scratch_bytes`].
    pub fn pack_in_place(layout: Layout, storage: B, scratch: &mut [u8]) -> Result<Self> {
        error::at_least("packing scratch", scratch.len(), layout.scratch_bytes())?;
        let mut matrix = Self::unwritten(layout, storage);
        let tiles = matrix.tiles;
        let bytes = matrix.bytes_mut()?;
        if let Some(tiles) = tiles {
            bytes[layout.raw_bytes()..].fill(0);
            let scratch = &mut scratch[..layout.scratch_bytes()];
            for tile in bytes.chunks_exact_mut(scratch.len()) {
                scratch.copy_from_slice(tile);
                // SAFETY: the tiles and the tile's size are the layout's.
                unsafe { tiles.write(layout.cpu(), scratch, 0, tile) };
            }
        }
        Ok(matrix)
    }

    /// A packed matrix of zeros, to be filled piece by piece with [`Matrix::set_rows`].
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if `storage` is shorter than [`Layout::packed_bytes`].
    pub fn zeroed(layout: Layout, storage: B) -> Result<Self> {
        let mut matrix = Self::unwritten(layout, storage);
        matrix.clear_from(0)?;
        Ok(matrix)
    }

    /// Replaces the rows from `first` on with `raw`, which is any number of whole raw rows.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] if `raw` ends within a row, and [`Error::OutOfRange`] if it goes past the
    /// last one.
    pub fn set_rows(&mut self, first: usize, raw: &[u8]) -> Result<()> {
        let row_bytes = self.layout.row_bytes();
        let count = error::whole_runs("raw rows", raw.len(), row_bytes)?;
        error::up_to("row", first.saturating_add(count), self.rows())?;
        let (cpu, tiles, first) = (self.layout.cpu(), self.tiles, self.skipped + first);
        let bytes = self.bytes_mut()?;
        let Some(tiles) = tiles else {
            bytes[first * row_bytes..][..raw.len()].copy_from_slice(raw);
            return Ok(());
        };
        let tile_bytes = tiles.rows * row_bytes;
        let (mut row, mut rest) = (first % tiles.rows, raw);
        let mut stored = bytes[(first - row) * row_bytes..].chunks_exact_mut(tile_bytes);
        while let Some(tile) = stored.next().filter(|_| !rest.is_empty()) {
            let (piece, later) = rest.split_at(rest.len().min(tile_bytes - row * row_bytes));
            // SAFETY: the tiles and the tile's size are the layout's.
            unsafe { tiles.write(cpu, piece, row, tile) };
            (row, rest) = (0, later);
        }
        Ok(())
    }

    /// Stores `blocks` in `row`, starting at block `first`. The caller has checked both.
    fn write_blocks(&mut self, row: usize, first: usize, blocks: &[u8]) -> Result<()> {
        let (tiles, (stored, row)) = (self.tiles, self.locate(row, first, blocks.len()));
        let stored = &mut self.bytes_mut()?[stored];
        match tiles {
            Some(tiles) => (tiles.write_row)(blocks, row, stored),
            None => stored.copy_from_slice(blocks),
        }
        Ok(())
    }

    fn unwritten(layout: Layout, storage: B) -> Self {
        Self { layout, tiles: layout.backend().tiles.as_ref(), skipped: 0, storage }
    }

    /// Stores zero blocks from `row`, which starts a tile, to the end. Packed, they need not be zeros.
    fn clear_from(&mut self, row: usize) -> Result<()> {
        let (tiles, start) = (self.tiles, row * self.layout.row_bytes());
        let zeros = &[0; MAX_BLOCK_BYTES][..self.layout.kernel().0.format.block_bytes];
        let bytes = &mut self.bytes_mut()?[start..];
        let Some(tiles) = tiles else {
            bytes.fill(0);
            return Ok(());
        };
        let mut blocks = bytes.chunks_exact_mut(tiles.rows * zeros.len());
        if let Some(first) = blocks.next() {
            (0..tiles.rows).for_each(|row| (tiles.write_row)(zeros, row, first));
            blocks.for_each(|block| block.copy_from_slice(first));
        }
        Ok(())
    }

    fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        let needed = self.stored_bytes();
        let bytes = self.storage.as_mut();
        error::at_least("weight storage", bytes.len(), needed)?;
        Ok(&mut bytes[..needed])
    }
}

impl<B> Matrix<B> {
    /// The shape, kernel and tier. For a view, the rows are those of the view.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The outputs for each token.
    pub fn rows(&self) -> usize {
        self.layout.rows()
    }

    /// The inputs for each token.
    pub fn cols(&self) -> usize {
        self.layout.cols()
    }

    /// Gives the storage back, to be used again. Its contents mean nothing without the matrix.
    pub fn into_storage(self) -> B {
        self.storage
    }

    /// The same matrix in storage of another type, such as a `Vec` moved into an `Arc`. `convert` must
    /// keep the bytes, or the results mean nothing.
    pub fn map_storage<C>(self, convert: impl FnOnce(B) -> C) -> Matrix<C> {
        let Self { layout, tiles, skipped, storage } = self;
        Matrix { layout, tiles, skipped, storage: convert(storage) }
    }

    pub(crate) fn tiles(&self) -> Option<&'static Tiles> {
        self.tiles
    }

    /// The rows of the first tile that are not part of the matrix.
    pub(crate) fn skipped(&self) -> usize {
        self.skipped
    }

    /// The rows that are stored together; one for raw blocks.
    fn stored_together(&self) -> usize {
        self.tiles.map_or(1, |tiles| tiles.rows)
    }

    fn stored_bytes(&self) -> usize {
        let rows = (self.skipped + self.rows()).next_multiple_of(self.stored_together());
        rows * self.layout.row_bytes()
    }

    /// The stored bytes that hold `len` bytes of `row` from block `first` on, and the row's place
    /// among the rows stored there.
    fn locate(&self, row: usize, first: usize, len: usize) -> (Range<usize>, usize) {
        let (together, row) = (self.stored_together(), self.skipped + row);
        let offset = first * self.layout.kernel().0.format.block_bytes;
        let start = (row / together * self.layout.row_bytes() + offset) * together;
        (start..start + len * together, row % together)
    }

    /// Fills `blocks` from `row` of `bytes`, starting at block `first`.
    fn read_blocks(&self, bytes: &[u8], row: usize, first: usize, blocks: &mut [u8]) {
        let (stored, row) = self.locate(row, first, blocks.len());
        let stored = &bytes[stored];
        match self.tiles {
            Some(tiles) => (tiles.read_row)(stored, row, blocks),
            None => blocks.copy_from_slice(stored),
        }
    }
}

impl Matrix<&[u8]> {
    /// [`Matrix::slice`] by value: the result borrows the storage, and not this view.
    ///
    /// # Errors
    ///
    /// As for [`Matrix::slice`].
    pub fn into_slice(self, rows: Range<usize>) -> Result<Self> {
        error::up_to("row", rows.end, self.rows())?;
        error::up_to("row", rows.start, rows.end)?;
        let stored = self.bytes()?.len();
        Ok(Self { storage: &self.storage[..stored], ..self }.narrowed(rows))
    }

    /// [`Matrix::expert`] by value: the result borrows the storage, and not this view.
    ///
    /// # Errors
    ///
    /// As for [`Matrix::expert`].
    pub fn into_expert(self, index: usize, count: usize) -> Result<Self> {
        error::below("expert", index, count)?;
        if !self.rows().is_multiple_of(count) {
            return Err(Error::Invalid { what: "the number of experts must divide the rows" });
        }
        let rows = self.rows() / count;
        self.into_slice(index * rows..(index + 1) * rows)
    }

    /// A range within the rows, of a view whose storage is long enough.
    pub(crate) fn narrowed(self, rows: Range<usize>) -> Self {
        let first = self.skipped + rows.start;
        let skipped = first % self.stored_together();
        let storage = &self.storage[(first - skipped) * self.layout.row_bytes()..];
        Self { layout: self.layout.truncated(rows.len()), tiles: self.tiles, skipped, storage }
    }
}

impl<B> fmt::Debug for Matrix<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matrix")
            .field("layout", &self.layout)
            .field("packed", &self.tiles.is_some())
            .finish_non_exhaustive()
    }
}
