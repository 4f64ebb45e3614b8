//! A batch on raw rows that are costly to read, as those of the [codebook](super::codebook) formats are. A
//! tile's worth of them is expanded to bytes once, on the stack, and the dot family's loops multiply that.
//!
//! ```text
//! for each band of tokens
//!     for each tile's worth of rows
//!         for each span of blocks                 as many as fit in the room
//!             for each block and vector of rows:  unpack the rows, then write them to the tile
//!             for each group of tokens:           inner loop
//! ```

use core::ops::Range;

use super::backend::{MAX_TOKENS, Task};
use super::driver::{bands, run_buffered, token_groups};
use super::outliers;
use super::pieces::{even_pieces, pieces};
use super::tokens::Output;
use crate::simd::{arch::IS_X86, prefetch_to_l2};
use crate::{Activations, Cpu, Layout};

/// The most rows in a vector, and in a tile.
const MAX_LANES: usize = if IS_X86 { 16 } else { 4 };
const MAX_ROWS: usize = if IS_X86 { 32 } else { 16 };
/// Half of an L1 cache on x86. Elsewhere stacks may be small, and it is one block of a tile.
const ROOM_BYTES: usize = if IS_X86 { 20 << 10 } else { MAX_ROWS * (4 + 16 + 256) };
/// The tokens with outliers that share one more expansion of a block.
const OUTLIER_TOKENS: usize = if IS_X86 { 24 } else { 4 };

#[repr(C, align(64))]
struct Room([u8; ROOM_BYTES]);

/// One block of each row in a vector. A weight is `scale × sub-block scale × level`.
#[repr(C, align(64))]
#[allow(dead_code, reason = "the scalar tier expands nothing")]
pub(crate) struct Unpacked {
    /// The tier's `unpack` and `write` agree on the order of the runs of 16.
    pub levels: [[i8; 256]; MAX_LANES],
    /// One for each 16 columns.
    pub sub_scales: [[u8; 16]; MAX_LANES],
    /// Each is an f32.
    pub scales: [[u8; 4]; MAX_LANES],
}

/// `(cpu, blocks, unpacked)`: reads a raw block of each row in a vector.
pub(crate) type Unpack = unsafe fn(Cpu, &[*const u8], &mut Unpacked);

/// One kernel's expansion on one tier.
pub(crate) struct Expansion {
    /// The rows in a vector, and in a tile.
    pub lanes: usize,
    pub rows: usize,
    /// The bytes of one block of a tile; a multiple of a vector's.
    pub block_bytes: usize,
    pub unpack: Unpack,
    /// `(cpu, unpacked, vector, block)`: stores the rows as that vector of a tile's block.
    pub write: unsafe fn(Cpu, &Unpacked, usize, &mut [u8]),
    /// As [`Tiles::mul`](super::backend::Tiles::mul).
    pub mul: &'static [unsafe fn(&Task<*const u8>)],
    /// Always [`multiply`]. The driver does not name that, so that only these kernels link it.
    pub multiply: unsafe fn(Layout, &Expansion, &[u8], &Activations, Output),
}

impl Expansion {
    /// Expands those blocks of up to a tile's raw rows. The last row stands in for any that are lacking.
    ///
    /// # Safety
    ///
    /// It is the expansion of `layout`, whose rows have those blocks.
    #[inline(never)]
    unsafe fn expand(&self, layout: Layout, rows: &[u8], blocks: Range<usize>, room: &mut Room) {
        let mut unpacked =
            Unpacked { levels: [[0; _]; _], sub_scales: [[0; _]; _], scales: [[0; _]; _] };
        let (row_bytes, block_bytes) = (layout.row_bytes(), layout.kernel().0.format.block_bytes);
        let starts = &mut [rows.as_ptr(); MAX_LANES][..self.lanes];
        for (vector, lanes) in pieces(0..self.rows, self.lanes).enumerate() {
            for (index, block) in blocks.clone().enumerate() {
                for (start, row) in starts.iter_mut().zip(lanes.clone()) {
                    let at = (row * row_bytes).min(rows.len() - row_bytes) + block * block_bytes;
                    *start = rows.as_ptr().wrapping_add(at);
                }
                // SAFETY: each pointer is to a block of `rows`, and the caller vouches for the rest.
                unsafe {
                    (self.unpack)(layout.cpu(), starts, &mut unpacked);
                    (self.write)(
                        layout.cpu(),
                        &unpacked,
                        vector,
                        &mut room.0[index * self.block_bytes..][..self.block_bytes],
                    );
                }
            }
        }
    }
}

