//! A matrix's shape and kernel, and the buffer sizes that follow from them.

use super::backend::{ALIGN, Backend};
use crate::error::{self, Error, Result};
use crate::simd::arch::IS_AARCH64;
use crate::{Cpu, Kernel};

/// The activations among which outliers are sought. A row's last window may be shorter.
pub(super) const WINDOW: usize = 256;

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
    /// Whether the kernel keeps outliers apart.
    coarse: bool,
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
        let blocks = cols / kernel.0.format.block_len;
        let coarse = (kernel.0.backend)(cpu).form.coarse;
        let layout = Self { cpu, kernel, rows, blocks, coarse };
        // Once these fit, no other size derived from the shape can overflow.
        let padded = rows.max(1).checked_next_multiple_of(layout.tile_rows());
        error::product(padded.ok_or(Error::Overflow)?, row_bytes)?;
        error::product(layout.blocks, layout.backend().prepared_bytes)?;
        Ok(layout)
    }

    /// Whether activations prepared with one of the two layouts serve matrices of the other. They do if
    /// the tier and the row length agree, and the kernels are the same or round in the same way.
    #[must_use]
    pub fn shares_activations(&self, other: &Self) -> bool {
        let form = |layout: &Self| {
            let backend = layout.backend();
            (backend.form, backend.prepared_bytes, layout.kernel.0.format.block_len)
        };
        (self.cpu.tier(), self.blocks) == (other.cpu.tier(), other.blocks)
            && (self.kernel == other.kernel || form(self) == form(other))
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
    /// tokens, at any alignment. For a kernel that keeps [outliers](Kernel) apart, half of it is for
    /// those, and is touched only where a token has some.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`] if it cannot fit in the address space.
    pub fn activation_bytes(&self, batch: usize) -> Result<usize> {
        Ok(error::product(batch, self.token_bytes())? + (ALIGN - 1))
    }

    pub(crate) fn is_coarse(&self) -> bool {
        self.coarse
    }

    /// What one token adds to the buffer of activations; a multiple of [`ALIGN`] unless it is too large.
    pub(crate) fn token_bytes(&self) -> usize {
        let stride = self.prepared_stride();
        if self.coarse { stride.saturating_add(self.flag_bytes() + stride) } else { stride }
    }

    /// The room for a token's flags, which say which of its windows have outliers.
    pub(crate) fn flag_bytes(&self) -> usize {
        self.windows().next_multiple_of(ALIGN)
    }

    /// The windows in a row.
    pub(super) fn windows(&self) -> usize {
        self.cols().div_ceil(WINDOW)
    }

    /// The blocks in a window.
    pub(super) fn window_blocks(&self) -> usize {
        WINDOW / self.kernel.0.format.block_len
    }

    pub(crate) fn backend(&self) -> &'static Backend {
        (self.kernel.0.backend)(self.cpu)
    }

    pub(crate) fn pairs_tokens(&self) -> bool {
        // This spares the other architectures the code.
        IS_AARCH64 && self.backend().prepare_paired.is_some()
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
