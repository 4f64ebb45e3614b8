//! The portable vector body of `q1_0.addsub`. A quad is a row's block, and a lane is one of its groups.
//!
//! ```text
//! for each block and each vector of signs:
//!     picks[j] = what bit j of each byte stands for       9 to 16 operations, shared by the tokens
//!     for each token:
//!         sum = Σ over j of picks[j] · plane[j]           8 operations with `ByteFours`, 17 or 26 without
//!         total += float(sum − sum of the activations) × block scale × activation scale
//! ```
//!
//! A pick is 2 or 0 for a tier that multiplies bytes, and a mask for one that cannot. A sum in words is at
//! most 16 × 2 × 127.

use super::BLOCK_BYTES;
use super::planes::{self, Permute, Planes};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task, loops};
use crate::matmul::gather;
use crate::matmul::lookahead::Lookahead;
use crate::simd::Multiplier::{ByteFours, BytePairs, WordPairs};
use crate::simd::{Integers, Portable, Vector, enter, prefetch};

pub(super) fn backend<I: Portable>(_: &I) -> &'static Backend {
    const {
        // More tokens outgrow the registers, and each then costs more.
        let tokens = if I::Register::LANES == 16 { 4 } else { 2 };
        let raw = Raw { rows: I::Register::LANES, mul: loops!(raw<I>, up to tokens) };
        &super::backend::<Planes>(planes::prepare::<I::Narrow, Planes>, raw)
    }
}

impl<I: Portable> Permute for I {}

/// Table `j` gives 2 for a nibble that has bit `j` set, and 0 for the others.
const TWICE_BIT: &[[u8; 16]; 4] = &[
    [0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2],
    [0, 0, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2],
    [0, 0, 0, 0, 2, 2, 2, 2, 0, 0, 0, 0, 2, 2, 2, 2],
    [0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 2, 2, 2, 2, 2],
];

#[inline(always)]
fn picks<I: Portable>(signs: I::Register) -> [I::Register; 8] {
    let (nibbles, mut picks) = ([signs, signs.shift_words_right(4)], [signs; 8]);
    for (bit, pick) in picks.iter_mut().enumerate() {
        *pick = if const { matches!(I::MULTIPLIER, WordPairs) } {
            signs.and_bits(signs.all_u8(1 << bit)).equal_bytes(signs.all_u8(1 << bit))
        } else {
            // SAFETY: `signs` proves the CPU, and a table has 16 bytes.
            unsafe { I::Register::splat_quad(TWICE_BIT[bit % 4].as_ptr()) }
                .look_up_nibbles(nibbles[bit / 4])
        };
    }
    picks
}

/// Each group's sum of activations, with the signs that `picks` stands for.
#[inline(always)]
fn signed_sums<I: Portable>(isa: I, picks: &[I::Register; 8], planes: &Planes) -> I::Register {
    // SAFETY: `isa` proves the CPU, and the sums are 16 bytes.
    let minus_sums = unsafe { I::Register::splat_quad(planes.minus_sums.as_ptr().cast()) };
    let mut sums = if matches!(I::MULTIPLIER, ByteFours) { minus_sums } else { isa.zero() };
    for (&pick, plane) in picks.iter().zip(&planes.activations) {
        // SAFETY: so is a plane.
        let plane = unsafe { I::Register::splat_quad(plane.as_ptr().cast()) };
        sums = match I::MULTIPLIER {
            ByteFours => isa.add_byte_dots(sums, [pick, plane]),
            BytePairs => sums.add_i16(pick.dot_bytes(plane)),
            WordPairs => sums.add_i16(pick.and_bits(plane).sum_byte_pairs()),
        };
    }
    match I::MULTIPLIER {
        ByteFours => sums,
        BytePairs => minus_sums.add_bits(sums.sum_word_pairs()),
        WordPairs => minus_sums.add_bits(sums.add_i16(sums).sum_word_pairs()),
    }
}

unsafe fn raw<I: Portable, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: the driver vouches for the tier. The task has `LANES` rows of `blocks` blocks, as many
    // outputs for each token, and the planes that `prepare` wrote.
    unsafe {
        let isa = *I::of(task.cpu);
        enter!(isa, {
            let (rows, mut totals) = (I::Register::LANES, [[isa.zero(); 4]; TOKENS]);
            let mut ahead = Lookahead::new(task, rows, rows, BLOCK_BYTES);
            for index in 0..task.blocks {
                prefetch(ahead.take(), rows * BLOCK_BYTES);
                let block_scales =
                    gather::scales::<I::Register>(&task.weights, index * BLOCK_BYTES);
                for (row, signs) in
                    gather::rows(&task.weights, index * BLOCK_BYTES + 2).into_iter().enumerate()
                {
                    let (picks, block_scales) = (picks::<I>(signs), block_scales.spread_lane(row));
                    for (token, totals) in totals.iter_mut().enumerate() {
                        let planes = &*task.token::<Planes>(token).add(index);
                        let sums = signed_sums(isa, &picks, planes).to_f32();
                        let scales = Integers::splat_quad(planes.scales.as_ptr().cast());
                        totals[row] = totals[row].add(sums.mul(block_scales).mul(scales));
                    }
                }
            }
            for (token, totals) in totals.into_iter().enumerate() {
                let [a, b, c, d] = I::Register::transpose(totals);
                a.add(b).add(c.add(d)).store(task.output(token));
            }
        });
    }
}
