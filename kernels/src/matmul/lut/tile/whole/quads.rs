//! Turning rows into columns with 16-byte vectors.

use core::mem::MaybeUninit;

use super::{RowOrder, Run, Scheme, ordered_place};
use crate::matmul::backend::MAX_TILE_ROWS;
use crate::simd::{Integers, Quad, unroll};

/// Takes the vectors' bytes in turn, which for 16 vectors is a transpose.
#[inline]
fn interleave<const N: usize>(vectors: [Quad; N]) -> [Quad; N] {
    Quad::interleave::<1, _>(vectors, N.ilog2())
}

/// Transposes four bytes as a 4 × 4 matrix of two-bit codes, in every lane.
#[inline(always)]
fn to_planes([a, b, c, d]: [Quad; 4]) -> [Quad; 4] {
    let ([a, b], [c, d]) = (a.exchange_bits(b, 2, 0x33), c.exchange_bits(d, 2, 0x33));
    let ([a, c], [b, d]) = (a.exchange_bits(c, 4, 0x0f), b.exchange_bits(d, 4, 0x0f));
    [a, b, c, d]
}

/// Moves the codes and sub-scales of every row to their places, 16 rows at a time: 64 zips for 256
/// bytes, and 32 more where a tile keeps a row's bytes in words.
///
/// # Safety
///
/// As for [`super::write`], of whose block `rows` is the first row's and `packed` the tile's.
#[inline(always)]
pub(super) unsafe fn write_block<S: Scheme, O: RowOrder>(
    rows: *const u8,
    row_bytes: usize,
    packed: *mut u8,
) {
    let in_words = O::row_place(1) == 4;
    // Where each row starts, in the order of their places.
    let mut starts = [0; MAX_TILE_ROWS];
    for row in 0..O::ROWS {
        starts[O::row_place(row) / O::row_place(1)] = row * row_bytes;
    }
    for (strip, starts) in (0..O::ROWS).step_by(16).zip(starts.as_chunks::<16>().0) {
        // The vectors of a word's four bytes wait here for each other.
        let mut words = [[MaybeUninit::<Quad>::uninit(); 4]; 20];
        let mut put = |byte: usize, vector: Quad| match O::byte_place::<S>(byte) {
            place if in_words => _ = words[place / (4 * O::ROWS)][place % 4].write(vector),
            // SAFETY: the strip's places for a byte lie side by side in the block.
            place => unsafe { packed.add(place + strip).cast::<Quad>().write_unaligned(vector) },
        };
        unroll!(RUN in [0, 1, 2, 3, 4] {
            if RUN < S::SCALES_AT / 16 {
                let Run { raw, first, in_planes } = Run::of::<S>(RUN);
                // SAFETY: every row has the run.
                let load = |start: usize| unsafe { rows.add(start + raw).cast::<Quad>().read_unaligned() };
                let mut vectors = [load(starts[0]); 16];
                let lane = |row| if first < S::CODE_BYTES { row } else { O::sub_scale_row(row) };
                (1..16).for_each(|row| vectors[lane(row)] = load(starts[row]));
                let columns = interleave(vectors);
                unroll!(WORD in [0, 1, 2, 3] {
                    let four = columns.as_chunks::<4>().0[WORD];
                    let four = if in_planes { to_planes(four) } else { four };
                    unroll!(AT in [0, 1, 2, 3] {
                        let byte = if in_planes { ordered_place(WORD, AT) } else { 4 * WORD + AT };
                        put(first + byte, four[AT]);
                    });
                });
            }
        });
        for (index, word) in words[..S::SCALES_AT / 4].iter().enumerate().filter(|_| in_words) {
            // SAFETY: the places of a row's bytes are distinct, so all of these words were written. The
            // strip's places for one lie side by side in the block.
            unsafe {
                let place = packed.add(4 * (index * O::ROWS + strip)).cast::<[Quad; 4]>();
                place.write_unaligned(interleave(word.map(|vector| vector.assume_init())));
            }
        }
    }
}
