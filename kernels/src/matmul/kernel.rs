//! The matmul kernels as values.

use super::backend::KernelSpec;
use super::reference::{self, Input};
use crate::Cpu;
use crate::error::{self, Result};
use crate::names::named_constant;

/// A way to multiply weights of one [`Format`](crate::Format) by `f32` activations.
///
/// A kernel rounds the activations in its own way, so two kernels for one format differ in the low
/// bits. Each gives the bits of its [reference](Kernel::reference) on every tier.
///
/// Real models have single activations that are hundreds of times the rest. The kernels that would suffer
/// from one (the 2-bit table kernels, and those that round 256 activations with one scale) multiply such
/// outliers apart from the rest. An outlier is over 32 times the mean magnitude of its window of 256.
///
/// Kernels are constants rather than enum variants so that a program links only those it names.
#[derive(Clone, Copy)]
pub struct Kernel(pub(crate) &'static KernelSpec);

impl Kernel {
    /// The name, such as `q1_0.lut`, which [`str::parse`] reads back.
    #[must_use]
    pub const fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether it can read blocks where they lie, through [`Matrix::raw`](crate::Matrix::raw).
    #[must_use]
    pub fn runs_raw(self) -> bool {
        (self.0.backend)(Cpu::SCALAR).raw.is_some()
    }

    /// The bound on its normalized mean squared error, over many Gaussian activations, against the
    /// exact product of the dequantized weights.
    #[must_use]
    pub const fn max_error(self) -> f64 {
        self.0.max_error
    }

    /// The kernel's definition: slow scalar code over raw blocks, whose bits every tier gives.
    ///
    /// `weights` holds whole rows of `cols` weights, `input` holds `batch × cols` values, and
    /// `output` gets `batch × rows`.
    ///
    /// # Errors
    ///
    /// [`Error::Columns`](crate::Error::Columns) or [`Error::Length`](crate::Error::Length) if the
    /// lengths do not fit together.
    pub fn reference(
        self,
        weights: &[u8],
        cols: usize,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<()> {
        let rows = error::whole_runs("weights", weights.len(), self.0.format.row_bytes(cols)?)?;
        let batch = error::whole_runs("input", input.len(), cols)?;
        error::exactly("output", output.len(), error::product(batch, rows)?)?;
        let coarse = (self.0.backend)(Cpu::SCALAR).form.coarse;
        for (input, output) in input.chunks_exact(cols).zip(output.chunks_exact_mut(rows.max(1))) {
            if coarse {
                reference::multiply(self.0.reference, weights, input, output);
            } else {
                (self.0.reference)(weights, Input::whole(input), output);
            }
        }
        Ok(())
    }
}

named_constant!(Kernel);
