//! Activations in the form that a kernel's inner loops read.

use core::fmt;

use super::backend::ALIGN;
use crate::Layout;
use crate::error::{self, Error, Result};

/// A batch of tokens' activations, prepared for one kernel, tier and row length.
///
/// Prepare them once and use them for every matrix that agrees in those three, whatever its row
/// count: Q, K and V, or the gate and up matrices of every chosen expert.
///
/// Tables take up to nine bytes for each activation. A batch of 32 to 64 tokens already runs at full
/// speed, so feed a long prompt in pieces of that size, whose tables stay in the cache.
#[derive(Clone, Copy)]
pub struct Activations<'a> {
    /// Has no rows, as it serves matrices of any height.
    layout: Layout,
    batch: usize,
    /// Aligned to [`ALIGN`]; a layout's `prepared_stride` for each token.
    bytes: &'a [u8],
}

impl<'a> Activations<'a> {
    /// Prepares `input`, which holds `batch × cols` values, into `buffer`.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] unless `input` is a whole number of tokens, and [`Error::TooSmall`] if
    /// `buffer` is shorter than [`Layout::activation_bytes`].
    pub fn prepare(layout: Layout, input: &[f32], buffer: &'a mut [u8]) -> Result<Self> {
        let batch = error::whole_runs("input", input.len(), layout.cols())?;
        Self::prepare_strided(layout, input, batch, layout.cols(), buffer)
    }

    /// Prepares `batch` tokens that start `stride` values apart in `input`.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if `stride` is less than a row, `input` ends before the last token does,
    /// or `buffer` is shorter than [`Layout::activation_bytes`].
    pub fn prepare_strided(
        layout: Layout,
        input: &[f32],
        batch: usize,
        stride: usize,
        buffer: &'a mut [u8],
    ) -> Result<Self> {
        let cols = layout.cols();
        error::at_least("input stride", stride, cols)?;
        error::at_least("input", input.len(), error::span(batch, stride, cols)?)?;
        error::at_least("activation buffer", buffer.len(), layout.activation_bytes(batch)?)?;

        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGN;
        let bytes = &mut buffer[start..][..batch * layout.prepared_stride()];
        let prepare = layout.backend().prepare;
        for (token, prepared) in bytes.chunks_exact_mut(layout.prepared_stride()).enumerate() {
            // SAFETY: the layout's `Cpu` proves the tier, `cols` is a whole number of blocks, and
            // `prepared` is aligned and sized for them.
            unsafe {
                prepare(layout.cpu(), &input[token * stride..][..cols], prepared.as_mut_ptr())
            };
        }
        Ok(Self { layout: layout.truncated(0), batch, bytes })
    }

    /// The number of tokens.
    #[must_use]
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Refuses a matrix that these activations were not prepared for.
    pub(crate) fn check(&self, layout: Layout) -> Result<()> {
        let needs = |layout: Layout| (layout.cpu().tier(), layout.kernel(), layout.blocks());
        if needs(self.layout) == needs(layout) { Ok(()) } else { Err(Error::ActivationsMismatch) }
    }

    /// The prepared bytes, from `token` on.
    pub(crate) fn tokens_from(&self, token: usize) -> &'a [u8] {
        &self.bytes[token * self.layout.prepared_stride()..]
    }
}

impl fmt::Debug for Activations<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activations")
            .field("kernel", &self.layout.kernel())
            .field("tier", &self.layout.cpu().tier())
            .field("cols", &self.layout.cols())
            .field("batch", &self.batch)
            .finish_non_exhaustive()
    }
}
