//! The portable vector body of `tq1_0.dot`. A lane is a row, and a tile is two vectors of rows.
//!
//! ```text
//! for each of a block's 13 words:
//!     digits = the five digits of each byte                         22 operations, shared by the tokens
//!     for each digit and token: accumulator += digits · broadcast(4 activations)        a step of `dot`
//! total += float(accumulator − sum of the activations) × block scale × activation scale
//! ```
//!
//! Where the accumulator is words, each holds half of a block's products: at most 128 × 2 × 127.

use super::block::{BLOCK_BYTES, WORDS};
use super::tile::{activations_at, tiles};
use crate::matmul::backend::{Backend, Task, loops};
use crate::matmul::dot::portable::engine::{UNSIGNED, Weights, WordGroup, steps};
use crate::matmul::dot::portable::rounding::long_backend;
use crate::matmul::dot::portable::{PREFETCH_BYTES, offset, over_tile, update};
use crate::matmul::dot::rounding::{Group, LongGroup};
use crate::simd::Multiplier::{BytePairs, WordPairs};
use crate::simd::{Integers, Portable, Vector, inlining, prefetch, unroll};

pub(super) fn backend<I: Portable>(_: &I) -> &'static Backend {
    const {
        let tiles = match I::Register::LANES {
            4 => tiles::<8, 4>(loops!(packed<I>, up to 3)),
            8 => tiles::<16, 4>(loops!(packed<I>, up to 4)),
            _ => tiles::<32, 4>(loops!(packed<I>, up to 6)),
        };
        &long_backend::<I, false>(tiles)
    }
}

const fn group_bytes<I: Portable>() -> usize {
    if matches!(I::MULTIPLIER, WordPairs) { size_of::<WordGroup>() } else { size_of::<Group>() }
}

/// The five digits of each byte.
#[inline(always)]
fn digits<I: Portable>(bytes: I::Register) -> [Weights<I>; 5] {
    let mut digits = [[bytes; 2]; 5];
    if const { matches!(I::MULTIPLIER, WordPairs) } {
        let mut even_and_odd = bytes.widen_bytes();
        update!(digits, |_, _, half| {
            let [rest, digit] = even_and_odd[half].mul_i16(bytes.all_i16(3)).widen_bytes();
            even_and_odd[half] = rest;
            digit
        });
        return digits;
    }
    // Each byte goes to the top of a word. A multiply by nine then moves two digits out, and two lookups
    // part them.
    const THIRDS: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];
    const REMAINDERS: [u8; 16] = [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: `bytes` proves the CPU, and each table has 16 bytes.
    let (thirds, remainders) = unsafe {
        (I::Register::splat_quad(THIRDS.as_ptr()), I::Register::splat_quad(REMAINDERS.as_ptr()))
    };
    let (mut even, mut odd) = (bytes.shift_words_left(8), bytes.and_bits(bytes.all_i16(-256)));
    let nine = bytes.all_i16(9).opaque();
    for pair in digits.chunks_mut(2) {
        let by = if pair.len() == 2 { nine } else { bytes.all_i16(3) };
        let moved_out = even.mul_high_u16(by).or_bits(odd.mul_high_u16(by).shift_left(8));
        match pair {
            [first, second] => {
                (first[0], second[0]) = (thirds.look_up(moved_out), remainders.look_up(moved_out))
            }
            last => last[0][0] = moved_out,
        }
        (even, odd) = (even.mul_i16(nine), odd.mul_i16(nine));
    }
    digits
}

unsafe fn packed<I: Portable, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of a tile and for as many groups of
    // each token. The sums follow a long group's eight groups, whatever their kind.
    unsafe {
        let isa = *I::of(task.cpu);
        let sizes = || {
            [
                2 * I::Register::LANES * BLOCK_BYTES,
                8 * group_bytes::<I>() + size_of::<LongGroup<()>>(),
            ]
        };
        inlining!(
            over_tile::<I, TOKENS>(isa, task, |token| task.output(token), sizes),
            |totals, mut from, prepared| {
                // Captured from outside, these would not be constants to the compiler.
                let (vector, group) = (I::Register::BYTES, group_bytes::<I>());
                let mut sums = [[isa.zero(); 2]; TOKENS];
                unroll!(PART in [0, 1, 2] {
                    for word in 0..WORDS[PART] {
                        // The last word's prefetch takes in the scales.
                        prefetch(from.wrapping_add(ahead), (2 + PART / 2) * vector);
                        let both = [digits::<I>(Integers::read(from)), digits::<I>(Integers::read(from.add(vector)))];
                        unroll!(DIGIT in [0, 1, 2, 3, 4] {
                            if const { PART + DIGIT < 6 } {
                                let at = activations_at(PART, DIGIT, group);
                                steps::<I, UNSIGNED, TOKENS>(isa, &mut sums, &[both[0][DIGIT], both[1][DIGIT]], &[isa.zero(); 2], &offset(prepared, 4 * word), at);
                            }
                        });
                        from = from.add(2 * vector);
                    }
                });
                update!(totals, |total, token, half| {
                    let sum = sums[token][half];
                    let sum =
                        if matches!(I::MULTIPLIER, BytePairs) { sum.sum_word_pairs() } else { sum };
                    let long = &*prepared[token].add(8 * group).cast::<LongGroup<()>>();
                    let scales = Vector::load_f16(from.add(half * vector / 2).cast());
                    let sum = sum.add_bits(sum.all_i32(long.minus_sum)).to_f32();
                    total.add(sum.mul(scales).mul(sum.all(long.scale)))
                });
            }
        );
    }
}
