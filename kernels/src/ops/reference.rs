//! The operators one value at a time. Every tier gives these bits, and refuses the same arguments.
//!
//! The functions are made of adds and multiplies, unfused, because ARMv7 NEON has nothing else that rounds
//! as IEEE 754 does. It also flushes subnormals, so none may reach one of their results.

#![allow(clippy::missing_errors_doc, reason = "they are those of the operator of the same name")]

use core::f32::consts::LOG2_E;

use super::{Function, Norm, Pairing, convolution, rope, rows};
use crate::error::{Result, exactly};

/// [`apply`](super::apply).
pub fn apply(function: Function, values: &mut [f32]) {
    for value in values {
        *value = if function == Function::Exp {
            exp(*value)
        } else {
            floored(evaluate(function, *value))
        };
    }
}

/// [`gate`](super::gate).
pub fn gate(function: Function, gate: &mut [f32], up: &[f32]) -> Result<()> {
    exactly("up", up.len(), gate.len())?;
    for (gate, &up) in gate.iter_mut().zip(up) {
        *gate = floored(evaluate(function, *gate)) * floored(up);
    }
    Ok(())
}

/// [`sum`](super::sum).
#[must_use]
pub fn sum(values: &[f32]) -> f32 {
    total(values, |value| value) as f32
}

/// [`normalize`](super::normalize).
pub fn normalize(norm: Norm, epsilon: f32, values: &mut [f32]) -> Result<()> {
    rows::check_epsilon(epsilon)?;
    let (len, epsilon) = (values.len() as f64, f64::from(epsilon));
    let mean = if norm == Norm::Layer { (total(values, |value| value) / len) as f32 } else { 0.0 };
    let squares = total(values, |value| (value - mean) * (value - mean));
    let divisor = match norm {
        _ if !squares.is_finite() => f32::NAN,
        Norm::Rms | Norm::Layer => libm::sqrtf((squares / len + epsilon) as f32),
        Norm::L2 => libm::sqrtf(squares as f32).max(epsilon as f32),
    };
    values.iter_mut().for_each(|value| *value = (*value - mean) * (1.0 / divisor));
    Ok(())
}

/// [`softmax`](super::softmax).
pub fn softmax(
    scores: &mut [f32],
    scale: f32,
    mask: Option<&[f32]>,
    sink: Option<f32>,
) -> Result<()> {
    mask.map_or(Ok(()), |mask| exactly("mask", mask.len(), scores.len()))?;
    for (index, score) in scores.iter_mut().enumerate() {
        *score = mask.map_or(*score * scale, |mask| *score * scale + mask[index]);
    }
    let all = || scores.iter().copied().chain(sink);
    let best = all().fold(f32::NEG_INFINITY, f32::max);
    if all().any(|score| score.is_nan() || score == f32::INFINITY) {
        scores.fill(f32::NAN);
        return Ok(());
    }
    if best == f32::NEG_INFINITY {
        scores.fill(0.0);
        return Ok(());
    }
    let weight = |score: f32| if score - best < -64.0 { 0.0 } else { exp(score - best) };
    // Each weight is a whole number of steps of 2⁻²², and of 2⁻⁴⁴ more. Their sums are exact in any order.
    let (steps, mut sums) = (f64::from(1 << 22), [0.0; 2]);
    for score in scores.iter().copied().chain(sink) {
        let scaled = f64::from(weight(score)) * steps;
        sums[0] += libm::rint(scaled);
        sums[1] += libm::rint((scaled - libm::rint(scaled)) * steps);
    }
    let factor = 1.0 / ((sums[0] + sums[1] / steps) / steps) as f32;
    scores.iter_mut().for_each(|score| *score = weight(*score) * factor);
    Ok(())
}

/// [`rotate`](super::rotate).
pub fn rotate(pairing: Pairing, angles: &[f32], head: &mut [f32]) -> Result<()> {
    let pairs = rope::pairs(angles, head)?;
    for pair in 0..pairs {
        let (cos, sin) = (angles[pair], angles[pairs + pair]);
        let (x, y) = match pairing {
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pairs + pair),
        };
        (head[x], head[y]) = (head[x] * cos - head[y] * sin, head[x] * sin + head[y] * cos);
    }
    Ok(())
}

