//! A long prefill, in which a tile is unpacked once for many tokens, and not again for every few.
//!
//! ```text
//! for each band of up to 96 tokens
//!     for each slab of columns                    the band's activations for it take half of L2
//!         for each tile
//!             for each span of the slab           expanded, it takes half of L1
//!                 expand it
//!                 for each group of tokens:       inner loop
//! ```
//!
//! The expanded span and the totals are on the stack, and take 32 KiB. Outputs a power of two apart would
//! evict each other from the cache if every span wrote there, so only the last does.

use core::{mem::MaybeUninit, ops::Range};

use super::backend::{Expanded, Task, Tiles};
use super::pieces::{even_pieces, pieces};
use super::tokens::Output;
use crate::simd::arch::IS_X86;
use crate::simd::{CACHE_LINE, prefetch, prefetch_to_l2};
use crate::{Activations, Layout};

/// The most tokens in a band.
pub(super) const BAND_TOKENS: usize = 96;
const SPAN_BYTES: usize = 20 << 10;
const MAX_ROWS: usize = 32;

#[repr(C, align(64))]
struct Room {
    span: [MaybeUninit<u8>; SPAN_BYTES],
    /// A tile's rows for the band's first token, then for the next.
    totals: [MaybeUninit<f32>; BAND_TOKENS * MAX_ROWS],
}

/// The loops for a batch of that many tokens, if it is best expanded.
pub(super) fn loops(layout: Layout, batch: usize) -> Option<&'static Expanded> {
    // The test of the architecture spares the others the code.
    let loops = layout.backend().tiles.as_ref().filter(|_| IS_X86)?.expanded.as_ref();
    loops.filter(|loops| batch >= loops.least_tokens)
}

/// Multiplies the `wanted` rows of the tiles in `bytes` by as many of the first tokens as make whole groups,
/// and returns their number. It leaves out their outliers.
///
/// # Safety
///
/// As for the driver's `multiply_tiles`, and `loops` are those of `tiles`.
#[inline(never)]
pub(super) unsafe fn multiply(
    layout: Layout,
    (tiles, loops): (&Tiles, &Expanded),
    bytes: &[u8],
    wanted: Range<usize>,
    activations: &Activations,
    output: Output,
) -> usize {
    assert!(tiles.rows <= MAX_ROWS && loops.block_bytes <= SPAN_BYTES);
    let mut room = Room { span: [MaybeUninit::uninit(); _], totals: [MaybeUninit::uninit(); _] };
    let (span_room, totals) =
        (room.span.as_mut_ptr().cast::<u8>(), room.totals.as_mut_ptr().cast());
    let totals = Output::strided(totals, tiles.rows);
    let (prepared_bytes, prepared_stride) =
        (layout.backend().prepared_bytes, layout.prepared_stride());
    let (cpu, groups) = (layout.cpu(), activations.batch() / loops.tokens);
    let tile_block_bytes = tiles.rows * layout.kernel().0.format.block_bytes;
    let span_blocks = SPAN_BYTES / loops.block_bytes;

    for band in even_pieces(0..groups, BAND_TOKENS / loops.tokens) {
        let (first_token, tokens) = (band.start * loops.tokens, band.len() * loops.tokens);
        let spans_in_slab = (cpu.l2_bytes() / 2).div_ceil(tokens * span_blocks * prepared_bytes);
        for slab in pieces(0..layout.blocks(), spans_in_slab * span_blocks) {
            for Range { start: first, end } in pieces(0..wanted.end, tiles.rows) {
                let rows = first.max(wanted.start)..end;
                let (output, kept) = (
                    output.at(first_token, rows.start - wanted.start),
                    totals.at(0, rows.start - first),
                );
                if slab.start > 0 {
                    // SAFETY: the caller vouches for the output, and the totals have room for a band.
                    unsafe {
                        if rows.len() < tiles.rows {
                            totals.start.write_bytes(0, tokens * tiles.rows);
                        }
                        output.copy_to(kept, tokens, rows.len());
                    }
                }
                let is_direct = rows.len() == tiles.rows && output.listed.is_none();
                for span in even_pieces(slab.clone(), span_blocks) {
                    let place = |first: usize, block: usize| {
                        first * layout.row_bytes() + block * tile_block_bytes
                    };
                    // SAFETY: the span is within the tile, and its expansion within the room.
                    unsafe {
                        (loops.expand)(
                            cpu,
                            bytes[place(first, span.start)..].as_ptr(),
                            span.len() * tiles.parts,
                            span_room,
                        )
                    };

                    // Each group fetches its share of the next span, and in the last span its outputs.
                    let is_last = span.end == slab.end;
                    let to = if is_last && is_direct { output } else { totals };
                    let next =
                        if is_last { place(end, slab.start) } else { place(first, span.end) };
                    let share = (span.len() * tile_block_bytes).div_ceil(band.len());
                    let share =
                        if cpu.prefetches() { share.next_multiple_of(CACHE_LINE) } else { 0 };
                    let mut next = bytes.as_ptr().wrapping_add(next);
                    let prepared = first_token * prepared_stride + span.start * prepared_bytes;
                    let mut task = Task {
                        blocks: span.len() * tiles.parts,
                        prepared: activations.start().wrapping_add(prepared),
                        prepared_stride,
                        output: to.start,
                        output_stride: to.stride,
                        resume: span.start > 0,
                        cpu,
                        weights: span_room.cast_const(),
                    };
                    for token in (0..band.len()).map(|group| group * loops.tokens) {
                        prefetch_to_l2(next, share);
                        for token in (token..token + loops.tokens).filter(|_| is_last) {
                            prefetch(output.token(token).cast(), size_of::<[f32; MAX_ROWS]>());
                        }
                        // SAFETY: the span has just been expanded, and the tokens are in the batch.
                        unsafe { (loops.mul)(&task, totals.token(token)) };
                        next = next.wrapping_add(share);
                        task.prepared = task.prepared.wrapping_add(loops.tokens * prepared_stride);
                        task.output = task.output.wrapping_add(loops.tokens * to.stride);
                    }
                }
                if !is_direct {
                    // SAFETY: as for the copy above.
                    unsafe { kept.copy_to(output, tokens, rows.len()) };
                }
            }
        }
    }
    groups * loops.tokens
}
