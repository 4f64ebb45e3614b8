//! One Q4_K matrix that JavaScript fills and multiplies. The page reads and writes the buffers through the
//! module's memory, so no bindings have to be generated.

use lowbit::{Activations, Cpu, Error, Format, Kernel, Layout, Matrix, Tier};

/// A matrix, with the buffers for one token.
#[derive(Debug)]
pub struct Layer {
    weights: Matrix<Vec<u8>>,
    input: Vec<f32>,
    prepared: Vec<u8>,
    output: Vec<f32>,
}

impl Layer {
    fn new(rows: usize, cols: usize) -> Result<Self, Error> {
        let layout = Layout::new(Cpu::detect(), Kernel::Q4_K_DOT, rows, cols)?;
        Ok(Self {
            weights: Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?,
            input: vec![0.0; cols],
            prepared: vec![0; layout.activation_bytes(1)?],
            output: vec![0.0; rows],
        })
    }

    /// A runtime would give `set_rows` the blocks of a GGUF file instead.
    fn set_row(&mut self, row: usize) -> Result<(), Error> {
        let mut blocks = vec![0; Format::Q4_K.row_bytes(self.input.len())?];
        Format::Q4_K.quantize(&self.input, &mut blocks)?;
        self.weights.set_rows(row, &blocks)
    }

    fn multiply(&mut self) -> Result<(), Error> {
        let activations =
            Activations::prepare(self.weights.layout(), &self.input, &mut self.prepared)?;
        self.weights.mul(&activations, &mut self.output)
    }
}

/// Whether the module was built with SIMD128, and so runs the `wasm` tier.
#[unsafe(no_mangle)]
pub extern "C" fn has_simd() -> bool {
    Cpu::detect().tier() == Tier::Wasm
}

/// A matrix of zeros, or null if Q4_K cannot have that shape.
#[unsafe(no_mangle)]
pub extern "C" fn layer_new(rows: usize, cols: usize) -> Option<Box<Layer>> {
    Layer::new(rows, cols).ok().map(Box::new)
}

/// Frees the layer and its buffers.
#[unsafe(no_mangle)]
pub extern "C" fn layer_free(_: Box<Layer>) {}

/// Where to write `cols` floats: a row of weights, or a token's activations.
#[unsafe(no_mangle)]
pub extern "C" fn layer_input(layer: &mut Layer) -> *mut f32 {
    layer.input.as_mut_ptr()
}

/// Quantizes the input as the weights of that row. False if there is no such row.
#[unsafe(no_mangle)]
pub extern "C" fn layer_set_row(layer: &mut Layer, row: usize) -> bool {
    layer.set_row(row).is_ok()
}

/// Multiplies by the input, and returns where the `rows` results are, or null on an error.
#[unsafe(no_mangle)]
pub extern "C" fn layer_multiply(layer: &mut Layer) -> *const f32 {
    layer.multiply().map_or(std::ptr::null(), |()| layer.output.as_ptr())
}
