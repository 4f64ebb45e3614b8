//! Blocks of 256 columns in plain Rust. A block's weights are widened to words once, for up to four tokens,
//! and multiplied by a loop that compilers know how to vectorize.
//!
//! ```text
//! one block of a tile   | row 0's raw block | row 1's | row 2's | row 3's |
//! ```

use core::slice;

use super::rounding::{LongGroup, WideGroup, long_backend};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task, Tiles, loops};
use crate::simd::{Scalar, arch::VECTORIZES_WORDS};

pub(super) const ROWS: usize = 4;

/// The sum of a block's widened products with one token's activations.
pub(crate) type Dot = fn(&[u8], &LongGroup<WideGroup>) -> i32;

pub(crate) trait Widen {
    const BYTES: usize;
    /// A quicker way for a single token, which does not store the weights.
    const DIRECT: Option<Dot> = None;

    fn widen(block: &[u8], weights: &mut [i16; 256]);
    /// A block's share of an output, before the activation scale. `sum` is that of its widened products.
    fn term(block: &[u8], sum: i32, activations: &LongGroup<WideGroup>) -> f32;
}

pub(crate) const fn backend<W: Widen>() -> Backend {
    long_backend::<Scalar, WideGroup, false>(Some(tiles::<W>(loops!(packed<W>, up to 4))))
}

/// The backend of a format that is never packed, and whose scales have the range of an f32.
pub(crate) const fn raw_backend<W: Widen>() -> Backend {
    let raw = Some(Raw { rows: ROWS, mul: loops!(raw<W>, up to 8) });
    Backend { raw, ..long_backend::<Scalar, WideGroup, true>(None) }
}

/// The tile that is drawn above, which the scalar tier has for every dot format.
pub(super) const fn tiles<W: Widen>(mul: &'static [unsafe fn(&Task<*const u8>)]) -> Tiles {
    Tiles {
        rows: ROWS,
        write_row: |raw, row, tile| copy(W::BYTES, raw, 1, &mut tile[row * W::BYTES..], ROWS),
        read_row: |tile, row, raw| copy(W::BYTES, &tile[row * W::BYTES..], ROWS, raw, 1),
        write_tile: None,
        mul,
        parts: 1,
        expanded: None,
    }
}

/// Copies every `from_step`th block of that size to every `to_step`th.
#[inline(never)]
fn copy(size: usize, from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
    for (from, to) in from.chunks(size * from_step).zip(to.chunks_mut(size * to_step)) {
        to[..size].copy_from_slice(&from[..size]);
    }
}

unsafe fn packed<W: Widen, const TOKENS: usize>(task: &Task<*const u8>) {
    let block = |row, index| task.weights.wrapping_add((index * ROWS + row) * W::BYTES);
    // SAFETY: passed on from the driver. That is how a tile's blocks lie.
    unsafe { multiply::<W, _>(task, TOKENS, &block) }
}

unsafe fn raw<W: Widen, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the driver.
    unsafe { multiply::<W, _>(task, TOKENS, &|row, index| task.weights[row].add(index * W::BYTES)) }
}

/// `block(row, index)` is where one of the task's blocks lies.
#[inline(never)]
unsafe fn multiply<W: Widen, T>(
    task: &Task<T>,
    tokens: usize,
    block: &dyn Fn(usize, usize) -> *const u8,
) {
    let (mut weights, direct) = ([0; 256], W::DIRECT.filter(|_| tokens == 1));
    // SAFETY: the task has `blocks` blocks of each row, as many groups of each token, and their outputs.
    unsafe {
        (0..tokens).filter(|_| !task.resume).for_each(|at| task.output(at).write_bytes(0, ROWS));
        for at in 0..task.blocks * ROWS {
            let block = slice::from_raw_parts(block(at % ROWS, at / ROWS), W::BYTES);
            if direct.is_none() {
                W::widen(block, &mut weights);
            }
            for token in 0..tokens {
                let long = &*task.token::<LongGroup<WideGroup>>(token).add(at / ROWS);
                let sum = match direct {
                    Some(direct) => direct(block, long),
                    None => dot(&weights, &long.groups),
                };
                let term = W::term(block, sum, long);
                *task.output(token).add(at % ROWS) += term * long.groups[0].scale;
            }
        }
    }
}

/// The function stands alone, so that the compiler finds whatever multiply-add of pairs the target has.
#[inline(never)]
fn dot(weights: &[i16; 256], groups: &[WideGroup; 8]) -> i32 {
    const SUMS: usize = if VECTORIZES_WORDS { 32 } else { 1 };
    let mut sums = [0; SUMS];
    #[allow(clippy::modulo_one)]
    for (weights, group) in weights.as_chunks::<32>().0.iter().zip(groups) {
        for at in 0..32 {
            sums[at % SUMS] += i32::from(weights[at]) * i32::from(group.quants[at]);
        }
    }
    sums.iter().sum()
}
