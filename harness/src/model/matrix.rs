//! The format that a matrix gets in memory, and loading it.

use anyhow::{Context, Result};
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
pub type Weights<'a> = Matrix<&'a [u8]>;

/// A matrix in a file, and the form that it is to have in memory.
#[derive(Clone, Debug)]
pub(super) struct Planned {
    pub tensor: Tensor,
    pub layout: Layout,
}

impl Planned {
    pub fn new(tensor: &Tensor, cpu: Cpu, floats: Floats) -> Result<Self> {
        let (rows, cols) = (tensor.shape[0], tensor.shape[1]);
        let format = match (&tensor.encoding, floats.format(cols)) {
            (Encoding::Floats(ty), None) => ty.format(),
            (&Encoding::Blocks(format), _) => format,
            (Encoding::Int8(_), _) => Format::INT8,
            (_, format) => format.unwrap_or(Format::Q8_0),
        };
        let layout = Layout::new(cpu, Kernel::for_format(format), rows, cols);
        let layout =
            layout.with_context(|| format!("cannot use tensor {} as {format}", tensor.name))?;
        Ok(Self { tensor: tensor.clone(), layout })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        self.layout.packed_bytes() as u64
    }

    /// Reads it into `storage` and packs it there, so that there is never a second copy.
    pub fn load<B: AsRef<[u8]> + AsMut<[u8]>>(
        &self,
        source: Source<'_>,
        mut storage: B,
    ) -> Result<Matrix<B>> {
        let Self { ref tensor, layout } = *self;
        if let (Source::Memory(raw), Encoding::Blocks(_)) = (source, &tensor.encoding) {
            return Ok(Matrix::pack(layout, raw, storage)?);
        }
        let raw = &mut storage.as_mut()[..layout.raw_bytes()];
        tensor.read_blocks(source, layout.kernel().format(), raw)?;
        Ok(Matrix::pack_in_place(layout, storage, &mut vec![0; layout.scratch_bytes()])?)
    }
}
