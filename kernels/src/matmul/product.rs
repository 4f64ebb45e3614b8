//! A checked multiplication, and splitting it by rows.

use core::{marker::PhantomData, ops::Range};

use super::driver::{self, Output};
use super::pieces::even_piece;
use crate::error::{self, Result};
use crate::{Activations, Matrix, Outputs};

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
    weights: Matrix<&'a [u8]>,
    activations: Activations<'a>,
    output: Output<'a>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a product is shared references plus the sole right to some `f32`s, like `&mut [f32]`.
unsafe impl Send for Product<'_> {}
// SAFETY: nothing reaches the output through `&Product`.
unsafe impl Sync for Product<'_> {}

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
        let output = outputs.checked(activations.batch(), self.rows())?;
        let weights = self.into_slice(0..self.rows())?;
        Ok(Product { weights, activations: *activations, output, borrow: PhantomData })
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
        unsafe { driver::multiply(self.weights, &self.activations, self.output) }
    }

    /// Splits into `parts` nearly equal products (zero counts as one), where no work is repeated.
    /// A matrix with too few rows gives fewer.
    pub fn split(self, parts: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        let parts = parts.clamp(1, self.weights.steps().max(1));
        (0..parts).map(move |part| self.narrowed(self.weights.share(part, parts)))
    }

    /// Keeps only part `part` of [`Product::split`], for threads that each make the same call. It has no
    /// rows if they ran out before it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) unless `part < parts`.
    pub fn part(self, part: usize, parts: usize) -> Result<Self> {
        Ok(self.narrowed(self.weights.part_rows(part, parts)?))
    }

    /// The product of some of its rows. The caller gives each row to at most one.
    fn narrowed(&self, rows: Range<usize>) -> Self {
        let output = self.output.at(0, rows.start);
        Self { weights: self.weights.narrowed(rows), output, ..*self }
    }
}
