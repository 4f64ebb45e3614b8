//! The size and layout of the caller's scratch memory.

use core::slice;

use super::Attention;
use super::inputs::Call;
use super::loops::{BLEND_BLOCK, STAGE_KEYS, STAGE_ROWS};
use super::numerics::RUN;
use super::selection::Selection;
use super::source::room_for_copies;
use super::sums::Sums;
use crate::error::{Result, at_least};
use crate::simd::CHUNK;

/// The rows that are worked on together: enough to hide the cost of streaming the cache, few enough for
/// their queries to stay in L1.
pub(super) const SET_ROWS: usize = 32;
/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// The working memory of one set of rows. Each array of floats starts on a cache line.
pub(super) struct Scratch<'a> {
    /// The prepared queries, [`query_stride`] apart.
    pub queries: &'a mut [f32],
    pub sums: Sums<'a>,
    /// The scores, and later the weights, of each row, each at its key's number.
    pub scores: &'a mut [f32],
    /// For each row, the keys that it keeps.
    pub kept: &'a mut [u32],
    /// For the row whose softmax is being taken, its part of the mask, and then the estimate of each key's weight.
    pub estimates: &'a mut [f32],
    /// For that row, two bit sets of keys: those that it keeps, and those that `mass` is unsure of.
    pub bits: &'a mut [u16],
    pub selection: Selection<'a>,
    /// Copies of cache rows; see `source.rs`.
    pub copies: &'a mut [u8],
    /// The distance between the rows of `scores`, and of `kept`.
    pub stride: usize,
}

/// The distance between rows of scores. It has a chunk to spare, as tiles and prefetches overrun the last
/// key. It is an odd number of chunks, as rows that lie a power of two apart would fight over cache sets.
fn stride(positions: usize) -> usize {
    positions.next_multiple_of(2 * CHUNK) + CHUNK
}

/// The distance between prepared queries. It is an odd number of chunks, for the sake of the cache sets.
pub(super) fn query_stride(shape: Attention) -> usize {
    shape.head_size.next_multiple_of(CHUNK) | CHUNK
}

/// The length of each array in units of four bytes, in the order in which [`Scratch::new`] names them.
fn lengths(shape: Attention, positions: usize, batch: usize) -> [usize; 12] {
    let rows = batch.saturating_mul(shape.heads).min(SET_ROWS);
    let [key, value] = [shape.head_size, shape.value_size].map(|size| size.next_multiple_of(CHUNK));
    let totals = if positions > RUN { rows * value } else { 0 };
    let (stride, stage) = (stride(positions), (STAGE_KEYS * key).max(STAGE_ROWS * value));
    [
        rows * query_stride(shape),
        rows * value,
        totals,
        rows * BLEND_BLOCK,
        stage,
        rows * stride,
        rows * stride,
        room_for_copies(positions) * key.max(value),
        stride,
        positions,
        stride / CHUNK,
        positions.div_ceil(2 * CHUNK),
    ]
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
            let [queries, running, totals, factors, stage, scores, kept, copies, rest @ ..] =
                lengths(call.shape, positions, call.batch).map(|len| {
                    let array = slice::from_raw_parts_mut(next, len);
                    next = next.add(len);
                    array
                });
            let [estimates, cache_rows, bits, selected_bits] = rest;
            let (bits_of_set, loops) = (cast(selected_bits), super::loops_of(call.shape.cpu));
            let sums_stride = call.shape.value_size.next_multiple_of(CHUNK);
            Ok(Self {
                queries,
                sums: Sums { loops, running, totals, stride: sums_stride, factors, stage },
                scores,
                kept: cast(kept),
                estimates,
                bits: cast(bits),
                selection: Selection { bits: bits_of_set, cache_rows: cast(cache_rows), len: 0 },
                copies: cast(copies),
                stride: stride(positions),
            })
        }
    }
}

/// # Safety
///
/// Any bytes must be a value of both types, and `To` must have no more bytes than `From`.
pub(super) unsafe fn cast<From, To>(from: &mut [From]) -> &mut [To] {
    // SAFETY: the same memory and lifetime, at an alignment that is no stricter.
    unsafe {
        slice::from_raw_parts_mut(from.as_mut_ptr().cast(), size_of_val(from) / size_of::<To>())
    }
}
