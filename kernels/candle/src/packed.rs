//! A packed matrix, as an operation of candle's.

use std::cell::RefCell;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{CpuStorage, CustomOp1, Error, Result, Shape, bail};
use lowbit::{Cpu, Format, Kernel, Layout, Matrix, Outputs, Stream, Tokens};
use rayon::iter::{IntoParallelIterator, ParallelIterator};

/// The tokens that a thread prepares at a time.
const PIECE: usize = 64;
/// Less work than this, in bytes of weights times tokens, is done before another thread could start.
const WORK_PER_PART: usize = 256 << 10;
const CACHE_LINE: usize = 64;

/// Bytes that start on a cache line, where the kernels read them the fastest.
struct Aligned(Vec<u8>);

impl Aligned {
    fn start(&self) -> usize {
        self.0.as_ptr().addr().wrapping_neg() % CACHE_LINE
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.start()..]
    }
}

impl AsMut<[u8]> for Aligned {
    fn as_mut(&mut self) -> &mut [u8] {
        let start = self.start();
        &mut self.0[start..]
    }
}

#[derive(Debug)]
pub(crate) struct Packed(Matrix<Aligned>);

/// candle keeps its type ids private, but spells `q4_k` as `Q4K`.
fn format_of(dtype: GgmlDType) -> Option<Format> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let name = plain(&format!("{dtype:?}"));
    // candle has blocked products of its own for floats, whose blocks are single weights.
    Format::ALL.iter().copied().filter(|format| format.block_len() > 1).find(|format| {
        plain(format.name()) == name
            && (format.block_len(), format.block_bytes()) == (dtype.block_size(), dtype.type_size())
    })
}

impl Packed {
    /// `None` unless the weights are a matrix on the CPU, in a format that has a kernel.
    pub fn new(cpu: Cpu, weights: &QTensor) -> Result<Option<Self>> {
        let (Some(format), &[rows, cols], true) =
            (format_of(weights.dtype()), weights.shape().dims(), weights.device().is_cpu())
        else {
            return Ok(None);
        };
        if rows == 0 || cols == 0 {
            return Ok(None);
        }
        let layout =
            Layout::new(cpu, Kernel::for_format(format), rows, cols).map_err(Error::wrap)?;
        let storage = Aligned(vec![0; layout.packed_bytes() + CACHE_LINE - 1]);
        let matrix = Matrix::pack(layout, &weights.data()?, storage);
        Ok(Some(Self(matrix.map_err(Error::wrap)?)))
    }

    pub fn layout(&self) -> Layout {
        self.0.layout()
    }

    /// The values of the rows that `ids` names.
    pub fn rows(&self, ids: &[u32]) -> Result<Vec<f32>> {
        let mut values = vec![0.0; ids.len() * self.0.cols()];
        for (&id, row) in ids.iter().zip(values.chunks_mut(self.0.cols())) {
            self.0.dequantize_row(id as usize, row).map_err(Error::wrap)?;
        }
        Ok(values)
    }

    fn multiply(&self, input: &[f32]) -> std::result::Result<Vec<f32>, lowbit::Error> {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let (layout, batch) = (self.layout(), input.len() / self.0.cols());
        let bytes = layout.activation_bytes(batch.clamp(1, PIECE))?;
        let run = |part: Stream| {
            BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(bytes), 0);
                part.run(buffer)
            })
        };
        let mut output =
            vec![0.0; batch.checked_mul(layout.rows()).ok_or(lowbit::Error::Overflow)?];
        let tokens = Tokens::new(input, batch, layout.cols());
        let stream = self.0.view().stream(tokens, Outputs::new(&mut output, layout.rows()))?;
        match (layout.raw_bytes().saturating_mul(batch) / WORK_PER_PART)
            .min(rayon::current_num_threads())
        {
            0 | 1 => run(stream)?,
            parts => Vec::from_iter(stream.split(parts)).into_par_iter().try_for_each(run)?,
        }
        Ok(output)
    }
}

impl CustomOp1 for Packed {
    fn name(&self) -> &'static str {
        "lowbit-qmatmul"
    }

    fn cpu_fwd(
        &self,
        storage: &CpuStorage,
        layout: &candle_core::Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, cols) = (self.0.rows(), self.0.cols());
        let Some((_, batch)) = layout.dims().split_last().filter(|(last, _)| **last == cols) else {
            bail!(
                "activations of shape {:?} do not fit {rows} rows of {cols} weights",
                layout.dims()
            )
        };
        let Some((start, end)) = layout.contiguous_offsets() else {
            bail!("the activations are not contiguous")
        };
        let input = if start == end { &[] } else { &storage.as_slice::<f32>()?[start..end] };
        let output = self.multiply(input).map_err(Error::wrap)?;
        Ok((CpuStorage::F32(output), [batch, &[rows]].concat().into()))
    }
}
