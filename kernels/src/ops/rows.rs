//! Arithmetic on rows, their sums, norms and softmax.

use super::constants::WEIGHT_ROUNDERS;
use super::loops::{RUN, on_tier};
use crate::Cpu;
use crate::error::{Error, Result, exactly};
use crate::simd::{CHUNK, Chunk, Vector};

/// Adds `other` to the values, as IEEE 754 does.
///
/// # Errors
///
/// [`Error::Length`] if the slices differ in length.
pub fn add(cpu: Cpu, values: &mut [f32], other: &[f32]) -> Result<()> {
    combine::<false>(cpu, values, other)
}

/// Multiplies the values by `other`, as IEEE 754 does.
///
/// # Errors
///
/// [`Error::Length`] if the slices differ in length.
pub fn multiply(cpu: Cpu, values: &mut [f32], other: &[f32]) -> Result<()> {
    combine::<true>(cpu, values, other)
}

fn combine<const MULTIPLIES: bool>(cpu: Cpu, values: &mut [f32], other: &[f32]) -> Result<()> {
    exactly("other", other.len(), values.len())?;
    let ((chunks, rest), (other_chunks, other_rest)) = (values.as_chunks_mut(), other.as_chunks());
    on_tier!(cpu, combine::<MULTIPLIES>(chunks, other_chunks));
    for (value, other) in rest.iter_mut().zip(other_rest) {
        *value = if MULTIPLIES { *value * other } else { *value + other };
    }
    Ok(())
}

/// Multiplies the values by one factor, as IEEE 754 does.
pub fn scale(cpu: Cpu, values: &mut [f32], factor: f32) {
    rescale(cpu, values, 0.0, factor);
}

fn rescale(cpu: Cpu, values: &mut [f32], shift: f32, factor: f32) {
    let (chunks, rest) = values.as_chunks_mut();
    on_tier!(cpu, rescale(chunks, shift, factor));
    rest.iter_mut().for_each(|value| *value = (*value - shift) * factor);
}

/// The sum of the values. At any length, its error is below 3e-6 of the sum of their magnitudes.
#[must_use]
pub fn sum(cpu: Cpu, values: &[f32]) -> f32 {
    total::<false>(cpu, values, 0.0) as f32
}

fn total<const SQUARES: bool>(cpu: Cpu, values: &[f32], shift: f32) -> f64 {
    let (chunks, rest) = values.as_chunks();
    let terms =
        rest.iter().map(|value| value - shift).map(|term| if SQUARES { term * term } else { term });
    terms
        .fold(on_tier!(cpu, total::<SQUARES>(chunks, shift)), |total, term| total + f64::from(term))
}

/// What a row is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Norm {
    /// `sqrt(mean square + epsilon)`.
    Rms,
    /// The same, after the row's mean has been subtracted.
    Layer,
    /// The larger of its length and epsilon.
    L2,
}

/// Normalizes one row. Any weights and biases follow by [`multiply`] and [`add`].
///
/// The relative error is below 2e-6. To that a layer norm adds the error of its mean, which is that of [`sum`].
/// If a value is not finite, or the sum of the squares overflows, the whole row becomes NaN.
///
/// # Errors
///
/// [`Error::Invalid`] if `epsilon` is negative or not finite.
pub fn normalize(cpu: Cpu, norm: Norm, epsilon: f32, values: &mut [f32]) -> Result<()> {
    check_epsilon(epsilon)?;
    let len = values.len() as f64;
    let mean =
        if norm == Norm::Layer { (total::<false>(cpu, values, 0.0) / len) as f32 } else { 0.0 };
    let squares = total::<true>(cpu, values, mean);
    let divisor = match norm {
        Norm::Rms | Norm::Layer => libm::sqrtf((squares / len + f64::from(epsilon)) as f32),
        Norm::L2 => libm::sqrtf(squares as f32).max(epsilon),
    };
    rescale(cpu, values, mean, if squares.is_finite() { 1.0 / divisor } else { f32::NAN });
    Ok(())
}

pub(super) fn check_epsilon(epsilon: f32) -> Result<()> {
    let what = "a norm's epsilon must be finite and not negative";
    (0.0..f32::INFINITY).contains(&epsilon).then_some(()).ok_or(Error::Invalid { what })
}

/// Replaces one row of scores by the softmax of `score × scale + mask`.
///
/// A mask of -∞ hides a finite score. A `sink` is one more score, which takes its share and is not written. The
/// weights are added up exactly, so no bit depends on their order, or on the hidden ones between them.
///
/// Given those sums, a weight's relative error is below `1e-6 + 6e-8 × gap`, where the gap is how far its sum
/// lies below the best. Beyond a gap of 64 it is zero. A row that is all hidden gives zeros, and one with a NaN
/// or +∞ gives NaN.
///
/// # Errors
///
/// [`Error::Length`] if the mask's length is not that of the scores.
pub fn softmax(
    cpu: Cpu,
    scores: &mut [f32],
    scale: f32,
    mask: Option<&[f32]>,
    sink: Option<f32>,
) -> Result<()> {
    mask.map_or(Ok(()), |mask| exactly("mask", mask.len(), scores.len()))?;
    rescale(cpu, scores, 0.0, scale);
    mask.map_or(Ok(()), |mask| add(cpu, scores, mask))?;

    // The sink goes in the chunk of the last few scores, whose other lanes are hidden.
    let ((chunks, rest), mut last) = (scores.as_chunks_mut(), [[f32::NEG_INFINITY; CHUNK]]);
    last[0][..rest.len()].copy_from_slice(rest);
    last[0][CHUNK - 1] = sink.unwrap_or(f32::NEG_INFINITY);
    let last_chunk = &mut last[..usize::from(!rest.is_empty() || sink.is_some())];
    let largest = |chunks: &[Chunk]| on_tier!(cpu, largest(chunks));
    let best = Vector::max(largest(chunks), largest(last_chunk));
    if !best.is_finite() {
        scores.fill(if best == f32::NEG_INFINITY { 0.0 } else { f32::NAN });
        return Ok(());
    }

    let (mut coarse, mut fine) = (0u64, 0i64);
    for run in chunks.chunks_mut(RUN).chain(last_chunk.chunks_mut(RUN)) {
        let (sums, count) = (on_tier!(cpu, weigh(run, best)), (run.len() * CHUNK) as u32);
        let steps = |part: usize| {
            sums[part].wrapping_sub(WEIGHT_ROUNDERS[part].to_bits().wrapping_mul(count))
        };
        coarse += u64::from(steps(0));
        fine += i64::from(steps(1).cast_signed());
    }
    rest.copy_from_slice(&last[0][..rest.len()]);
    let step = 1.0 / f64::from(1 << 22);
    rescale(cpu, scores, 0.0, 1.0 / ((coarse as f64 + fine as f64 * step) * step) as f32);
    Ok(())
}
