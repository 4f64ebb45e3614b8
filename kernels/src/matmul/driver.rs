//! Runs a kernel's inner loops over a whole matrix, in an order that keeps their operands in the caches.
//!
//! ```text
//! for each band of tokens                          their prepared activations take half of L2
//!     for each panel of rows                       its weights take a quarter of L2
//!         for each group of the band's tokens      as many as one inner loop takes
//!             for each span of blocks              the group's activations for it stay in L1
//!                 for each tile of the panel:      inner loop
//! ```
//!
//! Where a tier can, most tokens of a long batch go [another way](expanded), and so does any batch of a
//! [codebook](super::expanded_rows) format. A partial tile goes through a buffer on the stack, so there is no scalar tail.

use core::{array, mem::MaybeUninit, ops::Range, ptr};

use super::backend::{Backend, MAX_RAW_ROWS, MAX_TILE_ROWS, MAX_TOKENS, Raw, Task, Tiles};
use super::pieces::{even_pieces, pieces};
use super::tokens::Output;
use super::{expanded, outliers};
use crate::simd::{arch::IS_X86, prefetch};
use crate::{Activations, Cpu, Layout, Matrix, Tier};

/// The least tokens in a band, however large their activations are. Each band reads all the weights again,
/// and fewer tokens would not repay that.
const BAND_TOKENS: usize = 24;
/// The results of the widest inner loop.
const BUFFERED: usize = MAX_TOKENS * MAX_TILE_ROWS;

/// The rows that one call of an inner loop covers.
pub(super) fn rows_at_once(weights: &Matrix<&[u8]>) -> usize {
    match (weights.tiles(), weights.layout().backend()) {
        (Some(tiles), _) => tiles.rows,
        (None, Backend { expansion: Some(loops), .. }) => loops.rows,
        (None, Backend { raw, .. }) => raw.as_ref().map_or(1, |raw| raw.rows),
    }
}

