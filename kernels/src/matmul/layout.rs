//! A matrix's shape and kernel, and the buffer sizes that follow from them.

use super::backend::{ALIGN, Backend};
use crate::error::{self, Error, Result};
use crate::{Cpu, Kernel};

/// The shape of a weight matrix, with the kernel and tier that multiply it.
///
/// It gives the size of every buffer that the caller provides. The sizes depend on nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    cpu: Cpu,
    kernel: Kernel,
    rows: usize,
    /// The blocks in a row.
    blocks: usize,
}

impl Layout {
    /// A matrix of `rows` outputs by `cols` inputs. For stacked experts, count the rows of all.
    ///
    /// # Errors
    ///
    /// [`Error::Columns`] unless `cols` is a positive multiple of the format's block length, and
    /// [`Error::Overflow`] if the matrix cannot fit in the address space.
    pub fn new(cpu: Cpu, kernel: Kernel, rows: usize, cols: usize) -> Result<Self> {
        let row_bytes = kernel.0.format.row_bytes(cols)?;
        let layout = Self { cpu, kernel, rows, blocks: cols / kernel.0.format.block_len };
        // Once these fit, no other size derived from the shape can overflow.
        let padded = rows.max(1).checked_next_multiple_of(layout.tile_rows());
        error::product(padded.ok_or(Error::Overflow)?, row_bytes)?;
        error::product(layout.blocks, layout.backend().prepared_bytes)?;
        Ok(layout)
    }

    /// The tier that multiplies the matrix.
    #[must_use]
    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    /// The kernel that multiplies the matrix.
    #[must_use]
    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// The outputs for each token.
    #[must_use]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The inputs for each token.
    #[must_use]
    pub fn cols(&self) -> usize {
        self.blocks * self.kernel.0.format.block_len
    }

    /// The size of the weights as a GGUF file stores them.
    #[must_use]
    pub fn raw_bytes(&self) -> usize {
        self.rows * self.row_bytes()
    }

    /// The size of the packed weights: [`Layout::raw_bytes`] with the rows rounded up to a whole
    /// tile. The two are equal when the row count is a multiple of 64.
    #[must_use]
    pub fn packed_bytes(&self) -> usize {
        self.rows.next_multiple_of(self.tile_rows()) * self.row_bytes()
    }

    /// The scratch that [`Matrix::pack_in_place`](crate::Matrix::pack_in_place) needs: one tile,
    /// which is at most 64 rows.
    #[must_use]
    pub fn scratch_bytes(&self) -> usize {
        self.backend().tiles.as_ref().map_or(0, |tiles| tiles.rows * self.row_bytes())
    }

    /// The buffer that [`Activations::prepare`](crate::Activations::prepare) needs for `batch`
    /// tokens, at any alignment.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`] if it cannot fit in the address space.
    pub fn activation_bytes(&self, batch: usize) -> Result<usize> {
        Ok(error::product(batch, self.prepared_stride())? + (ALIGN - 1))
    }

    pub(crate) fn backend(&self) -> &'static Backend {
        (self.kernel.0.backend)(self.cpu)
    }

    pub(crate) fn blocks(&self) -> usize {
        self.blocks
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.blocks * self.kernel.0.format.block_bytes
    }

    /// The rows in a packed tile; one if the kernel has no packed form.
    pub(crate) fn tile_rows(&self) -> usize {
        self.backend().tiles.as_ref().map_or(1, |tiles| tiles.rows)
    }

    /// The bytes from one token's prepared activations to the next's.
    pub(crate) fn prepared_stride(&self) -> usize {
        (self.blocks * self.backend().prepared_bytes).next_multiple_of(ALIGN)
    }

    /// The same layout with at most as many rows.
    pub(crate) fn truncated(self, rows: usize) -> Self {
        Self { rows: rows.min(self.rows), ..self }
    }
}
