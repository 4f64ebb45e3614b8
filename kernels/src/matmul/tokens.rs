//! Where a batch's activations are read, and where its results go.

use core::{fmt, marker::PhantomData, ops::Range};

use crate::error::{self, Error, Result};

/// Which rows of a buffer of activations make up a batch. Row `r` starts at `input[r * stride]`.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    input: &'a [f32],
    stride: usize,
    batch: usize,
    listed: Option<&'a [u32]>,
}

impl<'a> Tokens<'a> {
    /// The first `batch` rows.
    #[must_use]
    pub fn new(input: &'a [f32], batch: usize, stride: usize) -> Self {
        Self { input, stride, batch, listed: None }
    }

    /// The listed rows, in any order and with any repeats: the tokens routed to one expert, say.
    #[must_use]
    pub fn listed(input: &'a [f32], rows: &'a [u32], stride: usize) -> Self {
        Self { input, stride, batch: rows.len(), listed: Some(rows) }
    }

    /// The number of tokens.
    #[must_use]
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Refuses a batch with a token that does not have `cols` values of its own.
    pub(super) fn check(&self, cols: usize) -> Result<()> {
        error::at_least("input stride", self.stride, cols)?;
        let (len, stride) = (self.input.len(), self.stride);
        match self.listed {
            Some(rows) => check_last("input row", rows.iter().max(), len, stride, cols),
            None => error::at_least("input", len, error::span(self.batch, stride, cols)?),
        }
    }

    /// The input from the start of a checked token on.
    pub(super) fn token(&self, token: usize) -> &'a [f32] {
        &self.input[self.listed.map_or(token, |rows| rows[token] as usize) * self.stride..]
    }

    /// Some of the checked tokens.
    pub(super) fn narrowed(self, tokens: Range<usize>) -> Self {
        match self.listed {
            Some(rows) => Self::listed(self.input, &rows[tokens], self.stride),
            None if tokens.is_empty() => Self { batch: 0, ..self },
            None => Self::new(self.token(tokens.start), tokens.len(), self.stride),
        }
    }
}

/// Which rows of a buffer get a batch's results. Row `r` starts at `output[r * stride]`, and whatever
/// lies between the results is left alone.
pub struct Outputs<'a> {
    output: *mut [f32],
    stride: usize,
    listed: Option<&'a [u32]>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it is the sole right to some `f32`s, like `&mut [f32]`.
unsafe impl Send for Outputs<'_> {}
// SAFETY: nothing reaches them through `&Outputs`.
unsafe impl Sync for Outputs<'_> {}

impl<'a> Outputs<'a> {
    /// Token `t` goes to row `t`.
    #[must_use]
    pub fn new(output: &'a mut [f32], stride: usize) -> Self {
        // SAFETY: `output` is borrowed exclusively for `'a`.
        unsafe { Self::from_pointer(output, stride) }
    }

    /// [`Outputs::new`] for threads that already share an output, so that none of them can hold a
    /// reference to all of it.
    ///
    /// # Safety
    ///
    /// `output` is aligned and lies in one allocation. While a product or a part of one runs, the
    /// elements that it gives results to are valid for reads and writes by it alone.
    #[must_use]
    pub unsafe fn from_pointer(output: *mut [f32], stride: usize) -> Self {
        Self { output, stride, listed: None, borrow: PhantomData }
    }

    /// Sends token `t` to row `rows[t]` instead. The list must ascend, so that no row is written twice.
    #[must_use]
    pub fn listed(self, rows: &'a [u32]) -> Self {
        Self { listed: Some(rows), ..self }
    }

    /// The places of `batch` tokens' results, which are distinct and in bounds for `len` each.
    pub(crate) fn checked(self, batch: usize, len: usize) -> Result<Output<'a>> {
        let Self { output, stride, listed, .. } = self;
        error::at_least("output stride", stride, len)?;
        if let Some(rows) = listed {
            error::exactly("output rows", rows.len(), batch)?;
            if !rows.is_sorted_by(|a, b| a < b) {
                return Err(Error::Invalid { what: "the listed output rows must ascend" });
            }
            check_last("output row", rows.last(), output.len(), stride, len)?;
        } else {
            error::at_least("output", output.len(), error::span(batch, stride, len)?)?;
        }
        Ok(Output { start: output.cast(), stride, listed })
    }
}

/// Where results go: row `r` of token `t` is at `start + t × stride + r`, with `listed[t]` in place of
/// `t` if there is a list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Output<'a> {
    pub start: *mut f32,
    pub stride: usize,
    pub listed: Option<&'a [u32]>,
}

impl Output<'_> {
    pub fn strided(start: *mut f32, stride: usize) -> Self {
        Self { start, stride, listed: None }
    }

    /// The results from this token and this row on.
    #[inline(always)]
    pub fn at(self, token: usize, row: usize) -> Self {
        let start = self.start.wrapping_add(row);
        match self.listed {
            Some(listed) => Self { start, listed: Some(&listed[token..]), ..self },
            None => Self { start: start.wrapping_add(token.wrapping_mul(self.stride)), ..self },
        }
    }

    /// A token's first result.
    #[inline(always)]
    pub fn token(self, token: usize) -> *mut f32 {
        let place = self.listed.map_or(token, |listed| listed[token] as usize);
        self.start.wrapping_add(place * self.stride)
    }

    /// # Safety
    ///
    /// Both have `rows` values for each of that many tokens, and do not overlap.
    pub unsafe fn copy_to(self, to: Output, tokens: usize, rows: usize) {
        for token in 0..tokens {
            // SAFETY: passed on from the caller.
            unsafe { self.token(token).copy_to_nonoverlapping(to.token(token), rows) };
        }
    }
}

/// Refuses a listed row whose `len` values end beyond the `total` that there are.
fn check_last(
    what: &'static str,
    last: Option<&u32>,
    total: usize,
    stride: usize,
    len: usize,
) -> Result<()> {
    let rows = total.checked_sub(len).map_or(0, |slack| (slack / stride.max(1)).saturating_add(1));
    let last = last.filter(|_| len > 0).map(|&last| usize::try_from(last).unwrap_or(usize::MAX));
    last.map_or(Ok(()), |last| error::below(what, last, rows))
}

impl fmt::Debug for Tokens<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens")
            .field("batch", &self.batch)
            .field("stride", &self.stride)
            .field("listed", &self.listed)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outputs")
            .field("stride", &self.stride)
            .field("listed", &self.listed)
            .finish_non_exhaustive()
    }
}
