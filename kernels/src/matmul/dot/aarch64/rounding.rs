//! Rounding on AArch64.

use core::arch::aarch64::*;
use core::mem::{transmute, zeroed};
use core::{array, ptr};

use crate::Cpu;
use crate::matmul::backend::WORD;
use crate::matmul::dot::rounding::{
    GROUP_LEN, Group, LongGroup, Round, Values, floor, prepare_long,
};
use crate::simd::SIGN;
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::{Register, and_not, constant, each, load_all};

impl Round for Neon {
    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn largest(groups: &[Values]) -> u32 {
        let mut largest = [vdupq_n_u32(0); 4];
        for values in groups {
            let larger =
                larger_halves(vectors(values).map(|four| vreinterpretq_u32_f32(vabsq_f32(four))));
            largest = array::from_fn(|at| vmaxq_u32(largest[at], larger[at]));
        }
        vmaxvq_u32(largest_of(largest))
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn quants(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let bytes = rounded(vectors(values), inverse);
        (flat(bytes), bytes.map(|half| vaddlvq_s8(half)))
    }

    /// Two groups at a time, which share a reduction and fill each other's waits.
    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn round_all<const WIDE_SCALE: bool>(
        groups: &[Values],
        mut visit: impl FnMut(usize, Group),
    ) {
        let (most, floor) = (vdup_n_f32(127.0), vdup_n_u32(floor(WIDE_SCALE)));
        for (index, two) in groups.chunks(2).enumerate() {
            let (a, b) = (load_all(&two[0]), load_all(&two[two.len() - 1]));
            let largest = |values: [Register; 8]| {
                let magnitudes = each(|at| and_not(values[at], constant(SIGN)));
                largest_of(larger_halves(magnitudes.map(|four| vreinterpretq_u32_u8(four))))
            };
            let both = vpmaxq_u32(largest(a), largest(b));
            let [a, b] = [a, b].map(|values| values.map(|four| vreinterpretq_f32_u8(four)));
            let largest =
                vreinterpret_f32_u32(vmax_u32(vget_low_u32(vpmaxq_u32(both, both)), floor));
            let inverses = vdiv_f32(most, largest);
            let (a, b) = (
                rounded(a, vget_lane_f32::<0>(inverses)),
                rounded(b, vget_lane_f32::<1>(inverses)),
            );
            // This adds zero, or makes NaN of what is not finite.
            let scales = vadd_f32(vdiv_f32(largest, most), vsub_f32(largest, largest));
            let sums =
                vpaddq_s16(vpadalq_s8(vpaddlq_s8(a[0]), a[1]), vpadalq_s8(vpaddlq_s8(b[0]), b[1]));
            let minus_sums = vneg_s32(vpaddl_s16(vget_low_s16(vpaddq_s16(sums, sums))));
            let (scale, minus_sum) = (vget_lane_f32::<0>(scales), vget_lane_s32::<0>(minus_sums));
            let first = Group { scale, minus_sum, quants: flat(a) };
            let (scale, minus_sum) = (vget_lane_f32::<1>(scales), vget_lane_s32::<1>(minus_sums));
            // A lone group has been rounded twice, and is stored twice.
            visit(2 * index, first);
            visit(2 * index + two.len() - 1, Group { scale, minus_sum, quants: flat(b) });
        }
    }
}

#[inline(always)]
fn vectors(values: &Values) -> [float32x4_t; 8] {
    // SAFETY: both types are 32 floats.
    unsafe { transmute::<Values, [float32x4_t; 8]>(*values) }
}

#[inline]
#[target_feature(enable = "neon")]
fn larger_halves(magnitudes: [uint32x4_t; 8]) -> [uint32x4_t; 4] {
    array::from_fn(|at| vmaxq_u32(magnitudes[at], magnitudes[at + 4]))
}

#[inline]
#[target_feature(enable = "neon")]
fn largest_of([a, b, c, d]: [uint32x4_t; 4]) -> uint32x4_t {
    vmaxq_u32(vmaxq_u32(a, b), vmaxq_u32(c, d))
}

#[inline]
#[target_feature(enable = "neon")]
fn rounded(values: [float32x4_t; 8], inverse: f32) -> [int8x16_t; 2] {
    let wide = |at: usize| vreinterpretq_s16_s32(vcvtnq_s32_f32(vmulq_n_f32(values[at], inverse)));
    let shorts = |at: usize| vreinterpretq_s8_s16(vuzp1q_s16(wide(at), wide(at + 1)));
    [vuzp1q_s8(shorts(0), shorts(2)), vuzp1q_s8(shorts(4), shorts(6))]
}

#[inline(always)]
fn flat(activations: [int8x16_t; 2]) -> [i8; GROUP_LEN] {
    // SAFETY: both types are 32 plain bytes.
    unsafe { transmute::<[int8x16_t; 2], [i8; GROUP_LEN]>(activations) }
}

/// A backend's `prepare_paired` for [`Group`]s.
pub(crate) unsafe fn pair_groups<const WIDE_SCALE: bool>(_: Cpu, input: &[f32], prepared: *mut u8) {
    let groups = input.as_chunks().0;
    // SAFETY: passed on from the driver.
    unsafe { Neon::round_all::<WIDE_SCALE>(groups, |at, group| spread(&group, at, prepared)) }
}

/// The same for [`LongGroup`]s.
pub(crate) unsafe fn pair_long_groups<const WIDE_SCALE: bool>(
    cpu: Cpu,
    input: &[f32],
    prepared: *mut u8,
) {
    // SAFETY: passed on from the driver. Any bytes are a valid group.
    unsafe {
        let mut long: LongGroup = zeroed();
        for (index, block) in input.chunks_exact(8 * GROUP_LEN).enumerate() {
            prepare_long::<Neon, Group, WIDE_SCALE>(cpu, block, (&raw mut long).cast());
            spread(&long, index, prepared);
        }
    }
}

/// Writes a token's group to every other word of its pair's. `T` is whole words, with no padding.
#[inline(always)]
pub(crate) unsafe fn spread<T>(group: &T, index: usize, prepared: *mut u8) {
    for at in (0..size_of::<T>()).step_by(WORD) {
        // SAFETY: the caller vouches for the pair's group, which is twice a `T`.
        unsafe {
            let to = prepared.add(2 * (index * size_of::<T>() + at));
            to.copy_from_nonoverlapping(ptr::from_ref(group).cast::<u8>().add(at), WORD);
        }
    }
}
