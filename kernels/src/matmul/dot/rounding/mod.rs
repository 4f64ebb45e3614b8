//! Activations rounded to int8 in groups of 32, and the vector operations of the two kernels that
//! take them: `q8_0.dot` and `q1_0.addsub`.
//!
//! Both kernels add up terms `(sum × weight scale) × activation scale`, where `sum` is the exact
//! integer sum over one group. Each product and each addition rounds on its own.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod aarch64;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
mod armv7;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use crate::Cpu;
use crate::simd::{Scalar, Token};

pub(crate) const GROUP_LEN: usize = 32;

/// A group's largest magnitude counts as at least 2^-70. The least f16 is 2^-24, so no term and no
/// sum of terms is subnormal, which ARMv7 NEON would flush to zero. A subnormal input rounds to the
/// level 0, flushed or not.
const FLOOR: f32 = f32::from_bits((127 - 70) << 23);

/// Adding this rounds a small float to an integer, ties to even, and leaves it in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// 32 activations, each close to `level × scale`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Group {
    /// NaN if an activation is not finite; the other fields then mean nothing.
    pub scale: f32,
    /// Minus the sum of the levels, for loops that add an offset to every weight.
    pub minus_sum: i32,
    /// From -127 to 127.
    pub levels: [i8; GROUP_LEN],
}

impl Group {
    /// The definition of the rounding, which every tier repeats.
    pub(crate) fn round(values: &[f32; GROUP_LEN]) -> Self {
        let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
        let (scale, inverse) = scale_and_inverse(largest);
        let levels = values.map(|value| (value * inverse + ROUNDER).to_bits() as i8);
        Self {
            scale,
            minus_sum: -levels.iter().map(|&level| i32::from(level)).sum::<i32>(),
            levels,
        }
    }
}

/// Takes the largest magnitude as bits, in whose order a NaN is above infinity and cannot vanish.
#[inline(always)]
fn scale_and_inverse(largest: u32) -> (f32, f32) {
    let largest = f32::from_bits(largest.max(FLOOR.to_bits()));
    (if largest.is_finite() { largest / 127.0 } else { f32::NAN }, 127.0 / largest)
}

/// One tier's way to round a group.
pub(crate) trait Round: Token {
    /// Gives what [`Group::round`] gives.
    ///
    /// # Safety
    ///
    /// The CPU must run the tier.
    unsafe fn round(values: &[f32; GROUP_LEN]) -> Group;
}

impl Round for Scalar {
    unsafe fn round(values: &[f32; GROUP_LEN]) -> Group {
        Group::round(values)
    }
}

/// A backend's `prepare` that stores one [`Group`] after another.
pub(crate) unsafe fn prepare_groups<R: Round>(cpu: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each group.
    unsafe {
        R::of(cpu).enter(
            #[inline(always)]
            || {
                for (index, values) in input.as_chunks().0.iter().enumerate() {
                    prepared.cast::<Group>().add(index).write(R::round(values));
                }
            },
        );
    }
}

/// The little-endian f16 at the start of a block.
#[inline(always)]
pub(crate) fn weight_scale(block: &[u8]) -> f32 {
    half::f16::from_le_bytes([block[0], block[1]]).to_f32()
}
