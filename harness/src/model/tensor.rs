//! Tensors as they lie in a file.
//!
//! They are read, not mapped: mapped pages would count as resident beside the packed copy.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use lowbit::Format;
use lowbit::experts::FloatType;

use crate::io::data_file::DataFile;

/// The values that are converted at a time: whole blocks of any format.
const CHUNK: usize = 1 << 15;

/// How a tensor's elements are stored.
#[derive(Clone, Debug)]
pub(super) enum Encoding {
    Floats(FloatType),
    Blocks(Format),
    /// Rows of signed bytes, and the tensor of their scales.
    Int8(Box<Tensor>),
    /// A type without a kernel, by its name.
    Unsupported(String),
}

/// A tensor that its file is known to hold whole.
#[derive(Clone, Debug)]
pub(super) struct Tensor {
    /// As GGUF files have it.
    pub name: String,
    pub file: Arc<DataFile>,
    pub start: u64,
    /// Any experts, then rows, then columns.
    pub shape: Vec<usize>,
    pub encoding: Encoding,
}

/// Where a tensor's bytes are taken from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    File,
    /// All of them, read beforehand.
    Memory(&'a [u8]),
}

impl Tensor {
    pub fn ensure_shape(&self, shape: &[usize]) -> Result<()> {
        let Self { name, shape: found, .. } = self;
        ensure!(
            found == shape,
            "tensor {name} has the shape {found:?}, but the model's dimensions give {shape:?}"
        );
        Ok(())
    }

    /// Whether it has this type, which has no kernel.
    pub fn is_unsupported(&self, type_name: &str) -> bool {
        matches!(&self.encoding, Encoding::Unsupported(name) if name == type_name)
    }

    /// The stored size of `rows` of its rows.
    pub fn bytes_of(&self, rows: usize) -> Result<u64> {
        let cols = self.shape.last().copied().unwrap_or(1);
        let row_bytes = match &self.encoding {
            Encoding::Floats(ty) => cols * ty.bytes(),
            Encoding::Blocks(format) => format.row_bytes(cols)?,
            Encoding::Int8(_) => cols,
            Encoding::Unsupported(name) => bail!("unsupported tensor type {name}"),
        };
        Ok(rows as u64 * row_bytes as u64)
    }

    /// The matrix of `rows` rows from row `first` on, counted through all stacked matrices.
    pub fn rows(&self, first: usize, rows: usize) -> Result<Self> {
        let shape = [rows].into_iter().chain(self.shape.last().copied()).collect();
        let mut part = Self { start: self.start + self.bytes_of(first)?, shape, ..self.clone() };
        if let Encoding::Int8(scales) = &mut part.encoding
            && scales.shape.iter().product::<usize>() > 1
        {
            // As a column, the scales have a row for each of the matrix's.
            scales.shape = vec![scales.shape[0], 1];
            **scales = scales.rows(first, rows)?;
        }
        Ok(part)
    }

    /// Names the tensor in an error.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| format!("cannot read tensor {}", self.name))
    }

    /// The whole of a vector of floats.
    pub fn read_vector(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.shape[0]];
        self.blame(self.read_floats(Source::File, 0, &mut values)).map(|()| values)
    }

    /// The whole of a vector of 32-bit integers.
    pub fn read_ids(&self) -> Result<Vec<u32>> {
        self.blame(self.elements(Source::File, 0..self.shape[0], u32::from_le_bytes))
    }

    /// Fills `blocks` with the tensor in `format`, quantizing it if it holds floats.
    pub fn read_blocks(&self, source: Source<'_>, format: Format, blocks: &mut [u8]) -> Result<()> {
        match &self.encoding {
            Encoding::Blocks(stored) if *stored == format => return self.read(source, 0, blocks),
            Encoding::Floats(ty) if ty.format() == format => return self.read(source, 0, blocks),
            Encoding::Int8(scales) => {
                return super::int8::read_blocks(self, scales, source, blocks);
            }
            _ => {}
        }
        let mut values = vec![0.0; CHUNK];
        for (index, blocks) in blocks.chunks_mut(format.row_bytes(CHUNK)?).enumerate() {
            let values = &mut values[..blocks.len() / format.block_bytes() * format.block_len()];
            self.read_floats(source, index * CHUNK, values)?;
            format.quantize(values, blocks)?;
        }
        Ok(())
    }

    /// Fills `bytes` with the tensor's own, from `offset` on.
    pub fn read(&self, source: Source<'_>, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match source {
            Source::File => self.file.read_at(self.start + offset, bytes)?,
            Source::Memory(all) => bytes.copy_from_slice(&all[offset as usize..][..bytes.len()]),
        }
        Ok(())
    }

    /// Fills `values` from element `first` on, in a tensor of floats.
    pub fn read_floats(&self, source: Source<'_>, first: usize, values: &mut [f32]) -> Result<()> {
        let range = first..first + values.len();
        match self.encoding {
            Encoding::Floats(FloatType::F32) => {
                values.copy_from_slice(&self.elements(source, range, f32::from_le_bytes)?)
            }
            Encoding::Floats(FloatType::F16) => {
                self.elements(source, range, f16::from_le_bytes)?.convert_to_f32_slice(values)
            }
            Encoding::Floats(FloatType::Bf16) => {
                self.elements(source, range, bf16::from_le_bytes)?.convert_to_f32_slice(values)
            }
            _ => bail!("it must hold floats"),
        }
        // A quantizer would turn a NaN into an ordinary weight.
        let finite = values.iter().fold(true, |finite, value| finite & value.is_finite());
        ensure!(finite, "it holds a NaN or an infinity");
        Ok(())
    }

    fn elements<T, const SIZE: usize>(
        &self,
        source: Source<'_>,
        range: std::ops::Range<usize>,
        decode: impl Fn([u8; SIZE]) -> T,
    ) -> Result<Vec<T>> {
        let mut elements = vec![[0; SIZE]; range.len()];
        self.read(source, range.start as u64 * SIZE as u64, elements.as_flattened_mut())?;
        Ok(elements.into_iter().map(decode).collect())
    }
}
