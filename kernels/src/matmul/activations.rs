//! Activations in the form that a kernel's inner loops read.

use core::{fmt, marker::PhantomData};

use super::backend::{Prepare, WORD};
use crate::Layout;
use crate::error::{Error, Result};

/// A batch of tokens' activations, prepared for one kernel, tier and row length.
///
/// Prepare them once and use them for every matrix that agrees in those three, whatever its row
/// count: Q, K and V, or the gate and up matrices of every chosen expert. Some kernels also
/// [share them](Layout::shares_activations). A [`Preparation`](crate::Preparation) makes them on several threads, or from
/// strided or listed rows.
///
/// Tables take up to nine bytes for each activation. A batch of 32 tokens already runs at nearly full
/// speed, so feed a long prompt in pieces of 48 or 96, whose tables stay in the cache. A
/// [`Stream`](crate::Stream) does that by itself.
#[derive(Clone, Copy)]
pub struct Activations<'a> {
    layout: Layout,
    batch: usize,
    /// The prepared tokens, and after them, for a coarse kernel, what each has of outliers:
    ///
    /// ```text
    /// | token 0 | token 1 | ... | flags of 0 | outliers of 0 | flags of 1 | outliers of 1 | ...
    /// ```
    ///
    /// It is no reference, because the parts of a preparation write through it.
    start: *mut u8,
    /// The bytes from one token to the next.
    stride: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: once a preparation has handed them out, the bytes are only read, like those of a `&[u8]`.
unsafe impl Send for Activations<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Activations<'_> {}

impl<'a> Activations<'a> {
    /// # Safety
    ///
    /// `start` is aligned for prepared activations, and has the layout's `token_bytes` for each token
    /// for `'a`.
    pub(super) unsafe fn at(layout: Layout, batch: usize, start: *mut u8) -> Self {
        Self { layout, batch, start, stride: layout.prepared_stride(), borrow: PhantomData }
    }

    /// The whole tokens of `input`, where they lie.
    ///
    /// # Safety
    ///
    /// The layout's kernel is one of floats that does not round, whose preparation is only a copy.
    pub(crate) unsafe fn unprepared(layout: Layout, input: &'a [f32]) -> Self {
        let (batch, start) = (input.len() / layout.cols(), input.as_ptr().cast_mut().cast());
        Self { layout, batch, start, stride: layout.cols() * size_of::<f32>(), borrow: PhantomData }
    }

    /// The number of tokens.
    #[must_use]
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Refuses a matrix that these activations were not prepared for.
    pub(crate) fn check(&self, layout: Layout) -> Result<()> {
        self.layout.shares_activations(&layout).then_some(()).ok_or(Error::ActivationsMismatch)
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout
    }

    /// The first token's prepared activations.
    pub(super) fn start(&self) -> *const u8 {
        self.start
    }

    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    /// The place of one block of a token, and the function that fills it.
    pub(super) fn block(&self, token: usize, block: usize) -> (*mut u8, Prepare) {
        let (backend, stride) = (self.layout.backend(), self.stride);
        let offset = block * backend.prepared_bytes;
        let (at, prepare) = match backend.prepare_paired.filter(|_| token | 1 < self.batch) {
            Some(paired) => ((token & !1) * stride + 2 * offset + token % 2 * WORD, paired),
            None => (token * stride + offset, backend.prepare),
        };
        (self.start.wrapping_add(at), prepare)
    }

    /// The place of one block of a token's outliers, for a coarse kernel. They are never paired.
    pub(super) fn outlier_block(&self, token: usize, block: usize) -> *mut u8 {
        let offset = self.layout.flag_bytes() + block * self.layout.backend().prepared_bytes;
        self.outlier_flags(token).wrapping_add(offset)
    }

    /// The place of a byte for each of a token's windows, which is not zero if it has outliers.
    pub(super) fn outlier_flags(&self, token: usize) -> *mut u8 {
        self.start
            .wrapping_add((self.batch + token) * self.stride + token * self.layout.flag_bytes())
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
