//! Keeps a few huge activations from coarsening all the others.
//!
//! Some kernels round many activations with one scale, and real models have single ones that are
//! hundreds of times the rest. A product is linear, so a token that has such outliers is multiplied as
//! two: one without them, and one of them alone, of which only the windows that hold any are prepared
//! and multiplied.

use core::ops::Range;

use super::backend::{MAX_TILE_ROWS, Task, Tiles};
use crate::error::{self, Result};
use crate::{Activations, Cpu, Kernel, Layout};

/// The activations that are compared with each other. A row's last window may be shorter.
const WINDOW: usize = 256;
/// An outlier is over this many times its window's mean magnitude.
const RATIO: f32 = 32.0;

pub(super) fn window_blocks(layout: Layout) -> usize {
    (WINDOW / layout.kernel().0.format.block_len).max(1)
}

/// The windows in a row.
pub(super) fn windows(layout: Layout) -> usize {
    layout.blocks().div_ceil(window_blocks(layout))
}

/// The magnitude above which a value of `window` is an outlier, if it has one. A window with a value
/// that is not finite has none.
fn limit(window: &[f32]) -> Option<f32> {
    let (mut sums, mut largest) = ([0.0; 8], [0.0; 8]);
    for group in window.as_chunks::<8>().0 {
        for (lane, magnitude) in group.map(f32::abs).into_iter().enumerate() {
            sums[lane] += magnitude;
            largest[lane] = if magnitude > largest[lane] { magnitude } else { largest[lane] };
        }
    }
    let limit = sums.iter().sum::<f32>() * (RATIO / window.len() as f32);
    largest.iter().any(|&largest| largest > limit).then_some(limit)
}

/// Prepares `input`, which is whole windows of `token` from block `first` on.
///
/// # Safety
///
/// The activations protect outliers, and nothing else is using these windows' place in them.
pub(super) unsafe fn prepare(
    activations: &Activations<'_>,
    token: usize,
    first: usize,
    input: &[f32],
) {
    let layout = activations.layout();
    let step = window_blocks(layout);
    for (window, values) in (first / step..).zip(input.chunks(WINDOW)) {
        let (limit, (main, prepare)) = (limit(values), activations.block(token, window * step));
        // SAFETY: the layout's `Cpu` proves the tier, a window is whole blocks, and the caller vouches
        // for its flag and its two places.
        unsafe {
            activations.outlier_flags(token).add(window).write(limit.is_some().into());
            let Some(limit) = limit else {
                prepare(layout.cpu(), values, main);
                continue;
            };
            let kept = &mut [0.0; WINDOW][..values.len()];
            let apart = activations.outlier_block(token, window * step);
            for (outliers, to, prepare) in
                [(false, main, prepare), (true, apart, layout.backend().prepare)]
            {
                for (kept, &value) in kept.iter_mut().zip(values) {
                    *kept = if (value.abs() > limit) == outliers { value } else { 0.0 };
                }
                prepare(layout.cpu(), kept, to);
            }
        }
    }
}

/// Adds the products of `token`'s outliers, if it has any, with `rows` of the tiles in `bytes`.
///
/// # Safety
///
/// The activations protect outliers and suit `layout`, `bytes` holds every tile with one of `rows`,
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
        unsafe { core::slice::from_raw_parts(activations.outlier_flags(token), windows(layout)) };
    if flags.iter().all(|&flag| flag == 0) {
        return;
    }
    let (step, block_bytes) = (window_blocks(layout), layout.kernel().0.format.block_bytes);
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

/// With NaN for whatever is not finite, it does not matter whether the outliers' zeros ever met a weight
/// that is not finite.
fn merged(main: f32, outliers: f32) -> f32 {
    let sum = main + outliers;
    if sum.is_finite() { sum } else { f32::NAN }
}

impl Kernel {
    /// Whether one huge activation makes it round the others more coarsely than ggml does, so that
    /// [`Layout::protect_outliers`] has an effect.
    #[must_use]
    pub fn needs_outlier_protection(self) -> bool {
        (self.0.backend)(Cpu::SCALAR).form.coarse
    }

    /// [`Kernel::reference`] for a layout that [protects outliers](Layout::protect_outliers). `scratch`
    /// has room for one token.
    ///
    /// # Errors
    ///
    /// As for [`Kernel::reference`], and [`Error::TooSmall`](crate::Error::TooSmall) if `scratch` is
    /// shorter than `cols`.
    pub fn protected_reference(
        self,
        weights: &[u8],
        cols: usize,
        input: &[f32],
        output: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<()> {
        error::at_least("scratch", scratch.len(), cols)?;
        self.reference(weights, cols, input, output)?;
        if !self.needs_outlier_protection() || output.is_empty() {
            return Ok(());
        }
        let (row_bytes, scratch) = (self.0.format.row_bytes(cols)?, &mut scratch[..cols]);
        for (token, results) in input.chunks(cols).zip(output.chunks_mut(weights.len() / row_bytes))
        {
            if select(token, true, scratch) == 0 {
                continue;
            }
            (self.0.reference)(weights, scratch, results);
            select(token, false, scratch);
            for (weights, results) in
                weights.chunks(row_bytes.saturating_mul(64)).zip(results.chunks_mut(64))
            {
                let main = &mut [0.0; 64][..results.len()];
                (self.0.reference)(weights, scratch, main);
                for (result, main) in results.iter_mut().zip(main) {
                    *result =
                        Some(*main + *result).filter(|sum| sum.is_finite()).unwrap_or(f32::NAN);
                }
            }
        }
        Ok(())
    }
}

/// The definition: copies either the outliers of `token` or the rest, with zeros in between, and counts
/// the outliers. A window's magnitudes are added in eight interleaved chains.
fn select(token: &[f32], outliers: bool, selected: &mut [f32]) -> usize {
    let mut count = 0;
    for (window, selected) in token.chunks(WINDOW).zip(selected.chunks_mut(WINDOW)) {
        let chain = |first: usize| window[first..].iter().step_by(8).map(|x| x.abs()).sum::<f32>();
        let limit = (0..8).map(chain).sum::<f32>() * (RATIO / window.len() as f32);
        for (selected, &value) in selected.iter_mut().zip(window) {
            let is_outlier = value.abs() > limit;
            *selected = if is_outlier == outliers { value } else { 0.0 };
            count += usize::from(is_outlier);
        }
    }
    count
}
