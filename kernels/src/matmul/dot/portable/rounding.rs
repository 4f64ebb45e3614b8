//! Rounding on the portable tiers.

use crate::matmul::dot::rounding::{GROUP_LEN, Round, Values};
use crate::simd::{Integers, Portable, Vector};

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

    /// A quad of bytes comes from 16 neighbouring values, so the loads put those in the same quad of four vectors.
    #[inline(always)]
    unsafe fn quants(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let (mut quants, mut sums) = ([0; GROUP_LEN], [0; 2]);
        for first in (0..GROUP_LEN).step_by(I::Register::BYTES) {
            // SAFETY: the caller vouches for the tier. Its register has at most a group's bytes.
            unsafe {
                let mut rounded = [I::Register::splat(inverse); 4];
                for (at, four) in rounded.iter_mut().enumerate() {
                    let from = |quad| values[first + 16 * quad + 4 * at..][..4].as_ptr().cast();
                    *four = I::Register::load_quads(from).mul(*four).round_to_i32();
                }
                let bytes = I::Register::narrow_to_bytes(rounded);
                bytes.store(quants[first..][..I::Register::BYTES].as_mut_ptr().cast());
                for quad in 0..I::Register::QUADS {
                    sums[first / 16 + quad] = bytes.sum_of_bytes(quad) as i16;
                }
            }
        }
        (quants, sums)
    }
}
