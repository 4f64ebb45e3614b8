//! A whole multiplication, from `f32` activations to results, in a buffer of any size.

use super::backend::ALIGN;
use super::driver;
use super::pieces::even_piece;
use super::product::Target;
use crate::error::{self, Result};
use crate::{Matrix, Outputs, Preparation, Tokens};

/// A part with this many tokens repays reading the weights for them alone.
const PART_TOKENS: usize = 16;

/// A multiplication that prepares its own tokens, as many at a time as its buffer holds, from
/// [`Matrix::stream`].
///
/// Its parts need nothing from each other: a long batch is divided by tokens, and a short one by rows,
/// whose parts each prepare the same tokens. The bits are the same however it is split.
///
/// ```
/// # use lowbit::{Cpu, Kernel, Layout, Matrix, Outputs, Tokens};
/// # let layout = Layout::new(Cpu::detect(), Kernel::Q1_0_LUT, 30, 128)?;
/// # let weights = Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?;
/// let (input, mut output) = (vec![1.0; 1000 * 128], vec![f32::NAN; 1000 * 30]);
/// let (tokens, outputs) = (Tokens::new(&input, 1000, 128), Outputs::new(&mut output, 30));
/// let mut buffer = vec![0; layout.activation_bytes(96)?];
/// weights.view().stream(tokens, outputs)?.run(&mut buffer)?;
/// # assert_eq!(output, [0.0; 30_000]);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is computed until it runs"]
pub struct Stream<'a> {
    target: Target<'a>,
    tokens: Tokens<'a>,
}

impl<'a> Matrix<&'a [u8]> {
    /// Checks the multiplication of a batch of any size, which has not been prepared.
    ///
    /// # Errors
    ///
    /// Those of [`Preparation::new`] for the tokens, and of [`Matrix::product_into`] for the outputs.
    pub fn stream(self, tokens: Tokens<'a>, outputs: Outputs<'a>) -> Result<Stream<'a>> {
        tokens.check(self.cols())?;
        Ok(Stream { target: Target::new(self, outputs, tokens.batch())?, tokens })
    }
}

impl Stream<'_> {
    /// Computes the output on this thread. A buffer for 96 tokens is enough for full speed.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`](crate::Error::TooSmall) if `buffer` is shorter than
    /// [`Layout::activation_bytes`](crate::Layout::activation_bytes) for one token.
    pub fn run(self, buffer: &mut [u8]) -> Result<()> {
        let layout = self.target.weights.layout();
        error::at_least("activation buffer", buffer.len(), layout.activation_bytes(1)?)?;
        if layout.rows() == 0 {
            return Ok(());
        }
        let fitting = (buffer.len() - (ALIGN - 1)) / layout.token_bytes();
        for piece in driver::bands(layout, self.tokens.batch(), fitting) {
            let first = piece.start;
            let activations =
                Preparation::new(layout, self.tokens.narrowed(piece), buffer)?.finish();
            // SAFETY: the activations are this layout's, and `Matrix::stream` checked the rest.
            unsafe { self.target.run(first, &activations) };
        }
        Ok(())
    }

    /// Splits into `parts` streams (zero counts as one), each to be run with a buffer of its own. Some
    /// have nothing to do if the matrix has too few rows.
    pub fn split(self, parts: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        let parts = parts.max(1);
        (0..parts).map(move |part| self.share(part, parts))
    }

    /// Keeps only part `part` of [`Stream::split`], for threads that each make the same call.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) unless `part < parts`.
    pub fn part(self, part: usize, parts: usize) -> Result<Self> {
        error::below("part", part, parts).map(|()| self.share(part, parts))
    }

    /// One cell of a grid of tokens by rows. The caller makes each at most once.
    fn share(&self, part: usize, parts: usize) -> Self {
        let most = (self.tokens.batch() / PART_TOKENS).min(parts);
        let groups = (2..=most).rev().find(|&groups| parts.is_multiple_of(groups)).unwrap_or(1);
        let tokens = even_piece(self.tokens.batch(), part % groups, groups);
        let rows = self.target.weights.share(part / groups, parts / groups);
        let target = self.target.narrowed(tokens.start, rows);
        Self { target, tokens: self.tokens.narrowed(tokens) }
    }
}
