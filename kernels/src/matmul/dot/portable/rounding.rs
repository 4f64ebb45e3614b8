//! Rounding on the portable tiers.

use crate::Cpu;
use crate::matmul::backend::{Backend, Tiles};
use crate::matmul::dot::rounding::{
    self, GROUP_LEN, LongGroup, Round, Values, floor, scale_and_inverse,
};
use crate::matmul::dot::shape::RUN;
use crate::simd::Multiplier::{BytePairs, WordPairs};
use crate::simd::{Integers, Portable, Vector, enter};

use super::engine::{Register, WordGroup};

/// One of a [`LongGroup`]'s eight, on the tiers that multiply bytes. In place of a header it has what the
/// accumulator of each of its two runs starts from, given a zero point of 1. That is minus the sum of the
/// quants that the accumulator will meet: one int32, or for `BytePairs` two words.
#[repr(C)]
pub(super) struct RunGroup {
    starts: [u32; GROUP_LEN / RUN],
    quants: [i8; GROUP_LEN],
}

/// The backend of loops that read a [`LongGroup`] for each block.
pub(crate) const fn long_backend<I: Portable, const WIDE_SCALE: bool>(
    tiles: Option<Tiles>,
) -> Backend {
    match I::MULTIPLIER {
        WordPairs => rounding::long_backend::<I::Narrow, WordGroup, WIDE_SCALE>(tiles),
        _ => Backend {
            tiles,
            ..Backend::new(
                rounding::long_form(WIDE_SCALE),
                size_of::<LongGroup<RunGroup>>(),
                prepare_runs::<I, WIDE_SCALE>,
            )
        },
    }
}

unsafe fn prepare_runs<I: Portable, const WIDE_SCALE: bool>(
    cpu: Cpu,
    input: &[f32],
    prepared: *mut u8,
) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each group. Any bytes are a valid one.
    unsafe {
        enter!(
            *I::of(cpu),
            for (index, block) in input.as_chunks().0.as_chunks::<8>().0.iter().enumerate() {
                let long = &mut *prepared.cast::<LongGroup<RunGroup>>().add(index);
                let (scale, inverse) =
                    scale_and_inverse(I::Narrow::largest(block).max(floor(WIDE_SCALE)));
                let quads = Register::<I::Narrow>::QUADS;
                // Four vectors at a time, each quad of which is a run.
                for first in (0..256 / RUN).step_by(4 * quads) {
                    let mut words = [Register::<I::Narrow>::splat(0.0); 4];
                    for (at, words) in words.iter_mut().enumerate() {
                        let column = RUN * (first + at * quads);
                        let bytes: Register<I::Narrow> =
                            rounded(&block.as_flattened()[column..], inverse);
                        bytes.store(
                            long.groups[column / GROUP_LEN].quants[column % GROUP_LEN..]
                                .as_mut_ptr()
                                .cast(),
                        );
                        *words = bytes.sum_byte_pairs();
                    }
                    let [a, b, c, d] = Integers::transpose(words);
                    let (pairs, zero) = (a.add_i16(b).add_i16(c.add_i16(d)), a.all_i32(0));
                    let sums = pairs.sum_word_pairs();
                    let starts = if I::MULTIPLIER == BytePairs {
                        zero.sub_i16(pairs)
                    } else {
                        zero.sub_i32(sums)
                    };
                    for lane in 0..Register::<I::Narrow>::LANES {
                        let run = first + lane % 4 * quads + lane / 4;
                        long.groups[run / 2].starts[run % 2] = starts.lane(lane);
                        long.sums_of_16[run] = sums.lane(lane) as i16;
                    }
                }
                long.sums_of_32 = core::array::from_fn(|at| {
                    long.sums_of_16[2 * at] + long.sums_of_16[2 * at + 1]
                });
                (long.minus_sum, long.scale) =
                    (-long.sums_of_32.into_iter().map(i32::from).sum::<i32>(), scale);
            }
        );
    }
}

/// The quants of the first values, as many as a vector holds. A quad of bytes comes from 16 neighbouring
/// values, so the loads put those in the same quad of four vectors.
///
/// # Safety
///
/// The CPU has the vector.
#[inline(always)]
unsafe fn rounded<V: Integers>(values: &[f32], inverse: f32) -> V {
    // SAFETY: passed on from the caller. Each load is of a slice.
    unsafe {
        let mut rounded = [V::splat(inverse); 4];
        for (at, four) in rounded.iter_mut().enumerate() {
            let from = |quad| values[16 * quad + 4 * at..][..4].as_ptr().cast();
            *four = V::load_quads(from).mul(*four).round_to_i32();
        }
        V::narrow_to_bytes(rounded)
    }
}

impl<I: Portable> Round for I {
    #[inline(always)]
    unsafe fn largest(groups: &[Values]) -> u32 {
        // SAFETY: the caller vouches for the tier, and each load is within a group.
        unsafe {
            let mut largest = I::Register::splat(0.0);
            for values in groups {
                let mut larger = I::Register::load(values.as_ptr()).abs();
                for at in 1..GROUP_LEN / I::Register::LANES {
                    let more = I::Register::load(values.as_ptr().add(at * I::Register::LANES));
                    larger = larger.max_u32(more.abs());
                }
                largest = largest.max_u32(larger);
            }
            largest.largest_lane()
        }
    }

    #[inline(always)]
    unsafe fn quants(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let (mut quants, mut sums) = ([0; GROUP_LEN], [0; 2]);
        for first in (0..GROUP_LEN).step_by(I::Register::BYTES) {
            // SAFETY: the caller vouches for the tier. Its register has at most a group's bytes.
            unsafe {
                let bytes: I::Register = rounded(&values[first..], inverse);
                bytes.store(quants[first..][..I::Register::BYTES].as_mut_ptr().cast());
                for quad in 0..I::Register::QUADS {
                    sums[first / 16 + quad] = bytes.sum_of_bytes(quad) as i16;
                }
            }
        }
        (quants, sums)
    }
}
