//! A drop-in for candle's `QMatMul` that runs on the lowbit kernels.
//!
//! ```
//! use candle_core::quantized::{GgmlDType, QTensor};
//! use candle_core::{DType, Device, Module, Tensor};
//! use lowbit_candle::QMatMul; // In place of candle_core::quantized::QMatMul.
//!
//! let weights = Tensor::ones((64, 256), DType::F32, &Device::Cpu)?;
//! let linear = QMatMul::from_qtensor(QTensor::quantize(&weights, GgmlDType::Q8_0)?)?;
//! let output = linear.forward(&Tensor::ones((1, 3, 256), DType::F32, &Device::Cpu)?)?;
//! assert_eq!(output.dims(), [1, 3, 64]);
//! # Ok::<(), candle_core::Error>(())
//! ```

mod packed;

use std::sync::{Arc, LazyLock};

use candle_core::quantized::{self, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor, bail};
use lowbit::{Cpu, Kernel, Tier};

use packed::Packed;

/// Quantized weights that multiply activations, on rayon's threads.
///
/// It keeps a packed copy and lets go of the `QTensor`. Weights that lowbit has no kernel for, that are
/// no matrix or that are on another device stay with candle's own `QMatMul`. Clones share the weights.
#[derive(Clone, Debug)]
pub struct QMatMul(Inner);

#[derive(Clone, Debug)]
enum Inner {
    Lowbit(Arc<Packed>),
    Candle(quantized::QMatMul),
}

impl QMatMul {
    /// Packs the weights for the best tier. On a CPU with no vector tier they stay with candle.
    pub fn from_arc(weights: Arc<QTensor>) -> Result<Self> {
        static CPU: LazyLock<Cpu> = LazyLock::new(Cpu::detect);
        if CPU.tier() == Tier::Scalar { Self::left(weights) } else { Self::with_cpu(*CPU, weights) }
    }

    /// [`QMatMul::from_arc`] for weights that are not shared.
    pub fn from_qtensor(weights: QTensor) -> Result<Self> {
        Self::from_arc(Arc::new(weights))
    }

    /// Packs the weights for a tier of the caller's choice. All tiers give the same bits.
    pub fn with_cpu(cpu: Cpu, weights: Arc<QTensor>) -> Result<Self> {
        match Packed::new(cpu, &weights)? {
            Some(packed) => Ok(Self(Inner::Lowbit(Arc::new(packed)))),
            None => Self::left(weights),
        }
    }

    fn left(weights: Arc<QTensor>) -> Result<Self> {
        quantized::QMatMul::from_arc(weights).map(|linear| Self(Inner::Candle(linear)))
    }

    /// The kernel that multiplies, or `None` if candle does.
    pub fn kernel(&self) -> Option<Kernel> {
        match &self.0 {
            Inner::Lowbit(packed) => Some(packed.layout().kernel()),
            Inner::Candle(_) => None,
        }
    }

    /// The rows that `ids` names, as f32: the lookup of an embedding, which a head can then share.
    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        match &self.0 {
            Inner::Lowbit(packed) => {
                let shape = [ids.dims(), &[packed.layout().cols()]].concat();
                let ids: Vec<u32> = ids.flatten_all()?.to_dtype(DType::U32)?.to_vec1()?;
                Tensor::from_vec(packed.rows(&ids)?, shape, &Device::Cpu)
            }
            Inner::Candle(linear) => linear.embedding(ids),
        }
    }

    /// All the weights, as f16.
    pub fn dequantize_f16(&self) -> Result<Tensor> {
        match &self.0 {
            Inner::Lowbit(packed) => {
                let rows =
                    u32::try_from(packed.layout().rows()).map_err(candle_core::Error::wrap)?;
                self.embedding(&Tensor::arange(0, rows, &Device::Cpu)?)?.to_dtype(DType::F16)
            }
            Inner::Candle(linear) => linear.dequantize_f16(),
        }
    }

    /// Multiplies by the dequantized weights, in f16.
    pub fn forward_via_f16(&self, input: &Tensor) -> Result<Tensor> {
        quantized::QMatMul::TensorF16(self.dequantize_f16()?).forward_via_f16(input)
    }

    /// candle's own, which it does not have for the CPU.
    pub fn indexed_moe_forward(&self, input: &Tensor, ids: &Tensor) -> Result<Tensor> {
        match &self.0 {
            Inner::Lowbit(_) => bail!("indexed_moe_forward needs stacked experts, not one matrix"),
            Inner::Candle(linear) => linear.indexed_moe_forward(input, ids),
        }
    }
}

impl Module for QMatMul {
    /// Multiplies the last dimension of `input`, and gives the result its type.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match &self.0 {
            Inner::Lowbit(_) if !input.dtype().is_float() => {
                bail!("activations of type {:?} are not floats", input.dtype())
            }
            Inner::Lowbit(packed) => {
                let floats = input.to_dtype(DType::F32)?.contiguous()?;
                floats.apply_op1_no_bwd(&**packed)?.to_dtype(input.dtype())
            }
            Inner::Candle(linear) => linear.forward(input),
        }
    }
}
