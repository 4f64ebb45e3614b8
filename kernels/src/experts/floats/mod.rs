//! Products with weights that stay in floats.

crate::simd::arch::on_armv7! { mod armv7; }
mod product;
mod vector;

use core::fmt;

pub use product::FloatProduct;

use crate::error::{self, Error, Result};
use crate::simd::{CHUNK, Scalar, Simd, dispatch};
use crate::{Cpu, Outputs};
use vector::{Element, with_element};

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

    /// The lowercase name.
    #[must_use]
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    /// The bytes of one weight.
    #[must_use]
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// The type's id in a GGUF file.
    #[must_use]
    pub const fn ggml_type(self) -> u32 {
        match self {
            Self::F32 => 0,
            Self::F16 => 1,
            Self::Bf16 => 30,
        }
    }

    /// The type that has this id, if it is one of floats.
    #[must_use]
    pub fn from_ggml_type(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.ggml_type() == id)
    }
}

/// Rows of float weights, used where they lie and at any alignment. Neither they nor the activations are
/// rounded, which is what a router needs: a small error there picks another expert.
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
#[derive(Clone, Copy)]
pub struct FloatMatrix<'a> {
    cpu: Cpu,
    ty: FloatType,
    cols: usize,
    /// Whole rows.
    bytes: &'a [u8],
}

impl<'a> FloatMatrix<'a> {
    /// A matrix of `rows` outputs by `cols` inputs, at the start of `weights`.
    ///
    /// # Errors
    ///
    /// [`Error::Columns`] if `cols` is zero, [`Error::Overflow`], and [`Error::TooSmall`] if `weights`
    /// ends too soon.
    pub fn new(
        cpu: Cpu,
        ty: FloatType,
        rows: usize,
        cols: usize,
        weights: &'a [u8],
    ) -> Result<Self> {
        if cols == 0 {
            return Err(Error::Columns { cols, block_len: 1 });
        }
        let needed = error::product(rows, error::product(cols, ty.bytes())?)?;
        error::at_least("float weights", weights.len(), needed)?;
        Ok(Self { cpu, ty, cols, bytes: &weights[..needed] })
    }

    /// How the weights are stored.
    #[must_use]
    pub fn ty(&self) -> FloatType {
        self.ty
    }

    /// The outputs for each token.
    #[must_use]
    pub fn rows(&self) -> usize {
        self.bytes.len() / self.row_bytes()
    }

    /// The inputs for each token.
    #[must_use]
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Writes one row's weights to `values`, as the lookup of an embedding does.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`], and [`Error::Length`] unless `values` is the length of a row.
    pub fn dequantize_row(&self, row: usize, values: &mut [f32]) -> Result<()> {
        error::below("row", row, self.rows())?;
        error::exactly("row", values.len(), self.cols)?;
        let scalar = *dispatch!(self.cpu, isa { Scalar => isa });
        let chunks = self.row(row).chunks(CHUNK * self.ty.bytes());
        for (values, bytes) in values.chunks_mut(CHUNK).zip(chunks) {
            let chunk = with_element!(self.ty, E => E::load_part::<Scalar>(scalar, bytes));
            values.copy_from_slice(&scalar.floats(chunk)[..values.len()]);
        }
        Ok(())
    }

    /// Multiplies on this thread. `input` holds `batch × cols` values and `output` gets `batch × rows`.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] unless both are exactly that long.
    pub fn mul(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.batch(input, output)?;
        self.product(input, output, self.rows()).map(FloatProduct::run)
    }

    /// Checks a multiplication without running it, so that it can be split over threads.
    ///
    /// Token `t` gets its results at `output[t * stride..][..rows]`; the rest is left alone.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] unless `input` is a whole number of tokens, and [`Error::TooSmall`] if `stride`
    /// is less than the rows or `output` ends too soon.
    pub fn product(
        &self,
        input: &'a [f32],
        output: &'a mut [f32],
        stride: usize,
    ) -> Result<FloatProduct<'a>> {
        self.product_into(input, Outputs::new(output, stride))
    }

    /// [`FloatMatrix::product`] for any [`Outputs`].
    ///
    /// # Errors
    ///
    /// The same, and for listed outputs those of [`Matrix::product_into`](crate::Matrix::product_into).
    pub fn product_into(&self, input: &'a [f32], outputs: Outputs<'a>) -> Result<FloatProduct<'a>> {
        let batch = error::whole_runs("input", input.len(), self.cols)?;
        let output = outputs.checked(batch, self.rows())?;
        // SAFETY: the input and the places of the results have just been checked, and `outputs` held
        // the sole right to those.
        Ok(unsafe { FloatProduct::new(*self, input, output) })
    }

    /// The tokens in an input and an output without gaps.
    pub(super) fn batch(&self, input: &[f32], output: &[f32]) -> Result<usize> {
        let batch = error::whole_runs("input", input.len(), self.cols)?;
        error::exactly("output", output.len(), error::product(batch, self.rows())?).map(|()| batch)
    }

    fn row_bytes(&self) -> usize {
        self.cols * self.ty.bytes()
    }

    fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.row_bytes()..][..self.row_bytes()]
    }
}

impl fmt::Debug for FloatMatrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FloatMatrix")
            .field("ty", &self.ty)
            .field("rows", &self.rows())
            .field("cols", &self.cols)
            .finish_non_exhaustive()
    }
}
