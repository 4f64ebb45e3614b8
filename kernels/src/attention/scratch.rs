//! The size and layout of the caller's scratch memory.

use core::slice;

use super::Attention;
use super::inputs::Call;
use super::loops::{Query, STAGE_ROWS};
use crate::error::{Result, at_least};
use crate::simd::CHUNK;

/// The rows that are worked on together: enough to hide the cost of streaming the cache, few enough for
/// their queries to stay in L1.
pub(super) const SET_ROWS: usize = 32;
/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// The working memory of one set of rows. Each array starts on a cache line.
pub(super) struct Scratch<'a> {
    pub queries: &'a mut [Query],
    /// The weighted sum of V rows for each row.
    pub sums: &'a mut [f32],
    pub stage: &'a mut [f32],
    /// The scores, and later the weights, of each row.
    pub scores: &'a mut [f32],
    /// For each row, the keys that it keeps.
    pub kept: &'a mut [u32],
    /// For the row in hand, the estimate of each key's weight.
    pub estimates: &'a mut [f32],
    /// For the row in hand, two sets of keys.
    pub bits: &'a mut [u16],
    /// The distance between the rows of `scores`, and of `kept`.
    pub stride: usize,
}

/// An odd number of chunks, with at least one to spare: tiles and prefetches overrun the last key,
/// and rows that lie a power of two apart would fight over cache sets.
fn stride(positions: usize) -> usize {
    positions.next_multiple_of(2 * CHUNK) + CHUNK
}

/// The length of each array, in units of four bytes.
fn lengths(shape: Attention, positions: usize, batch: usize) -> [usize; 7] {
    let rows = batch.saturating_mul(shape.heads).min(SET_ROWS);
    let queries = rows * size_of::<Query>() / 4;
    let [sums, stage] = [rows, STAGE_ROWS].map(|rows| rows * shape.head_size);
    let stride = stride(positions);
    [queries, sums, stage, rows * stride, rows * stride, stride, stride / CHUNK]
}

pub(super) fn bytes(shape: Attention, positions: usize, batch: usize) -> usize {
    ALIGNMENT + 4 * lengths(shape, positions, batch).iter().sum::<usize>()
}

impl<'a> Scratch<'a> {
    pub fn new(call: &Call<'_>, scratch: &'a mut [u8]) -> Result<Self> {
        let positions = call.inputs.positions;
        at_least("scratch", scratch.len(), bytes(call.shape, positions, call.batch))?;
        let padding = scratch.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let mut next = scratch[padding..].as_mut_ptr().cast::<f32>();
        // SAFETY: the arrays are aligned, follow each other inside the length just checked, and are of
        // types for which any bytes are a value.
        unsafe {
            let arrays = lengths(call.shape, positions, call.batch).map(|len| {
                let array = slice::from_raw_parts_mut(next, len);
                next = next.add(len);
                array
            });
            let [queries, sums, stage, scores, kept, estimates, bits] = arrays;
            let queries = queries.as_chunks_mut().0;
            let kept = slice::from_raw_parts_mut(kept.as_mut_ptr().cast(), kept.len());
            let bits = slice::from_raw_parts_mut(bits.as_mut_ptr().cast(), 2 * bits.len());
            Ok(Self {
                queries,
                sums,
                stage,
                scores,
                kept,
                estimates,
                bits,
                stride: stride(positions),
            })
        }
    }
}