/// # Safety
///
/// The activations suit the weights, whose storage is long enough. For each token, the `rows` values
/// at its place in `output` are valid, distinct and this call's alone.
pub(super) unsafe fn multiply(weights: Matrix<&[u8]>, activations: &Activations, output: Output) {
    let layout = weights.layout();
    let (bytes, rows) = (weights.into_storage(), weights.rows());
    if rows == 0 {
        return;
    }
    // None of the three is inlined, so that each has only its own frame on the stack.
    if let Some(tiles) = weights.tiles() {
        let wanted = weights.skipped()..weights.skipped() + rows;
        // SAFETY: passed on from the caller.
        unsafe { multiply_tiles(layout, tiles, bytes, wanted, activations, output) }
    } else if let Some(loops) =
        layout.backend().expansion.as_ref().filter(|_| activations.batch() > 1)
    {
        // SAFETY: passed on from the caller.
        unsafe { (loops.multiply)(layout, loops, bytes, activations, output) }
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
/// `bytes` holds every tile with a wanted row; otherwise the conditions of [`multiply`].
#[inline(never)]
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
    let paired = usize::from(layout.pairs_tokens());

    let done = expanded::loops(layout, activations.batch()).map_or(0, |loops| {
        // SAFETY: passed on from the caller.
        unsafe {
            expanded::multiply(layout, (tiles, loops), bytes, wanted.clone(), activations, output)
        }
    });

    for (band, panel) in bands_and_panels(layout, activations, wanted.end, tiles.rows) {
        for (tokens, inner) in
            token_groups(band.start.max(done).min(band.end)..band.end, paired, tiles.mul)
        {
            let block_step = tokens.len().min(1 + paired) * prepared_bytes;
            let prepared = activations.start().wrapping_add(tokens.start * prepared_stride);
            let output = output.at(tokens.start, 0);
            let (group, is_first) = (tokens.len() * prepared_bytes, tokens.start == band.start);
            let span_blocks = span_blocks(layout.cpu(), group, tile_block_bytes, is_first);
            // With one tile, a span would be read only once, and whole rows are faster.
            let span_blocks = span_blocks.filter(|_| panel.len() > tiles.rows).unwrap_or(blocks);
            for span in even_pieces(0..blocks, span_blocks) {
                let mut task = Task {
                    blocks: span.len() * tiles.parts,
                    prepared: prepared.wrapping_add(span.start * block_step),
                    prepared_stride,
                    output: output.token(0).wrapping_add(panel.start).wrapping_sub(wanted.start),
                    output_stride: output.stride,
                    resume: span.start > 0,
                    cpu: layout.cpu(),
                    weights: bytes[panel.start * row_bytes + span.start * tile_block_bytes..]
                        .as_ptr(),
                };
                // A short row takes an in-order core only a few thousand cycles, so this loop does little.
                let whole = match output.listed.is_none() || tokens.len() == 1 {
                    true => wanted.start..wanted.end.saturating_sub(tiles.rows - 1),
                    false => 0..0,
                };
                let (step, mut first) = (tiles.rows, panel.start);
                while first < panel.end {
                    // SAFETY: the tile, the span and the tokens are in bounds, and the output has room
                    // for the tile's wanted rows.
                    unsafe {
                        if whole.contains(&first) {
                            // A long batch's outputs are not in the cache, and a store that misses holds up the later ones.
                            for token in
                                (0..tokens.len()).filter(|_| IS_X86 && band.len() > MAX_TOKENS)
                            {
                                prefetch(task.output(token).cast(), step * size_of::<f32>());
                            }
                            inner(&task);
                        } else {
                            let rows = first.max(wanted.start)..panel.end.min(first + step);
                            let (lanes, kept) = (
                                rows.start - first..rows.end - first,
                                output.at(0, rows.start - wanted.start),
                            );
                            run_buffered::<_, BUFFERED>(
                                inner,
                                tokens.len(),
                                &task,
                                step,
                                lanes,
                                kept,
                            );
                        }
                    }
                    first += step;
                    task.weights = task.weights.wrapping_add(step * row_bytes);
                    task.output = task.output.wrapping_add(step);
                }
            }
        }
        if layout.is_coarse() {
            let rows = panel.start.max(wanted.start)..panel.end;
            let output = output.at(0, rows.start - wanted.start);
            let tile = |first: usize, block: usize| {
                bytes[first * row_bytes + block * tile_block_bytes..].as_ptr()
            };
            let outliers =
                outliers::Products { layout, activations, width: tiles.rows, inner: tiles.mul[0] };
            // SAFETY: the panel's results for the band are complete, and this product's alone.
            unsafe { outliers.add::<MAX_TILE_ROWS>(band, rows, tile, output) };
        }
    }
}

/// The blocks in a span, or `None` for whole rows. `prepared` is the size of one block of a group's
/// activations, and `weights` that of one block of a tile.
fn span_blocks(cpu: Cpu, prepared: usize, weights: usize, first_tokens: bool) -> Option<usize> {
    let fitting = match cpu.tier() {
        // A load of activations feeds four vectors there, so L2 keeps up and spans only add work.
        Tier::Avx512 => 0,
        // An in-order core waits for every miss. Tables are a large share of what it reads, and stay
        // only if the weights that pass between two uses fit beside them.
        tier if !cpu.is_x86() && tier != Tier::Wasm && 3 * prepared >= weights => {
            cpu.l1_bytes() / 8 * 7 / (prepared + weights)
        }
        // The first tokens wait for the weights to come from memory, which are best read in order.
        _ if first_tokens => 0,
        _ => cpu.l1_bytes() / 8 * 5 / prepared,
    };
    // Spans of one block would spend more on reloading the outputs than they save.
    (fitting > 1).then_some(fitting)
}

/// Multiplies `count` raw rows, the `i`th of which starts at `row(i)`.
///
/// # Safety
///
/// Each of those pointers is to a whole row of `layout`; otherwise the conditions of [`multiply`].
#[inline(never)]
pub(crate) unsafe fn multiply_rows(
    layout: Layout,
    raw: &Raw,
    count: usize,
    row: impl Fn(usize) -> *const u8,
    activations: &Activations,
    output: Output,
) {
    let (blocks, prepared_stride) = (layout.blocks(), activations.stride());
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
    for (band, panel) in bands_and_panels(layout, activations, count, raw.rows) {
        for (tokens, inner) in token_groups(band.clone(), layout.pairs_tokens().into(), raw.mul) {
            task.prepared = activations.start().wrapping_add(tokens.start * prepared_stride);
            for rows in pieces(panel.clone(), raw.rows) {
                let output = output.at(tokens.start, rows.start);
                task.output = output.token(0);
                let fours =
                    task.weights.as_chunks_mut::<4>().0.iter_mut().take(raw.rows.div_ceil(4));
                for (at, four) in fours.enumerate() {
                    *four =
                        array::from_fn(|lane| row((rows.start + 4 * at + lane).min(rows.end - 1)));
                }
                // SAFETY: every pointer is to one of the caller's rows, the tokens are in bounds,
                // and the output has room for `rows`.
                unsafe {
                    if rows.len() == raw.rows && (output.listed.is_none() || tokens.len() == 1) {
                        inner(&task);
                    } else {
                        run_buffered::<_, BUFFERED>(
                            inner,
                            tokens.len(),
                            &task,
                            raw.rows,
                            0..rows.len(),
                            output,
                        );
                    }
                }
            }
        }
        if layout.is_coarse() {
            let block_bytes = layout.kernel().0.format.block_bytes;
            let blocks = |first: usize, block: usize| {
                array::from_fn(|lane| {
                    row((first + lane).min(count - 1)).wrapping_add(block * block_bytes)
                })
            };
            let outliers =
                outliers::Products { layout, activations, width: raw.rows, inner: raw.mul[0] };
            // SAFETY: the panel's results for the band are complete, and this product's alone.
            unsafe {
                outliers.add::<MAX_RAW_ROWS>(band, panel.clone(), blocks, output.at(0, panel.start))
            };
        }
    }
}

/// Divides a band into groups of nearly equal size, and gives each its inner loop. If `paired` is 1, the
/// groups are whole pairs of tokens, and a last odd token takes the first loop.
pub(super) fn token_groups<F: Copy>(
    band: Range<usize>,
    paired: usize,
    loops: &[F],
) -> impl Iterator<Item = (Range<usize>, F)> {
    let (lone, whole) = loops.split_at(paired);
    let groups = even_pieces(band.start >> paired..band.end >> paired, whole.len())
        .map(move |group| (group.start << paired..group.end << paired, whole[group.len() - 1]));
    groups.chain((band.end & paired != 0).then(|| (band.end - 1..band.end, lone[0])))
}

/// Runs a loop for `tokens` tokens, which computes `width` rows, and keeps those in `lanes`. It goes by way
/// of `ROOM` floats on the stack, so that a partial tile and listed outputs stay on the vector path.
///
/// # Safety
///
/// The task is valid for that loop, except that its results go to `kept`, which has only `lanes.len()` rows.
#[inline(never)]
pub(super) unsafe fn run_buffered<W: Copy, const ROOM: usize>(
    inner: unsafe fn(&Task<W>),
    tokens: usize,
    task: &Task<W>,
    width: usize,
    lanes: Range<usize>,
    kept: Output,
) {
    let mut buffer = [MaybeUninit::<f32>::uninit(); ROOM];
    let buffer = &mut buffer[..tokens * width];
    buffer.fill(MaybeUninit::new(0.0));
    let whole = Output::strided(buffer.as_mut_ptr().cast(), width);
    // SAFETY: the buffer has `width` rows for each token, and the caller vouches for the rest.
    unsafe {
        if task.resume {
            kept.copy_to(whole.at(0, lanes.start), tokens, lanes.len());
        }
        inner(&Task { output: whole.start, output_stride: width, ..*task });
        whole.at(0, lanes.start).copy_to(kept, tokens, lanes.len());
    }
}

/// The most tokens of a batch that go in one band, which takes half of the L2 cache.
fn band_tokens(layout: Layout, batch: usize) -> usize {
    if batch < 2 * BAND_TOKENS {
        return batch.max(1);
    }
    if expanded::loops(layout, batch).is_some() {
        return batch.min(expanded::BAND_TOKENS);
    }
    let tokens = (layout.cpu().l2_bytes() / 2 / layout.prepared_stride()).max(BAND_TOKENS);
    // A few tokens over do not get a band of their own.
    if batch < 2 * tokens { batch } else { tokens }
}

/// Cuts a batch into bands of at most `most` tokens. Where the loops take tokens in pairs or in larger groups,
/// only the last band has any left over, since those cost a pass over the weights.
pub(super) fn bands(
    layout: Layout,
    batch: usize,
    most: usize,
) -> impl Iterator<Item = Range<usize>> {
    let most = most.min(band_tokens(layout, batch));
    let group = match expanded::loops(layout, most) {
        _ if batch <= most => most,
        Some(loops) => loops.tokens,
        None => most.min(1 + usize::from(layout.pairs_tokens())),
    };
    even_pieces(0..batch.div_ceil(group), most / group)
        .map(move |band| band.start * group..batch.min(band.end * group))
}

/// Each band of tokens with each panel of rows. A panel is a multiple of `step` rows, and enough of
/// them to repay loading a span. It takes a quarter of the L2 cache.
fn bands_and_panels(
    layout: Layout,
    activations: &Activations,
    rows: usize,
    step: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let panel_rows = (layout.cpu().l2_bytes() / 4 / layout.row_bytes() / step).max(4) * step;
    bands(layout, activations.batch(), usize::MAX)
        .flat_map(move |band| pieces(0..rows, panel_rows).map(move |panel| (band.clone(), panel)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kernel;

    #[test]
    fn bands_cover_the_batch_and_only_the_last_has_tokens_left_over() {
        let cpus = Cpu::detect().tiers().map(|tier| Cpu::detect().capped(tier));
        for (cpu, &kernel) in
            cpus.flat_map(|cpu| Kernel::ALL.iter().map(move |kernel| (cpu, kernel)))
        {
            let layout = Layout::new(cpu, kernel, 64, 2048).unwrap();
            for (batch, most) in [0, 1, 5, 97, 128, 515]
                .into_iter()
                .flat_map(|batch| [1, 2, 7, 50, 64, usize::MAX].map(|most| (batch, most)))
            {
                let mut end = 0;
                for band in bands(layout, batch, most) {
                    assert!(band.start == end && (1..=most).contains(&band.len()));
                    end = band.end;
                    if let Some(loops) = expanded::loops(layout, band.len()) {
                        assert!(end == batch || band.len().is_multiple_of(loops.tokens));
                    }
                }
                assert_eq!(end, batch);
            }
        }
    }
}
