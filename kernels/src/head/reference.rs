//! The definition of the head and of top-k: slow scalar code over raw blocks, whose bits every tier
//! gives. It shares only the sketch's quantizer with the fast path.

use core::cmp::Ordering;
use core::slice;

use super::selection::REPEATED;
use super::{Plan, Query, Selection, Sketch, Token, rank, scratch};
use crate::error::{self, Error, Result};
use crate::matmul::backend::ALIGN;
use crate::{Kernel, Layout};

/// What [`Scores::scatter`](super::Scores::scatter) writes for a head made from `weights`, which are
/// the raw blocks of `layout`. `scratch` has the size that [`scratch_bytes`] gives.
///
/// # Errors
///
/// Those of the fast path. After a repeated id in a cut, `logits` has been written.
pub fn logits(
    layout: Layout,
    weights: &[u8],
    selection: Selection<'_>,
    query: &Query<'_>,
    logits: &mut [f32],
    mut scratch: &mut [u8],
) -> Result<()> {
    let vocabulary = selection.vocabulary(layout);
    selection.check(layout)?;
    query.check(layout, vocabulary)?;
    error::exactly("raw weights", weights.len(), layout.raw_bytes())?;
    error::exactly("logits", logits.len(), vocabulary)?;
    error::at_least("head scratch", scratch.len(), scratch_bytes(layout, selection)?)?;

    let row = |index: usize| &weights[index * layout.row_bytes()..][..layout.row_bytes()];
    let score = |row: &[u8], logit: &mut f32| {
        layout.kernel().reference(row, layout.cols(), query.hidden, slice::from_mut(logit))
    };
    let score_tokens = |ids: &[u32], logits: &mut [f32]| {
        ids.iter().try_for_each(|&id| score(row(id as usize), &mut logits[id as usize]))
    };
    match selection {
        Selection::Full => layout.kernel().reference(weights, layout.cols(), query.hidden, logits),
        Selection::Subset { ids, keep } => {
            logits.fill(f32::NEG_INFINITY);
            [ids, keep, query.extra].into_iter().try_for_each(|ids| score_tokens(ids, logits))
        }
        Selection::Cut { ids, .. } => {
            let mut missing = query.extra.iter().copied().filter(|id| !ids.contains(id));
            let uncut = query.uncut_for(layout, vocabulary, || missing.clone().next())?;
            logits.fill(f32::NEG_INFINITY);
            ids.iter().for_each(|&id| logits[id as usize] = 0.0);
            if logits.iter().filter(|&&logit| logit == 0.0).count() != ids.len() {
                return Err(REPEATED);
            }
            for (index, &id) in ids.iter().enumerate() {
                score(row(index), &mut logits[id as usize])?;
            }
            let blocks = scratch::take(&mut scratch, layout.row_bytes());
            missing.try_for_each(|id| {
                uncut.ok_or(Error::TokenMissing(id))?.read_row(id as usize, blocks)?;
                score(blocks, &mut logits[id as usize])
            })
        }
        Selection::Shortlist { sketch, candidates } => {
            estimate(layout, row, sketch, query.hidden, logits, scratch)?;
            let weakest = best_first(logits).take(candidates).last().unwrap_or_default();
            for (id, logit) in (0..).zip(logits.iter_mut()) {
                match order(Token { id, logit: *logit }, weakest) {
                    Ordering::Greater => *logit = f32::NEG_INFINITY,
                    _ => score(row(id as usize), logit)?,
                }
            }
            score_tokens(query.extra, logits)
        }
    }
}

/// The scratch that [`logits`] needs, at any alignment.
///
/// # Errors
///
/// [`Error::Overflow`] if it cannot fit in the address space.
pub fn scratch_bytes(layout: Layout, selection: Selection<'_>) -> Result<usize> {
    let Selection::Shortlist { sketch, .. } = selection else {
        return Ok(layout.row_bytes() + ALIGN);
    };
    let plan = Plan::new(layout, sketch)?;
    let input = error::product(plan.layout().cols(), size_of::<f32>())? + ALIGN;
    plan.storage_bytes().checked_add(input).ok_or(Error::Overflow)
}

/// What [`top_k`](super::top_k) gives.
///
/// # Errors
///
/// As for that function.
pub fn top_k(logits: &[f32], top: &mut [Token]) -> Result<usize> {
    rank::check_vocabulary(logits.len())?;
    let chosen = best_first(logits).take_while(|token| token.logit != f32::NEG_INFINITY);
    Ok(top.iter_mut().zip(chosen).map(|(place, token)| *place = token).count())
}

/// `Less` if `a` is the better token: NaN first, then the higher logit, then the lower id.
fn order(a: Token, b: Token) -> Ordering {
    let by_nan = b.logit.is_nan().cmp(&a.logit.is_nan());
    b.logit.partial_cmp(&a.logit).unwrap_or(by_nan).then(a.id.cmp(&b.id))
}

/// Every token in that order, by one search of all the logits for each.
fn best_first(logits: &[f32]) -> impl Iterator<Item = Token> {
    let tokens = (0..).zip(logits).map(|(id, &logit)| Token { id, logit });
    core::iter::successors(tokens.clone().min_by(|&a, &b| order(a, b)), move |&last| {
        tokens.clone().filter(|&token| order(last, token).is_lt()).min_by(|&a, &b| order(a, b))
    })
}

/// Each row's score under the sketch.
fn estimate<'a>(
    layout: Layout,
    row: impl Fn(usize) -> &'a [u8],
    sketch: Sketch,
    hidden: &[f32],
    scores: &mut [f32],
    mut scratch: &mut [u8],
) -> Result<()> {
    let plan = Plan::new(layout, sketch)?;
    let (shape, format) = (plan.layout(), layout.kernel().format());
    let input = scratch::take(&mut scratch, shape.cols());
    let (signs, rest) = scratch.split_at_mut(shape.packed_bytes());
    let write = |index: usize, blocks: &[u8]| {
        signs[index * blocks.len()..][..blocks.len()].copy_from_slice(blocks);
        Ok(())
    };
    plan.encode(rest, |index, values| format.dequantize(row(index), values), write)?;

    let component = plan.project(scratch, hidden, input);
    Kernel::Q1_0_LUT.reference(&scratch[..shape.raw_bytes()], shape.cols(), input, scores)?;
    for (score, &weight) in scores.iter_mut().zip(component.weights) {
        *score += f32::from_ne_bytes(weight) * component.factor;
    }
    Ok(())
}
