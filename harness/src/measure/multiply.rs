//! A whole product as a runtime does it, for the commands that time or trace one.

use anyhow::Result;
use lowbit::{Activations, Layout, Matrix, Product};

use crate::measure::buffer::{Aligned, filled};
use crate::measure::pool::Pool;

/// Makes a matrix in one copy of its bytes: `read` fills in the raw blocks, which are then packed
/// where they lie, or left as they are.
pub fn load(
    layout: Layout,
    packed: bool,
    read: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Matrix<Aligned>> {
    let mut storage = Aligned::zeroed(layout.packed_bytes())?;
    read(&mut storage[..layout.raw_bytes()])?;
    Ok(if packed {
        Matrix::pack_in_place(layout, storage, &mut Aligned::zeroed(layout.scratch_bytes())?)?
    } else {
        Matrix::raw(layout, storage)?
    })
}

/// The most tokens that are prepared at a time, as [`Activations`] advises.
const PIECE: usize = 64;

/// The buffers of a product, from f32 activations to f32 output.
#[derive(Debug)]
pub struct Multiplier {
    pub input: Vec<f32>,
    pub output: Vec<f32>,
    prepared: Aligned,
}

impl Multiplier {
    /// The bytes that one for `batch` tokens takes, its input included.
    pub fn bytes(layout: Layout, batch: usize) -> Result<u64> {
        let floats = (layout.rows() as u64 + layout.cols() as u64) * batch as u64;
        Ok(floats * size_of::<f32>() as u64 + layout.activation_bytes(batch.min(PIECE))? as u64)
    }

    pub fn new(layout: Layout, input: Vec<f32>) -> Result<Self> {
        let batch = input.len() / layout.cols();
        let output = filled(batch.saturating_mul(layout.rows()), f32::NAN)?;
        let prepared = Aligned::zeroed(layout.activation_bytes(batch.min(PIECE))?)?;
        Ok(Self { input, output, prepared })
    }

    /// Prepares the activations, then multiplies on every thread of the pool.
    pub fn run(&mut self, weights: Matrix<&[u8]>, pool: &Pool) -> Result<()> {
        let rows = weights.rows();
        for (piece, input) in self.input.chunks(PIECE * weights.cols()).enumerate() {
            let activations = Activations::prepare(weights.layout(), input, &mut self.prepared)?;
            let product =
                weights.product(&activations, &mut self.output[piece * PIECE * rows..], rows)?;
            match pool.threads() {
                1 => product.run(),
                threads => pool.for_each(product.split(parts(threads)), Product::run),
            }
        }
        Ok(())
    }
}

/// How many parts to give several threads: more than one each, so that fast cores do more of them.
pub fn parts(threads: usize) -> usize {
    if threads == 1 { 1 } else { 4 * threads }
}
