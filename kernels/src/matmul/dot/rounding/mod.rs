//! Activations rounded to int8, with one scale for each block of the weights that they meet.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
pub(crate) mod aarch64;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
mod armv7;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use core::{array, slice};

use super::Scheme;
use crate::Cpu;
use crate::matmul::backend::{Backend, Form, Raw, Tiles};
use crate::simd::{Scalar, Token};

pub(crate) const GROUP_LEN: usize = 32;

/// A group's largest magnitude counts as at least 2^-70. The least f16 is 2^-24, so no term and no
/// sum of terms is subnormal, which ARMv7 NEON would flush to zero. A subnormal input rounds to the
/// level 0, flushed or not.
const FLOOR: u32 = (127 - 70) << 23;
/// The same for f32 units, of which those below [`LEAST_F32_UNIT`] count as zero.
const F32_UNIT_FLOOR: u32 = (127 - 46) << 23;
pub(crate) const LEAST_F32_UNIT: f32 = f32::from_bits((127 - 49) << 23);

/// Adding this rounds a small float to an integer, ties to even, and leaves it in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

type Values = [f32; GROUP_LEN];

/// 32 activations, each close to `level × scale`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Group {
    /// NaN if an activation is not finite; the other fields then mean nothing.
    pub scale: f32,
    /// Minus the sum of the levels, for mins and for loops that add an offset to every weight.
    pub minus_sum: i32,
    /// From -127 to 127.
    pub levels: [i8; GROUP_LEN],
}

/// The offset of a group's levels.
#[allow(dead_code, reason = "the scalar loops have no use for it")]
pub(crate) const LEVELS: usize = core::mem::offset_of!(Group, levels);

/// 256 activations with one scale.
#[repr(C)]
pub(crate) struct LongGroup {
    pub groups: [Group; 8],
    /// The sums of each 32 levels.
    pub sums_of_32: [i16; 8],
    pub sums_of_16: [i16; 16],
    /// Minus the sum of them all.
    pub minus_sum: i32,
    padding: u32,
}

const fn floor(f32_unit: bool) -> u32 {
    if f32_unit { F32_UNIT_FLOOR } else { FLOOR }
}

/// Takes the largest magnitude as bits, in whose order a NaN is above infinity and cannot vanish.
#[inline(always)]
fn scale_and_inverse(largest: u32) -> (f32, f32) {
    let largest = f32::from_bits(largest);
    (if largest.is_finite() { largest / 127.0 } else { f32::NAN }, 127.0 / largest)
}

/// One tier's way to round. Every method needs a CPU that runs the tier.
pub(crate) trait Round: Token {
    /// The bits of the largest magnitude. There is at least one group.
    unsafe fn largest(groups: &[Values]) -> u32;

    /// The integers nearest to `value × inverse`, ties to even, and the sum of each half of them.
    unsafe fn levels(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]);

    /// Calls `visit` with the index of each group, and its rounding.
    #[inline(always)]
    unsafe fn round_all<const F32_UNIT: bool>(
        groups: &[Values],
        mut visit: impl FnMut(usize, Group),
    ) {
        for (index, values) in groups.iter().enumerate() {
            // SAFETY: passed on from the caller.
            unsafe {
                let largest = Self::largest(slice::from_ref(values));
                let (scale, inverse) = scale_and_inverse(largest.max(floor(F32_UNIT)));
                let (levels, [first, second]) = Self::levels(values, inverse);
                visit(
                    index,
                    Group { scale, minus_sum: -i32::from(first) - i32::from(second), levels },
                );
            }
        }
    }
}

impl Round for Scalar {
    #[inline(always)]
    unsafe fn largest(groups: &[Values]) -> u32 {
        groups.as_flattened().iter().fold(0, |largest, value| value.abs().to_bits().max(largest))
    }

    #[inline(always)]
    unsafe fn levels(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let levels = values.map(|value| (value * inverse + ROUNDER).to_bits() as i8);
        let sum = |half: usize| levels[16 * half..][..16].iter().copied().map(i16::from).sum();
        (levels, array::from_fn(sum))
    }
}

/// A backend's `prepare` that stores one [`Group`] after another.
pub(crate) unsafe fn prepare_groups<R: Round>(cpu: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: passed on from the driver.
    unsafe { prepare_for::<R, false>(cpu, input, prepared) }
}

unsafe fn prepare_for<R: Round, const F32_UNIT: bool>(cpu: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each group.
    unsafe {
        R::of(cpu).enter(
            #[inline(always)]
            || {
                R::round_all::<F32_UNIT>(input.as_chunks().0, |index, group| {
                    prepared.cast::<Group>().add(index).write(group);
                });
            },
        );
    }
}

unsafe fn prepare_long<R: Round>(cpu: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each group. Any bytes are a
    // valid one.
    unsafe {
        R::of(cpu).enter(
            #[inline(always)]
            || {
                for (index, block) in input.as_chunks().0.as_chunks::<8>().0.iter().enumerate() {
                    let long = &mut *prepared.cast::<LongGroup>().add(index);
                    let (scale, inverse) = scale_and_inverse(R::largest(block).max(FLOOR));
                    let mut all = 0;
                    for (at, values) in block.iter().enumerate() {
                        let (levels, sums) = R::levels(values, inverse);
                        let sum = i32::from(sums[0]) + i32::from(sums[1]);
                        long.groups[at] = Group { scale, minus_sum: -sum, levels };
                        long.sums_of_32[at] = sum as i16;
                        long.sums_of_16[2 * at..][..2].copy_from_slice(&sums);
                        all += sum;
                    }
                    long.minus_sum = -all;
                }
            },
        );
    }
}

/// The backend of loops that read [`LongGroup`]s.
pub(crate) const fn long_backend<R: Round>(tiles: Option<Tiles>) -> Backend {
    let (prepared_bytes, form) = (size_of::<LongGroup>(), Form::coarse("int8"));
    Backend {
        prepared_bytes,
        form,
        prepare: prepare_long::<R>,
        prepare_paired: None,
        tiles,
        raw: None,
    }
}

/// The backend of loops that read the kind of group that suits `S`. Those that it has no use for
/// are not compiled.
pub(super) const fn backend<S: Scheme, R: Round>(tiles: Option<Tiles>, raw: Raw) -> Backend {
    if S::SCALED {
        return long_backend::<R>(tiles);
    }
    Backend {
        prepared_bytes: group_bytes::<S>(),
        form: Form::fine(if S::F32_UNIT { "int8 for f32" } else { "int8" }),
        prepare: if S::F32_UNIT { prepare_for::<R, true> } else { prepare_groups::<R> },
        prepare_paired: None,
        tiles,
        raw: if S::RAW { Some(raw) } else { None },
    }
}

/// The bytes of a token's activations for a block of `S`.
pub(super) const fn group_bytes<S: Scheme>() -> usize {
    if S::SCALED { size_of::<LongGroup>() } else { size_of::<Group>() }
}

/// The little-endian f16 at the start of a block.
#[inline(always)]
pub(crate) fn weight_scale(block: &[u8]) -> f32 {
    half::f16::from_le_bytes([block[0], block[1]]).to_f32()
}