/// Multiplies the raw rows of `layout` in `bytes`.
///
/// # Safety
///
/// As for the driver's `multiply`, and `loops` are those of `layout`.
#[allow(dead_code, reason = "the scalar tier expands nothing")]
pub(super) unsafe fn multiply(
    layout: Layout,
    loops: &Expansion,
    bytes: &[u8],
    activations: &Activations,
    output: Output,
) {
    assert!(loops.rows <= MAX_ROWS && loops.block_bytes <= ROOM_BYTES);
    let (room, cpu) = (&mut Room([0; _]), layout.cpu());
    let (prepared_bytes, prepared_stride) =
        (layout.backend().prepared_bytes, layout.prepared_stride());
    let (row_bytes, paired) = (layout.row_bytes(), usize::from(layout.pairs_tokens()));
    let tile_block_bytes = loops.rows * layout.kernel().0.format.block_bytes;
    let span_blocks = ROOM_BYTES / loops.block_bytes;

    for band in bands(layout, activations.batch(), usize::MAX) {
        for rows in pieces(0..layout.rows(), loops.rows) {
            let (raw, output) =
                (&bytes[rows.start * row_bytes..rows.end * row_bytes], output.at(0, rows.start));
            let mut expand = |blocks| {
                // SAFETY: the caller vouches for the loops, and each range of blocks is within a row.
                unsafe { loops.expand(layout, raw, blocks, room) };
                room.0.as_ptr()
            };
            for span in even_pieces(0..layout.blocks(), span_blocks) {
                let weights = expand(span.clone());
                if cpu.prefetches_rows() {
                    // Each span fetches its share of the next tile's rows.
                    let share = raw.as_ptr_range().end.wrapping_add(span.start * tile_block_bytes);
                    prefetch_to_l2(share, span.len() * tile_block_bytes);
                }
                for (tokens, inner) in token_groups(band.clone(), paired, loops.mul) {
                    let block_step = tokens.len().min(1 + paired) * prepared_bytes;
                    let prepared = tokens.start * prepared_stride + span.start * block_step;
                    let output = output.at(tokens.start, 0);
                    let task = Task {
                        blocks: span.len(),
                        prepared: activations.start().wrapping_add(prepared),
                        prepared_stride,
                        output: output.token(0),
                        output_stride: output.stride,
                        resume: span.start > 0,
                        cpu,
                        weights,
                    };
                    // SAFETY: the span has just been expanded, the tokens are in the batch, and the output has
                    // room for `rows`.
                    unsafe {
                        if rows.len() == loops.rows
                            && (output.listed.is_none() || tokens.len() == 1)
                        {
                            inner(&task);
                        } else {
                            let lanes = 0..rows.len();
                            run_buffered::<_, { MAX_TOKENS * MAX_ROWS }>(
                                inner,
                                tokens.len(),
                                &task,
                                loops.rows,
                                lanes,
                                output,
                            );
                        }
                    }
                }
            }
            let outliers =
                outliers::Products { layout, activations, width: loops.rows, inner: loops.mul[0] };
            // SAFETY: these rows' results for the band are complete, and a window is one block.
            unsafe {
                outliers.add::<{ OUTLIER_TOKENS * MAX_ROWS }>(
                    band.clone(),
                    0..rows.len(),
                    |_, block| expand(block..block + 1),
                    output,
                );
            }
        }
    }
}
