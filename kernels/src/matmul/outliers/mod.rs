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

use core::{ops::Range, slice};

use super::backend::Task;
use super::layout::WINDOW;
use super::pieces::pieces;
use super::tokens::Output;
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

/// The second products of a coarse kernel, by its loop for one token, which covers `width` rows.
pub(super) struct Products<'a, W> {
    pub layout: Layout,
    pub activations: &'a Activations<'a>,
    pub width: usize,
    pub inner: unsafe fn(&Task<W>),
}

impl<W: Copy> Products<'_, W> {
    /// Adds the products of any outliers of `tokens` with `rows`. `weights(row, block)` gives the window of the
    /// loop's rows that starts there. It may be costly, so as many tokens share it as `ROOM` floats have sums for.
    ///
    /// # Safety
    ///
    /// The activations suit the layout, and the weights the loop. `output` starts at the first of `rows`, and holds
    /// the tokens' results for them, which nothing else is using.
    #[inline(always)]
    pub unsafe fn add<const ROOM: usize>(
        &self,
        tokens: Range<usize>,
        rows: Range<usize>,
        mut weights: impl FnMut(usize, usize) -> W,
        output: Output,
    ) {
        if let Some(first) = tokens.clone().find(|&token| self.has_outliers(token)) {
            // SAFETY: passed on from the caller.
            unsafe { self.add_some::<ROOM>(first..tokens.end, rows, &mut weights, output) };
        }
    }

    #[inline(never)]
    unsafe fn add_some<const ROOM: usize>(
        &self,
        tokens: Range<usize>,
        rows: Range<usize>,
        weights: &mut dyn FnMut(usize, usize) -> W,
        output: Output,
    ) {
        let (layout, width, mut room) = (self.layout, self.width, [0.0; ROOM]);
        let (step, prepared_stride) = (layout.window_blocks(), layout.prepared_stride());
        for tokens in pieces(tokens, (ROOM / width).min(u32::BITS as usize)) {
            let flagged = tokens
                .clone()
                .rev()
                .fold(0, |bits, token| bits << 1 | u32::from(self.has_outliers(token)));
            let flagged = || tokens.clone().enumerate().filter(|(at, _)| flagged >> at & 1 != 0);
            for first in (rows.start - rows.start % width..rows.end)
                .step_by(width)
                .take_while(|_| flagged().next().is_some())
            {
                room[..tokens.len() * width].fill(0.0);
                for (window, blocks) in pieces(0..layout.blocks(), step).enumerate() {
                    let mut known = None;
                    for (at, token) in
                        flagged().filter(|&(_, token)| self.flags(token)[window] != 0)
                    {
                        let task = Task {
                            blocks: blocks.len(),
                            prepared: self.activations.outlier_block(token, blocks.start),
                            prepared_stride,
                            output: room[at * width..][..width].as_mut_ptr(),
                            output_stride: width,
                            resume: true,
                            cpu: layout.cpu(),
                            weights: *known.get_or_insert_with(|| weights(first, blocks.start)),
                        };
                        // SAFETY: the window lies within the rows and the token, and the sums have room.
                        unsafe { (self.inner)(&task) };
                    }
                }
                let kept = first.max(rows.start)..(first + width).min(rows.end);
                for (at, token) in flagged() {
                    let results = output.at(0, kept.start - rows.start).token(token);
                    // SAFETY: these are some of `rows`.
                    let results = unsafe { slice::from_raw_parts_mut(results, kept.len()) };
                    for (result, &sum) in
                        results.iter_mut().zip(&room[at * width + kept.start - first..])
                    {
                        *result = merged(*result, sum);
                    }
                }
            }
        }
    }

    fn flags(&self, token: usize) -> &[u8] {
        // SAFETY: `add` takes only tokens of the batch, which has been prepared with a flag for each window.
        unsafe {
            slice::from_raw_parts(self.activations.outlier_flags(token), self.layout.windows())
        }
    }

    fn has_outliers(&self, token: usize) -> bool {
        self.flags(token).iter().any(|&flag| flag != 0)
    }
}

/// Adds a row's two results. Whatever is not finite becomes NaN, because the reference also multiplies
/// the windows without outliers, whose zeros make NaN of an infinite weight.
fn merged(rest: f32, outliers: f32) -> f32 {
    let sum = rest + outliers;
    if sum.is_finite() { sum } else { f32::NAN }
}
