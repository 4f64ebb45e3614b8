//! A checked multiplication, and splitting it by rows. Every way to multiply ends in [`Target::run`].

use core::{marker::PhantomData, ops::Range};

use super::driver;
use super::pieces::even_piece;
use super::tokens::Output;
use crate::error::{self, Result};
use crate::{Activations, Matrix, Outputs};

/// Weights, and the places for their results with some tokens, checked against each other.
#[derive(Debug)]
pub(super) struct Target<'a> {
    pub weights: Matrix<&'a [u8]>,
    output: Output<'a>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it is shared references plus the sole right to some `f32`s, like `&mut [f32]`.
unsafe impl Send for Target<'_> {}
// SAFETY: nothing but the unsafe `run` reaches the output through `&Target`.
unsafe impl Sync for Target<'_> {}

impl<'a> Target<'a> {
    pub fn new(weights: Matrix<&'a [u8]>, outputs: Outputs<'a>, batch: usize) -> Result<Self> {
        let output = outputs.checked(batch, weights.rows())?;
        Ok(Self { weights: weights.into_slice(0..weights.rows())?, output, borrow: PhantomData })
    }

    /// Some of its rows, for the tokens from `token` on.
    pub fn narrowed(&self, token: usize, rows: Range<usize>) -> Self {
        let output = self.output.at(token, rows.start);
        Self { output, weights: self.weights.narrowed(rows), ..*self }
    }

    /// Computes the results of the tokens from `token` on.
    ///
    /// # Safety
    ///
    /// The activations suit the weights, and end within the batch that `new` checked. Nothing else is
    /// computing the same results.
    pub unsafe fn run(&self, token: usize, activations: &Activations<'_>) {
        // SAFETY: `new` checked the storage and the output, and the caller vouches for the rest.
        unsafe { driver::multiply(self.weights, activations, self.output.at(token, 0)) }
    }
}

/// A multiplication that has been checked and has yet to run, from [`Matrix::product`].
///
/// Its parts write to disjoint rows of the output, so each can go to another thread. The bits are
/// the same however it is split.
///
/// ```
/// # use lowbit::{Activations, Cpu, Kernel, Layout, Matrix};
/// # let layout = Layout::new(Cpu::detect(), Kernel::Q1_0_LUT, 300, 128)?;
/// # let weights = Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?;
/// # let mut buffer = vec![0; layout.activation_bytes(2)?];
/// # let activations = Activations::prepare(layout, &[1.0; 256], &mut buffer)?;
/// let mut output = vec![f32::NAN; 2 * weights.rows()];
/// let product = weights.product(&activations, &mut output, weights.rows())?;
/// std::thread::scope(|scope| {
///     for part in product.split(4) {
///         scope.spawn(|| part.run());
///     }
/// });
/// # assert_eq!(output, [0.0; 600]);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is computed until it runs"]
pub struct Product<'a> {
    target: Target<'a>,
    activations: Activations<'a>,
}

impl<B: AsRef<[u8]>> Matrix<B> {
    /// Multiplies on this thread. `output` gets `batch × rows` values, token after token.
    ///
    /// # Errors
    ///
    /// [`Error::ActivationsMismatch`](crate::Error::ActivationsMismatch), and [`Error::Length`](crate::Error::Length) unless `output` is exactly that long.
    pub fn mul(&self, activations: &Activations<'_>, output: &mut [f32]) -> Result<()> {
        error::exactly("output", output.len(), error::product(activations.batch(), self.rows())?)?;
        self.product(activations, output, self.rows()).map(Product::run)
    }

    /// Checks a multiplication without running it, so that it can be split over threads.
    ///
    /// Token `t` gets its results at `output[t * stride..][..rows]`; the rest is left alone.
    ///
    /// # Errors
    ///
    /// [`Error::ActivationsMismatch`](crate::Error::ActivationsMismatch), and [`Error::TooSmall`](crate::Error::TooSmall) if `stride` is less than the rows or
    /// `output` ends too soon.
    pub fn product<'a>(
        &'a self,
        activations: &Activations<'a>,
        output: &'a mut [f32],
        stride: usize,
    ) -> Result<Product<'a>> {
        self.view().product_into(activations, Outputs::new(output, stride))
    }
}

impl<'a> Matrix<&'a [u8]> {
    /// [`Matrix::product`] for a view, which the product outlives, and for any [`Outputs`].
    ///
    /// # Errors
    ///
    /// As for [`Matrix::product`]. For listed outputs, [`Error::Length`](crate::Error::Length) unless
    /// there is one for each token, [`Error::Invalid`](crate::Error::Invalid) unless they ascend, and
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) for one that the buffer lacks.
    pub fn product_into(
        self,
        activations: &Activations<'a>,
        outputs: Outputs<'a>,
    ) -> Result<Product<'a>> {
        activations.check(self.layout())?;
        let target = Target::new(self, outputs, activations.batch())?;
        Ok(Product { target, activations: *activations })
    }

    /// The rows that [part](Product::part) `part` of `parts` computes, which may be none.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) unless `part < parts`.
    pub fn part_rows(&self, part: usize, parts: usize) -> Result<Range<usize>> {
        error::below("part", part, parts).map(|()| self.share(part, parts))
    }

    /// The calls of an inner loop that cover the rows.
    fn steps(&self) -> usize {
        (self.skipped() + self.rows()).div_ceil(driver::rows_at_once(self))
    }

    /// [`Matrix::part_rows`] of a part that exists.
    pub(super) fn share(&self, part: usize, parts: usize) -> Range<usize> {
        let (step, steps) = (driver::rows_at_once(self), self.steps());
        let steps =
            if part < steps { even_piece(steps, part, parts.min(steps)) } else { steps..steps };
        let row = |steps: usize| (steps * step).saturating_sub(self.skipped()).min(self.rows());
        row(steps.start)..row(steps.end)
    }
}

impl Product<'_> {
    /// Computes the output on this thread.
    pub fn run(self) {
        // SAFETY: `product_into` checked it all, and splitting keeps parts apart.
        unsafe { self.target.run(0, &self.activations) }
    }

    /// Splits into `parts` nearly equal products (zero counts as one), where no work is repeated.
    /// A matrix with too few rows gives fewer.
    pub fn split(self, parts: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        let parts = parts.clamp(1, self.target.weights.steps().max(1));
        (0..parts).map(move |part| self.narrowed(self.target.weights.share(part, parts)))
    }

    /// Keeps only part `part` of [`Product::split`], for threads that each make the same call. It has no
    /// rows if they ran out before it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) unless `part < parts`.
    pub fn part(self, part: usize, parts: usize) -> Result<Self> {
        Ok(self.narrowed(self.target.weights.part_rows(part, parts)?))
    }

    /// The product of some of its rows. The caller gives each row to at most one.
    fn narrowed(&self, rows: Range<usize>) -> Self {
        Self { target: self.target.narrowed(0, rows), ..*self }
    }
}
