//! The drop-in against candle's own `QMatMul`.

use std::sync::Arc;

use candle_core::quantized::GgmlDType::{self, *};
use candle_core::quantized::{self, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use lowbit::{Cpu, Format};
use lowbit_candle::QMatMul;

const ROWS: usize = 70;
const COLS: usize = 512;

fn noise(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|at: usize| (at as f64).powi(2).sin() as f32);
    Tensor::from_vec(values.collect(), shape, &Device::Cpu).unwrap()
}

fn weights(dtype: GgmlDType) -> Arc<QTensor> {
    Arc::new(QTensor::quantize(&noise(&[ROWS, COLS]), dtype).unwrap())
}

fn both(dtype: GgmlDType) -> Result<(QMatMul, quantized::QMatMul)> {
    Ok((
        QMatMul::with_cpu(Cpu::detect(), weights(dtype))?,
        quantized::QMatMul::from_arc(weights(dtype))?,
    ))
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

/// The normalized mean squared error, of tensors with one shape.
fn error(actual: &Tensor, expected: &Tensor) -> f32 {
    assert_eq!(actual.dims(), expected.dims());
    let (actual, expected) = (values(actual), values(expected));
    let misses: f32 = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    misses / expected.iter().map(|value| value * value).sum::<f32>()
}

#[test]
fn every_type_agrees_with_candle_and_those_with_a_kernel_use_it() -> Result<()> {
    let types = [(F32, 0), (F16, 1), (Q4_0, 2), (Q4_1, 3), (Q5_0, 6), (Q5_1, 7), (Q8_0, 8)];
    for (dtype, id) in types.into_iter().chain([Q2K, Q3K, Q4K, Q5K, Q6K].into_iter().zip(10..)) {
        let (ours, theirs) = both(dtype)?;
        // Floats stay with candle.
        let expected = Format::from_ggml_type(id).filter(|_| ![F32, F16].contains(&dtype));
        assert_eq!(ours.kernel().map(|kernel| kernel.format()), expected);
        for shape in [&[1, COLS][..], &[2, 3, COLS], &[1, 2, 75, COLS]] {
            let error = error(&ours.forward(&noise(shape))?, &theirs.forward(&noise(shape))?);
            assert!(error < 5e-4, "{dtype:?}, {shape:?}: {error}");
        }
        let ids = Tensor::new(&[[69u32, 0], [5, 5]], &Device::Cpu)?;
        assert!(error(&ours.embedding(&ids)?, &theirs.embedding(&ids)?) < 1e-12, "{dtype:?}");
        assert!(error(&ours.dequantize_f16()?, &theirs.dequantize_f16()?) < 1e-8, "{dtype:?}");
    }
    Ok(())
}

#[test]
fn the_bits_are_those_of_the_reference_on_any_threads() -> Result<()> {
    let (linear, mut input) = (both(Q2K)?.0, values(&noise(&[150, COLS])));
    input.iter_mut().step_by(999).for_each(|value| *value = 100.0);
    let (kernel, mut expected) = (linear.kernel().unwrap(), vec![0.0; 150 * ROWS]);
    kernel.reference(&weights(Q2K).data()?, COLS, &input, &mut expected).unwrap();
    let input = Tensor::from_vec(input, (150, COLS), &Device::Cpu)?;
    for threads in [1, 2, 5] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert_eq!(values(&pool.install(|| linear.forward(&input))?), expected);
    }
    Ok(())
}

#[test]
fn views_half_floats_and_empty_batches_are_taken() -> Result<()> {
    let ((linear, theirs), wide) = (both(Q8_0)?, noise(&[4, COLS + 3]));
    for view in
        [wide.narrow(1, 3, COLS)?, noise(&[4, COLS]).narrow(0, 2, 2)?, noise(&[COLS, 4]).t()?]
    {
        let copy = Tensor::from_vec(values(&view), view.dims(), &Device::Cpu)?;
        assert_eq!(values(&linear.forward(&view)?), values(&linear.forward(&copy)?));
    }
    let input = noise(&[2, COLS]);
    for dtype in [DType::F16, DType::BF16] {
        let output = linear.forward(&input.to_dtype(dtype)?)?;
        assert!(output.dtype() == dtype && error(&output, &theirs.forward(&input)?) < 5e-4);
    }
    assert_eq!(values(&linear.forward_via_f16(&input)?), values(&theirs.forward_via_f16(&input)?));
    assert_eq!(linear.forward(&noise(&[0, COLS]))?.dims(), [0, ROWS]);
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_the_cause() -> Result<()> {
    let linear = both(Q8_0)?.0;
    let message = |result: Result<Tensor>| result.unwrap_err().to_string();
    assert!(message(linear.forward(&noise(&[2, 256]))).contains("[2, 256] do not fit"));
    assert!(
        message(linear.forward(&noise(&[1, COLS]).to_dtype(DType::U8)?)).contains("not floats")
    );
    assert!(message(linear.embedding(&Tensor::new(&[70u32], &Device::Cpu)?)).contains("row 70"));
    Ok(())
}
