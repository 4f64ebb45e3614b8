//! Runs a kernel's inner loops over a whole matrix: cache blocking, token groups and partial tiles.

use core::{mem::MaybeUninit, ops::Range, ptr};

use super::backend::{MAX_RAW_ROWS, MAX_TILE_ROWS, MAX_TOKENS, Raw, Task, Tiles};
use crate::{Activations, Cpu, Layout, Matrix, Tier};

/// The least tokens in a band, however wide they are. They repay reading the weights again.
const BAND_TOKENS: usize = 24;

/// Where results go: row `r` of token `t` is at `start + t × stride + r`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Output {
    pub start: *mut f32,
    pub stride: usize,
}

impl Output {
    pub fn at(self, token: usize, row: usize) -> Self {
        Self { start: self.start.wrapping_add(token * self.stride + row), ..self }
    }
}

/// The rows that one call of an inner loop covers.
pub(super) fn rows_at_once(weights: &Matrix<&[u8]>) -> usize {
    match (weights.tiles(), &weights.layout().backend().raw) {
        (Some(tiles), _) => tiles.rows,
        (None, raw) => raw.as_ref().map_or(1, |raw| raw.rows),
    }
}

/// # Safety
///
/// The conditions of `Product::new`.
pub(super) unsafe fn multiply(weights: Matrix<&[u8]>, activations: &Activations, output: Output) {
    let layout = weights.layout();
    let (bytes, rows) = (weights.into_storage(), weights.rows());
    if rows == 0 {
        return;
    }
    if let Some(tiles) = weights.tiles() {
        let wanted = weights.skipped()..weights.skipped() + rows;
        // SAFETY: passed on from the caller.
        unsafe { multiply_tiles(layout, tiles, bytes, wanted, activations, output) }
    } else if let Some(raw) = &layout.backend().raw {
        let row_bytes = layout.row_bytes();
        let row = |index| bytes.as_ptr().wrapping_add(index * row_bytes);
        // SAFETY: passed on from the caller; the storage holds `rows` whole rows.
        unsafe { multiply_rows(layout, raw, rows, row, activations, output) }
    }
}

/// Multiplies the `wanted` rows of the tiles in `bytes`, the first of them to row 0 of `output`.
///
/// # Safety
///
/// `bytes` holds every tile with a wanted row; otherwise the conditions of `Product::new`.
unsafe fn multiply_tiles(
    layout: Layout,
    tiles: &Tiles,
    bytes: &[u8],
    wanted: Range<usize>,
    activations: &Activations,
    output: Output,
) {
    let (blocks, row_bytes) = (layout.blocks(), layout.row_bytes());
    let (prepared_bytes, prepared_stride) =
        (layout.backend().prepared_bytes, layout.prepared_stride());
    let tile_block_bytes = tiles.rows * layout.kernel().0.format.block_bytes;

    for (band, panel) in bands_and_panels(layout, activations.batch(), wanted.end, tiles.rows) {
        for tokens in even_pieces(band.clone(), tiles.mul.len()) {
            let prepared = activations.tokens_from(tokens.start);
            let strip_blocks = strip_blocks(
                layout.cpu(),
                tokens.len() * prepared_bytes,
                tile_block_bytes,
                tokens.start == band.start,
            );
            // A lone tile waits for the activations, which are best read in order.
            let strip_blocks = strip_blocks.filter(|_| panel.len() > tiles.rows).unwrap_or(blocks);
            for strip in even_pieces(0..blocks, strip_blocks) {
                for first in panel.clone().step_by(tiles.rows) {
                    let rows = first.max(wanted.start)..(first + tiles.rows).min(wanted.end);
                    let task = Task {
                        blocks: strip.len(),
                        prepared: prepared[strip.start * prepared_bytes..].as_ptr(),
                        prepared_stride,
                        output: output.at(tokens.start, rows.start - wanted.start).start,
                        output_stride: output.stride,
                        resume: strip.start > 0,
                        cpu: layout.cpu(),
                        weights: bytes[first * row_bytes + strip.start * tile_block_bytes..]
                            .as_ptr(),
                    };
                    let lanes = rows.start - first..rows.end - first;
                    // SAFETY: the tile, the strip and the tokens are in bounds, and the output has
                    // room for `rows`.
                    unsafe { run(tiles.mul, tokens.len(), &task, tiles.rows, lanes) };
                }
            }
        }
    }
}

/// The blocks whose activations a whole panel meets before the next, so that they stay in the L1
/// cache; `None` for whole rows. The sizes are those of one block, for some tokens and for a tile.
fn strip_blocks(cpu: Cpu, prepared: usize, weights: usize, first_tokens: bool) -> Option<usize> {
    let fitting = match cpu.tier() {
        // A load of activations feeds four vectors there, so L2 keeps up and strips only add work.
        Tier::Avx512 => 0,
        // An in-order core waits for every miss. Tables are a large share of what it reads, and stay
        // only if the weights that pass between two uses fit beside them.
        tier if tier != Tier::Avx2 && 3 * prepared >= weights => {
            cpu.l1_bytes() / 8 * 7 / (prepared + weights)
        }
        // The first tokens wait for the weights to come from memory, which are best read in order.
        _ if first_tokens => 0,
        _ => cpu.l1_bytes() / 8 * 5 / prepared,
    };
    // Strips of one block would spend more on reloading the outputs than they save.
    (fitting > 1).then_some(fitting)
}

