//! A matrix in memory: packed blocks, or floats as the file has them.

use anyhow::{Context, Result};
use lowbit::experts::{FloatMatrix, FloatType};
use lowbit::{Cpu, Format, Kernel, Layout, Matrix};

use super::tensor::{Encoding, Source, Tensor};

/// What becomes of matrices that a file has in floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Floats {
    /// They are quantized to Q8_0.
    #[default]
    Default,
    /// They are quantized to this format, or to Q8_0 where their rows are not whole blocks of it.
    Quantized(Format),
    Kept,
}

impl Floats {
    /// The format that rows of `cols` floats get, unless they are kept.
    pub fn format(self, cols: usize) -> Option<Format> {
        match self {
            Self::Quantized(format) if cols.is_multiple_of(format.block_len()) => Some(format),
            Self::Quantized(_) | Self::Default => Some(Format::Q8_0),
            Self::Kept => None,
        }
    }
}

/// A view of a matrix.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    Blocks(Matrix<&'a [u8]>),
    Floats(FloatMatrix<'a>),
}

impl Weights<'_> {
    pub fn rows(&self) -> usize {
        match self {
            Self::Blocks(matrix) => matrix.rows(),
            Self::Floats(matrix) => matrix.rows(),
        }
    }

    pub fn cols(&self) -> usize {
        match self {
            Self::Blocks(matrix) => matrix.cols(),
            Self::Floats(matrix) => matrix.cols(),
        }
    }

    /// What its activations are prepared for. Floats need no preparing.
    pub fn layout(&self) -> Option<Layout> {
        if let Self::Blocks(matrix) = self { Some(matrix.layout()) } else { None }
    }

    /// The name of what multiplies it.
    pub fn kernel(&self) -> &'static str {
        match self {
            Self::Blocks(matrix) => matrix.layout().kernel().name(),
            Self::Floats(matrix) => matrix.ty().name(),
        }
    }

    pub fn dequantize_row(&self, row: usize, values: &mut [f32]) -> Result<(), lowbit::Error> {
        match self {
            Self::Blocks(matrix) => matrix.dequantize_row(row, values),
            Self::Floats(matrix) => matrix.dequantize_row(row, values),
        }
    }
}

/// A matrix that owns its memory.
#[derive(Debug)]
pub(super) enum Stored<B> {
    Blocks(Matrix<B>),
    Floats { cpu: Cpu, ty: FloatType, shape: [usize; 2], storage: B },
}

impl<B: AsRef<[u8]>> Stored<B> {
    pub fn view(&self) -> Result<Weights<'_>> {
        Ok(match *self {
            Self::Blocks(ref matrix) => Weights::Blocks(matrix.view()),
            Self::Floats { cpu, ty, shape: [rows, cols], ref storage } => {
                Weights::Floats(FloatMatrix::new(cpu, ty, rows, cols, storage.as_ref())?)
            }
        })
    }

    pub fn into_storage(self) -> B {
        match self {
            Self::Blocks(matrix) => matrix.into_storage(),
            Self::Floats { storage, .. } => storage,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Blocks(Layout),
    Floats(FloatType),
}

/// A matrix in a file, and the form that it is to have in memory.
#[derive(Clone, Debug)]
pub(super) struct Planned {
    pub tensor: Tensor,
    cpu: Cpu,
    form: Form,
}

impl Planned {
    pub fn new(tensor: &Tensor, cpu: Cpu, floats: Floats) -> Result<Self> {
        let (rows, cols) = (tensor.shape[0], tensor.shape[1]);
        let packed = |format| {
            let layout = Layout::new(cpu, Kernel::for_format(format), rows, cols);
            layout.with_context(|| format!("cannot use tensor {} as {format}", tensor.name))
        };
        let form = match (&tensor.encoding, floats.format(cols)) {
            (&Encoding::Floats(ty), None) => Form::Floats(ty),
            (&Encoding::Blocks(format), _) => Form::Blocks(packed(format)?),
            (Encoding::Int8(_), _) => Form::Blocks(packed(Format::INT8)?),
            (_, format) => Form::Blocks(packed(format.unwrap_or(Format::Q8_0))?),
        };
        Ok(Self { tensor: tensor.clone(), cpu, form })
    }

    pub fn layout(&self) -> Option<Layout> {
        if let Form::Blocks(layout) = self.form { Some(layout) } else { None }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        match self.form {
            Form::Blocks(layout) => layout.packed_bytes() as u64,
            Form::Floats(ty) => {
                self.tensor.shape.iter().fold(ty.bytes() as u64, |all, &size| all * size as u64)
            }
        }
    }

    /// Reads it into `storage` and packs it there, so that there is never a second copy.
    pub fn load<B: AsRef<[u8]> + AsMut<[u8]>>(
        &self,
        source: Source<'_>,
        mut storage: B,
    ) -> Result<Stored<B>> {
        let Self { ref tensor, cpu, form } = *self;
        Ok(match (form, source, &tensor.encoding) {
            (Form::Blocks(layout), Source::Memory(raw), Encoding::Blocks(_)) => {
                Stored::Blocks(Matrix::pack(layout, raw, storage)?)
            }
            (Form::Blocks(layout), ..) => {
                let raw = &mut storage.as_mut()[..layout.raw_bytes()];
                tensor.read_blocks(source, layout.kernel().format(), raw)?;
                let scratch = &mut vec![0; layout.scratch_bytes()];
                Stored::Blocks(Matrix::pack_in_place(layout, storage, scratch)?)
            }
            (Form::Floats(ty), ..) => {
                tensor.read(source, 0, &mut storage.as_mut()[..self.bytes() as usize])?;
                Stored::Floats { cpu, ty, shape: [tensor.shape[0], tensor.shape[1]], storage }
            }
        })
    }
}
