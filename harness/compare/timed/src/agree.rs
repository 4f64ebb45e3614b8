//! Checks that lowbit and ggml compute the same things.

use std::fmt;

use anyhow::Result;
use compare_cases::measure::cases::HEAD_KERNEL;
use compare_cases::measure::inputs::Random;
use compare_cases::{Case, Step, Work};
use lowbit::Format;
use lowbit::attention::Pruning;
use lowbit_vectors::{Rng, Weights};

use crate::ggml;

/// A failed check, as opposed to bad usage.
#[derive(Debug)]
pub struct Disagreement(String);

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lowbit and ggml disagree on {}", self.0)
    }
}

impl std::error::Error for Disagreement {}

/// The squared difference as a share of the squares of `truth`. NaN anywhere gives NaN.
fn normalized_error(values: &[f32], truth: &[f32]) -> f64 {
    let pairs = values.iter().zip(truth).map(|(&x, &y)| (f64::from(x), f64::from(y)));
    let (error, size) =
        pairs.fold((0.0, 0.0), |(error, size), (x, y)| (error + (x - y) * (x - y), size + y * y));
    error / size
}

/// The most that two right results differ by, as a normalized mean squared error.
fn tolerance(work: Work) -> f64 {
    // ggml rounds its activations to eight bits too.
    const GGML_ROUNDING: f64 = 1e-4;
    match work {
        // Doubled, because a few outputs do not average out as the bounds assume.
        Work::Packed(kernel) | Work::Raw(kernel) => 2.0 * (kernel.max_error() + GGML_ROUNDING),
        Work::Head(_) => tolerance(Work::Packed(HEAD_KERNEL)),
        // ggml's flash attention adds up its output in f16.
        Work::Attention(Pruning::Full) => 1e-3,
        // The dropped keys hold a few percent of the softmax.
        Work::Attention(_) => 2e-2,
        // Both work in f32 throughout.
        Work::DeltaNet => 1e-12,
        // ggml looks some functions up by the nearest f16.
        Work::Op(_) => 1e-6,
    }
}

/// Compares the outputs of two steps that have run. A head may leave out what it is not to score.
pub fn outputs(case: &Case, ours: &dyn Step, theirs: &dyn Step) -> Result<(), Disagreement> {
    let (ours, theirs) = (ours.output(), theirs.output());
    let wanted = match case.work {
        Work::Head(tokens) => case.batch * tokens.scored(case.rows),
        _ => theirs.len(),
    };
    let pairs = ours.iter().copied().zip(theirs.iter().copied());
    let (values, truth): (Vec<_>, Vec<_>) = pairs.filter(|&(x, _)| x != f32::NEG_INFINITY).unzip();
    let (error, limit) = (normalized_error(&values, &truth), tolerance(case.work));
    let fault = if values.len() != wanted {
        format!("lowbit gave {} values of {wanted}", values.len())
    } else if error.is_nan() || error > limit {
        format!("the error is {error:.1e}, and the limit {limit:.1e}")
    } else {
        return Ok(());
    };
    Err(Disagreement(format!("{case}: {fault}")))
}

/// Compares one format's quantizer and dequantizer with ggml's, and says how well they agree.
pub fn codec(format: Format) -> Result<String> {
    if !format.has_quantizer() {
        return dequantizer(format);
    }
    let mut report = None;
    for (kind, values) in codec_inputs() {
        let fail =
            |what: &str| Err(Disagreement(format!("{format}, {kind} values: {what}")).into());
        let theirs = ggml::quantize(format, &values)?;
        let mut ours = vec![0; theirs.len()];
        format.quantize(&values, &mut ours)?;

        let mut errors = Vec::new();
        for blocks in [&ours, &theirs] {
            let mut back = vec![f32::NAN; values.len()];
            format.dequantize(blocks, &mut back)?;
            if back != ggml::dequantize(format, blocks)? {
                return fail("the dequantized weights differ");
            }
            // Zeros have no size to normalize by, but can be exact.
            errors.push(if back == values { 0.0 } else { normalized_error(&back, &values) });
        }
        if ours != theirs {
            // Where ggml searches, other bytes are right if they are as close.
            let share = if errors[0] == 0.0 { 0.0 } else { errors[0] / errors[1] };
            if !is_searched(format) || share.is_nan() || share > 1.0 {
                return fail(&format!("the blocks differ, with {share:.5} times ggml's error"));
            }
            report = Some(share.max(report.unwrap_or(0.0)));
        }
    }
    Ok(match report {
        None => "the same blocks and the same weights".into(),
        Some(share) => {
            format!("the same weights; other blocks, with at most {share:.3} of the error")
        }
    })
}

/// The same for a format that lowbit only reads, on random blocks.
fn dequantizer(format: Format) -> Result<String> {
    let mut values = vec![f32::NAN; 1 << 20];
    let mut blocks = vec![0; format.row_bytes(values.len())?];
    Weights::Random.fill(format, &mut Rng::new(3), &mut blocks);
    format.dequantize(&blocks, &mut values)?;
    if values != ggml::dequantize(format, &blocks)? {
        return Err(Disagreement(format!("{format}: the dequantized weights differ")).into());
    }
    Ok("the same weights; no quantizer".into())
}

/// ggml's K and IQ families search for their scales.
fn is_searched(format: Format) -> bool {
    format.name().ends_with("_k") || format.name().starts_with("iq")
}

fn codec_inputs() -> [(&'static str, Vec<f32>); 6] {
    let gaussian = Random::new(3).gaussian(1 << 16, 1.0);
    let mapped = |change: fn(f32) -> f32| gaussian.iter().copied().map(change).collect();
    [
        ("Gaussian", mapped(|x| 0.02 * x)),
        ("heavy-tailed", mapped(|x| x * x * x)),
        ("positive", mapped(f32::abs)),
        ("tiny", mapped(|x| 1e-4 * x)),
        ("tied", mapped(|x| (2.0 * x).round() / 2.0)),
        ("zero", mapped(|_| 0.0)),
    ]
}

#[cfg(test)]
mod tests {
    use lowbit::Kernel;

    use super::*;

    struct Fixed(Vec<f32>);

    impl Step for Fixed {
        fn run(&mut self) -> Result<()> {
            Ok(())
        }

        fn output(&self) -> &[f32] {
            &self.0
        }

        fn scratch_bytes(&self) -> usize {
            0
        }
    }

    #[test]
    fn a_wrong_missing_or_unwritten_output_is_noticed() {
        let case = Work::Packed(Kernel::Q1_0_LUT).case(256, 128, 1);
        let right = Fixed(Random::new(0).gaussian(256, 1.0));
        let agrees = |change: fn(&mut Vec<f32>)| {
            let mut output = right.0.clone();
            change(&mut output);
            outputs(&case, &Fixed(output), &right).is_ok()
        };
        assert!(agrees(|output| output[7] += 0.01));
        assert!(!agrees(|output| output[7] += 1.0));
        assert!(!agrees(|output| output[7] = f32::NAN));
        assert!(!agrees(|output| output.truncate(255)));
        assert!(!agrees(|output| output[7] = f32::NEG_INFINITY));
    }
}