/// [`convolve`](super::convolve), to an output of `tokens × channels` values.
pub fn convolve(taps: usize, weights: &[f32], input: &[f32], output: &mut [f32]) -> Result<()> {
    let (channels, tokens) = convolution::shape(taps, weights, input)?;
    exactly("output", output.len(), tokens * channels)?;
    for (index, output) in output.iter_mut().enumerate() {
        let (token, channel) = (index / channels, index % channels);
        let window = &input[channel * (taps - 1 + tokens) + token..][..taps];
        *output =
            window.iter().zip(&weights[channel * taps..]).fold(0.0, |sum, (x, w)| sum + x * w);
    }
    Ok(())
}

/// The whole sixteens go in runs of 512 values, each of which is 16 interleaved sums that are folded in halves.
/// Those, and then the last few values, are added in f64.
fn total(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let (whole, rest) = values.split_at(values.len() / 16 * 16);
    let runs = whole.chunks(512).map(|run| {
        let mut sums = [0.0; 16];
        run.iter().enumerate().for_each(|(index, &value)| sums[index % 16] += term(value));
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
        }
        sums[0]
    });
    runs.chain(rest.iter().map(|&value| term(value)))
        .fold(0.0, |total, part| total + f64::from(part))
}

fn evaluate(function: Function, x: f32) -> f32 {
    let polynomial =
        |at: f32, terms: &[f32]| terms[1..].iter().fold(terms[0], |sum, term| sum * at + term);
    let sigmoid = |argument: f32| {
        let small = exp(-argument.abs());
        (if x < 0.0 { small } else { 1.0 }) * reciprocal(small + 1.0)
    };
    match function {
        Function::Exp => exp(x),
        Function::Sigmoid => sigmoid(x),
        Function::Tanh if x.abs() < 0.25 => {
            polynomial(x * x, &[62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]) * x
        }
        Function::Tanh => {
            let small = exp(-2.0 * x.abs());
            ((1.0 - small) * reciprocal(small + 1.0)).copysign(x)
        }
        Function::Softplus => {
            let terms = [
                0.005_364_724,
                -0.030_065_417,
                0.079_203_97,
                -0.137_537_58,
                0.191_536_37,
                -0.248_571_59,
                0.333_213_2,
                -0.499_996_48,
                1.0,
            ];
            let small = exp(-x.abs());
            polynomial(small, &terms) * small + if x < 0.0 { 0.0 } else { x }
        }
        Function::Silu => x * sigmoid(x),
        Function::Gelu => x * sigmoid(polynomial(x * x, &[0.071_354_814, 1.595_769_2]) * x),
        Function::GeluErf => {
            let terms = [
                3.512_341_3e-9,
                -2.645_266_8e-7,
                7.929_489e-6,
                -1.106_123_9e-4,
                -6.518_995e-5,
                0.072_666_17,
                1.595_769_9,
            ];
            x * sigmoid(polynomial(x * x, &terms) * x)
        }
        Function::GeluQuick => x * sigmoid(x * 1.702),
    }
}

/// Zero for a magnitude below 2⁻⁴⁰.
pub(crate) fn floored(x: f32) -> f32 {
    if x.abs() < 1.0 / (1u64 << 40) as f32 { 0.0 } else { x }
}

/// `2ⁿ⁻¹ × 2 exp(r)`, where `x = n ln 2 + r` and the second factor is a polynomial.
pub(crate) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer n, with the exponent field of 2ⁿ⁻¹ in the low bits.
    const ROUNDER: f32 = 12_583_038.0;
    if x < -86.0 {
        return 0.0;
    }
    let x = if x > 89.0 { 89.0 } else { x };
    let rounded = x * LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * (355.0 / 512.0) + n * 2.121_944_4e-4;
    let terms = [0.083_796_196, 0.333_352_74, 0.999_982_95, 1.999_999_4, 2.0];
    let fit = terms.iter().fold(0.016_580_567, |sum, term| sum * r + term);
    fit * f32::from_bits(rounded.to_bits() << 23)
}

/// 1/x, for x from 1 to 2: three Newton steps from a line.
pub(crate) fn reciprocal(x: f32) -> f32 {
    let guess = x * (-8.0 / 17.0) + 24.0 / 17.0;
    (0..3).fold(guess, |guess, _| guess * (2.0 - x * guess))
}
