//! A router's matrix: the float kernels, without a buffer for the activations.

use crate::error::{self, Result};
use crate::formats::floats::unrounded_f16;
use crate::{Activations, Cpu, Format, Kernel, Layout, Matrix, Outputs, Product};

/// How the weights of a [`FloatMatrix`] are stored, little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FloatType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an f32.
    Bf16,
}

impl FloatType {
    /// Every type.
    pub const ALL: &[Self] = &[Self::F32, Self::F16, Self::Bf16];

    /// The format of such weights.
    #[must_use]
    pub const fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::F16 => Format::F16,
            Self::Bf16 => Format::BF16,
        }
    }

    /// The lowercase name.
    #[must_use]
    pub const fn name(self) -> &'static str {
        self.format().name()
    }

    /// The bytes of one weight.
    #[must_use]
    pub const fn bytes(self) -> usize {
        self.format().block_bytes()
    }

    /// The type's id in a GGUF file.
    #[must_use]
    pub const fn ggml_type(self) -> u32 {
        self.format().ggml_type()
    }

    /// The type that has this id, if it is one of floats.
    #[must_use]
    pub fn from_ggml_type(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.ggml_type() == id)
    }

    /// The kernel that does not round its activations.
    pub(super) fn kernel(self) -> Kernel {
        match self {
            Self::F32 => Kernel::F32_DOT,
            Self::F16 => Kernel(&unrounded_f16::DOT),
            Self::Bf16 => Kernel::BF16_DOT,
        }
    }
}

/// Rows of float weights, used where they lie and at any alignment. Neither they nor the activations are
/// rounded, which is what a router needs: a small error there picks another expert. For other matrices,
/// [`Kernel::F16_DOT`] is faster.
///
/// ```
/// use lowbit::experts::{FloatMatrix, FloatType};
///
/// let bytes = [1.0f32, 2.0, 3.0, 4.0].map(f32::to_le_bytes);
/// let matrix = FloatMatrix::new(lowbit::Cpu::detect(), FloatType::F32, 2, 2, bytes.as_flattened())?;
/// let mut output = [0.0; 2];
/// matrix.mul(&[10.0, 1.0], &mut output)?;
/// assert_eq!(output, [12.0, 34.0]);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FloatMatrix<'a> {
    ty: FloatType,
    matrix: Matrix<&'a [u8]>,
}

impl<'a> FloatMatrix<'a> {
    /// A matrix of `rows` outputs by `cols` inputs, at the start of `weights`.
    ///
    /// # Errors
    ///
    /// [`Error::Columns`](crate::Error::Columns) if `cols` is zero, [`Error::Overflow`](crate::Error::Overflow), and [`Error::TooSmall`](crate::Error::TooSmall) if `weights`
    /// ends too soon.
    pub fn new(
        cpu: Cpu,
        ty: FloatType,
        rows: usize,
        cols: usize,
        weights: &'a [u8],
    ) -> Result<Self> {
        Ok(Self { ty, matrix: Matrix::raw(Layout::new(cpu, ty.kernel(), rows, cols)?, weights)? })
    }

    /// How the weights are stored.
    #[must_use]
    pub fn ty(&self) -> FloatType {
        self.ty
    }

    /// The outputs for each token.
    #[must_use]
    pub fn rows(&self) -> usize {
        self.matrix.rows()
    }

    /// The inputs for each token.
    #[must_use]
    pub fn cols(&self) -> usize {
        self.matrix.cols()
    }

    /// Writes one row's weights to `values`, as the lookup of an embedding does.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange), and [`Error::Length`](crate::Error::Length) unless `values` is the length of a row.
    pub fn dequantize_row(&self, row: usize, values: &mut [f32]) -> Result<()> {
        self.matrix.dequantize_row(row, values)
    }

    /// Multiplies on this thread. `input` holds `batch × cols` values and `output` gets `batch × rows`.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) unless both are exactly that long.
    pub fn mul(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.matrix.mul(&self.activations(input)?, output)
    }

    /// Checks a multiplication without running it, so that it can be split over threads.
    ///
    /// Token `t` gets its results at `output[t * stride..][..rows]`; the rest is left alone.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) unless `input` is a whole number of tokens, and [`Error::TooSmall`](crate::Error::TooSmall) if `stride`
    /// is less than the rows or `output` ends too soon.
    pub fn product(
        &self,
        input: &'a [f32],
        output: &'a mut [f32],
        stride: usize,
    ) -> Result<Product<'a>> {
        self.product_into(input, Outputs::new(output, stride))
    }

    /// [`FloatMatrix::product`] for any [`Outputs`].
    ///
    /// # Errors
    ///
    /// The same, and for listed outputs those of [`Matrix::product_into`].
    pub fn product_into(&self, input: &'a [f32], outputs: Outputs<'a>) -> Result<Product<'a>> {
        self.matrix.product_into(&self.activations(input)?, outputs)
    }

    fn activations<'input>(&self, input: &'input [f32]) -> Result<Activations<'input>> {
        error::whole_runs("input", input.len(), self.cols())?;
        // SAFETY: no kernel of a `FloatType` rounds.
        Ok(unsafe { Activations::unprepared(self.matrix.layout(), input) })
    }
}
