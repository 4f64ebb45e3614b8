//! Turning rows into columns with 16-byte vectors, which every x86-64 and AArch64 CPU has.

use core::mem::MaybeUninit;

use super::{Run, Scheme, Tile, ordered_place};
use crate::matmul::backend::MAX_TILE_ROWS;
use crate::simd::{intrinsics, unroll};

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::{uint8x16_t as Register, *};
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{__m128i as Register, *};

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Bytes(Register);

/// `zip` takes the bytes of two vectors in turn. `exchange` swaps the odd fields of `BITS` bits in the
/// first with the even ones, which `mask` covers, in the second.
#[cfg(target_arch = "x86_64")]
impl Bytes {
    intrinsics! {
        fn zip(self, other: Self) -> [Self; 2] {
            [Self(_mm_unpacklo_epi8(self.0, other.0)), Self(_mm_unpackhi_epi8(self.0, other.0))]
        }
        fn exchange(self, other: Self, bits: i8, mask: u8) -> [Self; 2] {
            let (bits, mask) = (_mm_cvtsi32_si128(bits.into()), _mm_set1_epi8(mask.cast_signed()));
            let differing = _mm_and_si128(_mm_xor_si128(_mm_srl_epi16(self.0, bits), other.0), mask);
            let first = _mm_xor_si128(self.0, _mm_sll_epi16(differing, bits));
            [Self(first), Self(_mm_xor_si128(other.0, differing))]
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Bytes {
    intrinsics! {
        fn zip(self, other: Self) -> [Self; 2] {
            [Self(vzip1q_u8(self.0, other.0)), Self(vzip2q_u8(self.0, other.0))]
        }
        fn exchange(self, other: Self, bits: i8, mask: u8) -> [Self; 2] {
            let (up, down) = (vshlq_u8(other.0, vdupq_n_s8(bits)), vshlq_u8(self.0, vdupq_n_s8(-bits)));
            let mask = vdupq_n_u8(mask);
            [Self(vbslq_u8(mask, self.0, up)), Self(vbslq_u8(mask, down, other.0))]
        }
    }
}

/// Zips each vector of the first half with its like in the second. As many rounds as an index has bits
/// put the vectors' bytes in turn, which for 16 vectors is a transpose.
#[inline(always)]
fn interleave<const N: usize>(mut vectors: [Bytes; N]) -> [Bytes; N] {
    unroll!(ROUND in [0, 1, 2, 3] {
        if 1 << ROUND < N {
            let before = vectors;
            for pair in 0..N / 2 {
                [vectors[2 * pair], vectors[2 * pair + 1]] = before[pair].zip(before[N / 2 + pair]);
            }
        }
    });
    vectors
}

/// Transposes four bytes as a 4 × 4 matrix of two-bit codes, in every lane.
#[inline(always)]
fn to_planes([a, b, c, d]: [Bytes; 4]) -> [Bytes; 4] {
    let ([a, b], [c, d]) = (a.exchange(b, 2, 0x33), c.exchange(d, 2, 0x33));
    let ([a, c], [b, d]) = (a.exchange(c, 4, 0x0f), b.exchange(d, 4, 0x0f));
    [a, b, c, d]
}

/// Moves the codes and sub-scales of every row to their places, 16 rows at a time: 64 zips for 256
/// bytes, and 32 more where a tile keeps a row's bytes in words.
///
/// # Safety
///
/// As for [`super::write`], of whose block `rows` is the first row's and `packed` the tile's.
#[inline(always)]
pub(super) unsafe fn write_block<S: Scheme, T: Tile>(
    rows: *const u8,
    row_bytes: usize,
    packed: *mut u8,
) {
    let in_words = T::row_place(1) == 4;
    // Where each row starts, in the order of their places.
    let mut starts = [0; MAX_TILE_ROWS];
    for row in 0..T::ROWS {
        starts[T::row_place(row) / T::row_place(1)] = row * row_bytes;
    }
    for (strip, starts) in (0..T::ROWS).step_by(16).zip(starts.as_chunks::<16>().0) {
        // The vectors of a word's four bytes wait here for each other.
        let mut words = [[MaybeUninit::<Bytes>::uninit(); 4]; 20];
        let mut put = |byte: usize, vector: Bytes| match T::byte_place::<S>(byte) {
            place if in_words => _ = words[place / (4 * T::ROWS)][place % 4].write(vector),
            // SAFETY: the strip's places for a byte lie side by side in the block.
            place => unsafe { packed.add(place + strip).cast::<Bytes>().write_unaligned(vector) },
        };
        unroll!(RUN in [0, 1, 2, 3, 4] {
            if RUN < S::SCALES_AT / 16 {
                let Run { raw, first, in_planes } = Run::of::<S>(RUN);
                // SAFETY: every row has the run.
                let load = |start: usize| unsafe { rows.add(start + raw).cast::<Bytes>().read_unaligned() };
                let mut vectors = [load(starts[0]); 16];
                let lane = |row| if first < S::CODE_BYTES { row } else { T::sub_scale_row(row) };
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
        for (index, word) in
            words.iter().enumerate().take(if in_words { S::SCALES_AT / 4 } else { 0 })
        {
            // SAFETY: the places of a row's bytes are distinct, so all of these words were written. The
            // strip's places for one lie side by side in the block.
            unsafe {
                let place = packed.add(4 * (index * T::ROWS + strip)).cast::<[Bytes; 4]>();
                place.write_unaligned(interleave(word.map(|vector| vector.assume_init())));
            }
        }
    }
}
