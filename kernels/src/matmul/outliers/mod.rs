//! Keeps a few huge activations from coarsening all the others.
//!
//! The 2-bit table kernels, and those that round 256 activations with one scale, are *coarse*: a single
//! activation that is hundreds of times the rest, as real models have, would leave the others only a few
//! levels. A product is linear, so a token that has such outliers is multiplied as two:
//!
//! ```text
//! token      |  1  -2  900   1 |  2   0  -1   1 |     two windows (of 4 here, of 256 in truth)
//! the rest   |  1  -2    0   1 |  2   0  -1   1 |     prepared and multiplied as usual
//! outliers   |  0   0  900   0 |  not prepared  |     multiplied afterwards, and added
//! flags      |        1        |        0       |     one byte for each window
//! ```
//!
//! A token without outliers pays only for the [`search`], one pass over its activations.

mod search;

use core::ops::Range;

use super::backend::{MAX_TILE_ROWS, Task, Tiles};
use super::layout::WINDOW;
use crate::{Activations, Layout};

/// Prepares `input`, which is whole windows of `token` from block `first` on.
///
/// # Safety
///
/// The kernel is coarse, and nothing else is using these windows' place in the activations.
pub(super) unsafe fn prepare(
    activations: &Activations<'_>,
    token: usize,
    first: usize,
    input: &[f32],
) {
    let layout = activations.layout();
    let step = layout.window_blocks();
    let flags = activations.outlier_flags(token).wrapping_add(first / step);
    // Windows without outliers wait, so that each run of them is prepared by one call.
    let mut waiting = 0;
    let prepare_run = |windows: Range<usize>| {
        if !windows.is_empty() {
            let values = &input[windows.start * WINDOW..input.len().min(windows.end * WINDOW)];
            let (place, prepare) = activations.block(token, first + windows.start * step);
            // SAFETY: the layout's `Cpu` proves the tier, windows are whole blocks, and the caller
            // vouches for their place.
            unsafe { prepare(layout.cpu(), values, place) };
        }
    };
    for (window, values) in input.chunks(WINDOW).enumerate() {
        let limit = search::limit(layout.cpu(), values);
        // SAFETY: there is a flag for each window, and the caller vouches for this one's.
        unsafe { flags.add(window).write(limit.is_some().into()) };
        if let Some(limit) = limit {
            prepare_run(waiting..window);
            waiting = window + 1;
            // SAFETY: passed on from the caller.
            unsafe { prepare_apart(activations, token, first + window * step, values, limit) };
        }
    }
    prepare_run(waiting..input.len().div_ceil(WINDOW));
}

/// Prepares the window that starts at `block` twice: without the values over `limit`, and with them alone.
///
/// # Safety
///
/// As for [`prepare`].
#[inline(never)]
unsafe fn prepare_apart(
    activations: &Activations<'_>,
    token: usize,
    block: usize,
    values: &[f32],
    limit: f32,
) {
    let (layout, kept) = (activations.layout(), &mut [0.0; WINDOW][..values.len()]);
    let apart = (activations.outlier_block(token, block), layout.backend().prepare);
    for (outliers, (place, prepare)) in [(false, activations.block(token, block)), (true, apart)] {
        for (kept, &value) in kept.iter_mut().zip(values) {
            // Finite magnitudes are ordered as their bits are, and ARMv7 compares integers faster.
            let is_outlier = value.abs().to_bits() > limit.to_bits();
            *kept = if is_outlier == outliers { value } else { 0.0 };
        }
        // SAFETY: the layout's `Cpu` proves the tier, a window is whole blocks, and the caller vouches
        // for both of its places.
        unsafe { prepare(layout.cpu(), kept, place) };
    }
}

/// Adds the products of `token`'s outliers, if it has any, with `rows` of the tiles in `bytes`.
///
/// # Safety
///
/// The kernel is coarse, the activations suit `layout`, `bytes` holds every tile with one of `rows`,
/// and `output` holds the token's results for them, which nothing else is using.
pub(super) unsafe fn add(
    layout: Layout,
    tiles: &Tiles,
    bytes: &[u8],
    rows: Range<usize>,
    activations: &Activations<'_>,
    token: usize,
    output: *mut f32,
) {
    // SAFETY: there is a flag for each window, and the preparation has ended.
    let flags =
        unsafe { core::slice::from_raw_parts(activations.outlier_flags(token), layout.windows()) };
    if flags.iter().all(|&flag| flag == 0) {
        return;
    }
    let (step, block_bytes) = (layout.window_blocks(), layout.kernel().0.format.block_bytes);
    let mut sums = [0.0; MAX_TILE_ROWS];
    for first in (rows.start - rows.start % tiles.rows..rows.end).step_by(tiles.rows) {
        let flagged = (0..).step_by(step).zip(flags).filter(|(_, flag)| **flag != 0);
        for (index, (block, _)) in flagged.enumerate() {
            let task = Task {
                blocks: step.min(layout.blocks() - block),
                prepared: activations.outlier_block(token, block),
                prepared_stride: layout.prepared_stride(),
                output: sums.as_mut_ptr(),
                output_stride: tiles.rows,
                resume: index > 0,
                cpu: layout.cpu(),
                weights: bytes[first * layout.row_bytes() + block * tiles.rows * block_bytes..]
                    .as_ptr(),
            };
            // SAFETY: the window lies within the tile and the token, and `sums` has room for a tile.
            unsafe { tiles.mul[0](&task) };
        }
        let kept = first.max(rows.start)..(first + tiles.rows).min(rows.end);
        // SAFETY: these are some of `rows`.
        let results = unsafe {
            core::slice::from_raw_parts_mut(output.add(kept.start - rows.start), kept.len())
        };
        for (result, &sum) in results.iter_mut().zip(&sums[kept.start - first..]) {
            *result = merged(*result, sum);
        }
    }
}

/// Adds a row's two results. Whatever is not finite becomes NaN, because the reference also multiplies
/// the windows without outliers, whose zeros make NaN of an infinite weight.
fn merged(rest: f32, outliers: f32) -> f32 {
    let sum = rest + outliers;
    if sum.is_finite() { sum } else { f32::NAN }
}