/// Multiplies `count` raw rows, the `i`th of which starts at `row(i)`.
///
/// # Safety
///
/// Each of those pointers is to a whole row of `layout`; otherwise the conditions of `Product::new`.
pub(crate) unsafe fn multiply_rows(
    layout: Layout,
    raw: &Raw,
    count: usize,
    row: impl Fn(usize) -> *const u8,
    activations: &Activations,
    output: Output,
) {
    let (blocks, prepared_stride) = (layout.blocks(), layout.prepared_stride());
    let mut task = Task {
        blocks,
        prepared: ptr::null(),
        prepared_stride,
        output: output.start,
        output_stride: output.stride,
        resume: false,
        cpu: layout.cpu(),
        weights: [ptr::null(); MAX_RAW_ROWS],
    };
    for (band, panel) in bands_and_panels(layout, activations.batch(), count, raw.rows) {
        for tokens in even_pieces(band, raw.mul.len()) {
            task.prepared = activations.tokens_from(tokens.start).as_ptr();
            for rows in pieces(panel.clone(), raw.rows) {
                task.output = output.at(tokens.start, rows.start).start;
                for (lane, start) in task.weights[..raw.rows].iter_mut().enumerate() {
                    *start = row((rows.start + lane).min(rows.end - 1));
                }
                // SAFETY: every pointer is to one of the caller's rows, the tokens are in bounds,
                // and the output has room for `rows`.
                unsafe { run(raw.mul, tokens.len(), &task, raw.rows, 0..rows.len()) };
            }
        }
    }
}

/// Runs the loop for `tokens` tokens, which computes `width` rows, and keeps those in `lanes`.
///
/// # Safety
///
/// The task is valid for that loop, except that its output has only `lanes.len()` rows.
#[inline(always)]
unsafe fn run<W: Copy>(
    loops: &[unsafe fn(&Task<W>)],
    tokens: usize,
    task: &Task<W>,
    width: usize,
    lanes: Range<usize>,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        if lanes.len() == width {
            loops[tokens - 1](task);
        } else {
            run_partial(loops[tokens - 1], tokens, task, width, lanes);
        }
    }
}

/// [`run`] by way of a buffer on the stack, so that a partial tile stays on the vector path.
#[inline(never)]
unsafe fn run_partial<W: Copy>(
    inner: unsafe fn(&Task<W>),
    tokens: usize,
    task: &Task<W>,
    width: usize,
    lanes: Range<usize>,
) {
    let mut buffer = [MaybeUninit::<f32>::uninit(); MAX_TOKENS * MAX_TILE_ROWS];
    let buffer = &mut buffer[..tokens * width];
    buffer.fill(MaybeUninit::new(0.0));
    let whole = Output { start: buffer.as_mut_ptr().cast(), stride: width };
    let kept = Output { start: task.output, stride: task.output_stride };
    let copy = |from: Output, to: Output| {
        for token in 0..tokens {
            let (from, to) = (from.at(token, 0).start, to.at(token, 0).start);
            // SAFETY: the buffer and the output each have `lanes.len()` values there.
            unsafe { ptr::copy_nonoverlapping(from, to, lanes.len()) };
        }
    };
    if task.resume {
        copy(kept, whole.at(0, lanes.start));
    }
    // SAFETY: the buffer has `width` rows for each token, and the caller vouches for the rest.
    unsafe { inner(&Task { output: whole.start, output_stride: width, ..*task }) };
    copy(whole.at(0, lanes.start), kept);
}

/// Each band of tokens with each panel of rows. A panel is a multiple of `step` rows, and enough of
/// them to repay loading a strip. A band takes half of the L2 cache, and a panel a quarter.
fn bands_and_panels(
    layout: Layout,
    batch: usize,
    rows: usize,
    step: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let (tokens, panel_rows) = match batch {
        1 => (1, usize::MAX),
        _ => (
            (layout.cpu().l2_bytes() / 2 / layout.prepared_stride()).max(BAND_TOKENS),
            (layout.cpu().l2_bytes() / 4 / layout.row_bytes() / step).max(4) * step,
        ),
    };
    // A few tokens over do not get a band of their own.
    let most = if batch < 2 * tokens { batch.max(1) } else { tokens };
    even_pieces(0..batch, most)
        .flat_map(move |band| pieces(0..rows, panel_rows).map(move |panel| (band.clone(), panel)))
}

/// `range` in pieces of `len`, the last perhaps shorter.
fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(len).map(move |start| start..start + len.min(end - start))
}

/// `range` in the fewest pieces of at most `most`, whose lengths differ by at most one.
fn even_pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(most);
    let (short, longer) = (range.len() / count.max(1), range.len() % count.max(1));
    let start = move |piece: usize| range.start + piece * short + piece.min(longer);
    (0..count).map(move |piece| start(piece)..start(piece + 1))
}
