//! Preparing a batch, on one thread or in parts.

use core::{marker::PhantomData, ops::Range};

use super::backend::ALIGN;
use super::outliers;
use super::pieces::even_piece;
use crate::error::{self, Result};
use crate::{Activations, Layout, Tokens};

impl<'a> Activations<'a> {
    /// Prepares `input`, which holds `batch × cols` values, into `buffer`.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) unless `input` is a whole number of tokens, and [`Error::TooSmall`](crate::Error::TooSmall) if
    /// `buffer` is shorter than [`Layout::activation_bytes`].
    pub fn prepare(layout: Layout, input: &[f32], buffer: &'a mut [u8]) -> Result<Self> {
        let batch = error::whole_runs("input", input.len(), layout.cols())?;
        let tokens = Tokens::new(input, batch, layout.cols());
        Preparation::new(layout, tokens, buffer).map(Preparation::finish)
    }
}

/// The making of [`Activations`], checked and yet to run, so that threads can share it.
///
/// ```
/// # use lowbit::{Cpu, Kernel, Layout, Preparation, Tokens};
/// # let layout = Layout::new(Cpu::detect(), Kernel::Q1_0_LUT, 300, 128)?;
/// let (input, mut buffer) = ([1.0; 10 * 128], vec![0; layout.activation_bytes(3)?]);
/// let tokens = Tokens::listed(&input, &[7, 2, 9], 128);
/// let mut preparation = Preparation::new(layout, tokens, &mut buffer)?;
/// std::thread::scope(|scope| {
///     for part in preparation.split(2) {
///         scope.spawn(|| part.run());
///     }
/// });
/// assert_eq!(preparation.finish().batch(), 3);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is prepared until it finishes"]
pub struct Preparation<'input, 'buffer> {
    tokens: Tokens<'input>,
    activations: Activations<'buffer>,
    /// Whether the caller has taken the work over.
    split: bool,
}

impl<'input, 'buffer> Preparation<'input, 'buffer> {
    /// Checks the preparation of `tokens` into `buffer`.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`](crate::Error::TooSmall) if the stride is less than a row, the input ends
    /// before the last token does, or `buffer` is shorter than [`Layout::activation_bytes`], and
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) for a listed row that the input lacks.
    pub fn new(layout: Layout, tokens: Tokens<'input>, buffer: &'buffer mut [u8]) -> Result<Self> {
        // SAFETY: `buffer` is borrowed exclusively for as long as the activations live.
        unsafe { Self::from_pointer(layout, tokens, buffer) }
    }

    /// [`Preparation::new`] for threads that already share a buffer. Each makes the same preparation,
    /// runs its own part of the same split, finishes, and waits for the others.
    ///
    /// # Errors
    ///
    /// As for [`Preparation::new`].
    ///
    /// # Safety
    ///
    /// `buffer` is valid for reads and writes for `'buffer`. Nothing writes to it but those parts, each
    /// once, and they have all ended before any product uses the activations.
    pub unsafe fn from_pointer(
        layout: Layout,
        tokens: Tokens<'input>,
        buffer: *mut [u8],
    ) -> Result<Self> {
        tokens.check(layout.cols())?;
        let needed = layout.activation_bytes(tokens.batch())?;
        error::at_least("activation buffer", buffer.len(), needed)?;
        let start = buffer.cast::<u8>().wrapping_add(buffer.addr().wrapping_neg() % ALIGN);
        // SAFETY: `start` is aligned, with room for the batch after it.
        let activations = unsafe { Activations::at(layout, tokens.batch(), start) };
        Ok(Self { tokens, activations, split: false })
    }

    /// Hands the work over as `parts` nearly equal parts (zero counts as one; a short input gives
    /// fewer). Run every one before [`Preparation::finish`], or the products mean nothing. The bits
    /// are the same however it is split.
    pub fn split(
        &mut self,
        parts: usize,
    ) -> impl ExactSizeIterator<Item = PreparationPart<'_>> + Send {
        self.split = true;
        let (tokens, activations) = (self.tokens, self.activations);
        let windows = tokens.batch() * activations.layout().windows();
        let parts = parts.clamp(1, windows.max(1));
        (0..parts).map(move |part| {
            let windows = even_piece(windows, part, parts);
            PreparationPart { tokens, activations, windows, borrow: PhantomData }
        })
    }

    /// Does the work on this thread, unless [`Preparation::split`] has handed it over.
    pub fn finish(self) -> Activations<'buffer> {
        if !self.split {
            let blocks = self.activations.layout().blocks();
            for token in 0..self.tokens.batch() {
                // SAFETY: there is no part, so the buffer is this call's alone.
                unsafe { prepare(self.tokens, &self.activations, token, 0..blocks) };
            }
        }
        self.activations
    }
}

/// Some of the work of a [`Preparation`], for another thread.
#[derive(Debug)]
#[must_use = "nothing is prepared until it runs"]
pub struct PreparationPart<'a> {
    tokens: Tokens<'a>,
    activations: Activations<'a>,
    /// Counted through the batch, token after token.
    windows: Range<usize>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl PreparationPart<'_> {
    /// Does it on this thread.
    pub fn run(self) {
        let (layout, Range { start, end }) = (self.activations.layout(), self.windows);
        let (per_token, step) = (layout.windows(), layout.window_blocks());
        for token in start / per_token..end.div_ceil(per_token) {
            let first = start.saturating_sub(token * per_token) * step;
            let end = (end - token * per_token).min(per_token) * step;
            // SAFETY: no other part of the split has these windows.
            unsafe {
                prepare(self.tokens, &self.activations, token, first..end.min(layout.blocks()))
            };
        }
    }
}

/// Prepares some blocks of a token, which are whole windows.
///
/// # Safety
///
/// Nothing else is using their place in the activations.
unsafe fn prepare(
    tokens: Tokens<'_>,
    activations: &Activations<'_>,
    token: usize,
    blocks: Range<usize>,
) {
    let layout = activations.layout();
    let block_len = layout.kernel().0.format.block_len;
    let input = &tokens.token(token)[blocks.start * block_len..blocks.end * block_len];
    // SAFETY: the layout's `Cpu` proves the tier, the input is whole blocks, and the buffer has their
    // place.
    unsafe {
        if layout.is_coarse() {
            outliers::prepare(activations, token, blocks.start, input);
        } else {
            let (place, prepare) = activations.block(token, blocks.start);
            prepare(layout.cpu(), input, place);
        }
    }
}
