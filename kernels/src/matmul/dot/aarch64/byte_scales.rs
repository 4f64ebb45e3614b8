//! The scales of the FP4 formats, as floats. Seven bits up, a scale's byte lies where a 16-bit float has its
//! exponent, so the usual conversions finish the work:
//!
//! ```text
//! E8M0, less 1     | 0 | e e e e e e e e | 0 0 0 0 0 0 0 |     a bf16 of the scale
//! UE4M3            | 0 | 0 e e e e | m m m 0 0 0 0 0 0 0 |     an f16 of the scale / 128, subnormal or not
//! ```
//!
//! The work comes in stages, which a loop spreads among its other instructions.

use crate::matmul::dot::shape::{DotFormat, LEAST_E8M0_SCALE};
use crate::simd::aarch64::in_order::*;

/// What a UE4M3 scale is multiplied by, once it has been converted as an f16.
pub(super) const UE4M3_FACTOR: f32 = 128.0;
pub(super) const STAGES: usize = 3;

/// What the bytes are compared with: the least E8M0 that counts, or the UE4M3 that means zero.
#[inline(always)]
pub(super) fn limit<F: DotFormat>() -> Register {
    splat(if F::E8M0_SCALE { LEAST_E8M0_SCALE } else { 0x7f })
}

/// One stage. The first takes the bytes of `4 × WIDTH` rows twice, and the last gives each strip's words.
#[inline(always)]
pub(super) fn stage<F: DotFormat, const WIDTH: usize>(
    stage: usize,
    [a, b]: [Register; 2],
) -> [Register; 2] {
    match (stage, F::E8M0_SCALE) {
        (0, true) => [add_i8(a, splat(0xff)), at_least(a, limit::<F>())],
        (0, false) => [and(a, limit::<F>()), equal_bytes(a, limit::<F>())],
        (1, true) => [and(a, b); 2],
        (1, false) => [and_not(a, b); 2],
        _ if WIDTH <= 2 => [raise_low_bytes(a); 2],
        _ => [raise_low_bytes(a), raise_high_bytes(a)],
    }
}

/// The floats that each strip's words stand for.
#[inline(always)]
pub(super) fn floats<F: DotFormat, const WIDTH: usize>(words: [Register; 2]) -> [Register; WIDTH] {
    let floats = each(|v| match (F::E8M0_SCALE, v % 2) {
        (true, 0) => from_bf16(words[v / 2]),
        (true, _) => from_high_bf16(words[v / 2]),
        (false, 0) => from_f16(words[v / 2]),
        (false, _) => from_high_f16(words[v / 2]),
    });
    if F::E8M0_SCALE {
        floats
    } else {
        each(|v| multiply(floats[v], constant(UE4M3_FACTOR.to_bits())))
    }
}

/// The bytes of `4 × WIDTH` rows' scales, as the first stage takes them.
///
/// # Safety
///
/// `from` is valid for that many bytes.
#[inline(always)]
pub(super) unsafe fn load<const WIDTH: usize>(from: *const u8) -> [Register; 2] {
    // SAFETY: passed on from the caller.
    [unsafe {
        match WIDTH {
            1 => load!(s, from, 0),
            2 => load!(d, from, 0),
            _ => load!(q, from, 0),
        }
    }; 2]
}
