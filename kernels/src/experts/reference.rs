//! What the float product and the router compute, one value at a time. Every tier gives these bits.

use core::cmp::Ordering;

use super::{Choice, FloatMatrix, FloatType, Router, Scoring, SlotCache};
use crate::Cpu;
use crate::error::Result;
use crate::ops::reference::exp;

/// [`FloatMatrix::mul`] for the matrix of these `weights`.
///
/// # Errors
///
/// Those of [`FloatMatrix::new`] and [`FloatMatrix::mul`].
pub fn mul(
    ty: FloatType,
    rows: usize,
    cols: usize,
    weights: &[u8],
    input: &[f32],
    output: &mut [f32],
) -> Result<()> {
    FloatMatrix::new(Cpu::SCALAR, ty, rows, cols, weights)?;
    ty.kernel().reference(&weights[..rows * cols * ty.bytes()], cols, input, output)
}

/// [`Router::route`].
///
/// # Errors
///
/// The same.
pub fn route(
    router: &Router<'_>,
    logits: &mut [f32],
    cache: Option<SlotCache<&[u8]>>,
    choices: &mut [Choice],
) -> Result<()> {
    router.check(logits, cache, choices)?;
    let scores = logits;
    match router.scoring {
        Scoring::Softmax => {
            let largest = scores.iter().copied().fold(f32::MIN, f32::max);
            let sum: f32 = scores.iter().map(|logit| exp(logit - largest)).sum();
            scores.iter_mut().for_each(|logit| *logit = exp(*logit - largest) / sum);
        }
        Scoring::Sigmoid => scores.iter_mut().for_each(|logit| *logit = 1.0 / (1.0 + exp(-*logit))),
    }
    let merit = |expert: usize| {
        let is_resident = cache.is_some_and(|cache| cache.is_resident(expert as u32));
        let bias = router.selection_bias.get(expert).unwrap_or(&0.0);
        scores[expert] + bias + if is_resident { router.resident_bias } else { 0.0 }
    };

    let size = router.experts / router.groups;
    let group_merit = |group: usize| -> f32 {
        let members = group * size..(group + 1) * size;
        members.clone().filter(|&expert| rank(expert, members.clone(), merit) < 2).map(merit).sum()
    };
    let is_open: [bool; 64] = core::array::from_fn(|group| {
        group < router.groups && rank(group, 0..router.groups, group_merit) < router.groups_used
    });
    let candidates = (0..router.experts).filter(|expert| is_open[expert / size]);
    for expert in candidates.clone() {
        if let Some(choice) = choices.get_mut(rank(expert, candidates.clone(), merit)) {
            *choice = Choice { expert: expert as u32, weight: scores[expert] };
        }
    }

    let sum: f32 = choices.iter().map(|choice| choice.weight).sum();
    for choice in choices {
        if router.normalize && sum > 0.0 {
            choice.weight /= sum;
        }
        choice.weight *= router.scale;
    }
    Ok(())
}

/// How many of `all` come before `index`: those of higher merit, and equals with a lower index.
fn rank(index: usize, all: impl Iterator<Item = usize>, merit: impl Fn(usize) -> f32) -> usize {
    let own = merit(index);
    let is_before = |&other: &usize| match merit(other).partial_cmp(&own) {
        Some(Ordering::Equal) => other < index,
        order => order == Some(Ordering::Greater),
    };
    all.filter(is_before).count()
}
