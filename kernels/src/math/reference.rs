//! The formulas behind `math` and `attention`, one value at a time. Every tier gives these bits.
//!
//! Only adds and multiplies appear, unfused, because ARMv7 NEON has nothing else that rounds as
//! IEEE 754 does. It also flushes subnormals, so none may reach a result.

use core::f32::consts::LOG2_E;

/// Zero for a magnitude below 2⁻⁴⁰.
pub(crate) fn floored(x: f32) -> f32 {
    if x.abs() < 1.0 / (1u64 << 40) as f32 { 0.0 } else { x }
}

/// `2ⁿ⁻¹ × 2 exp(r)`, where `x = n ln 2 + r` and the second factor is a polynomial.
pub(crate) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer n, with the exponent field of 2ⁿ⁻¹ in the low bits.
    const ROUNDER: f32 = 12_583_038.0;
    if x < -86.0 {
        return 0.0;
    }
    let x = if x > 89.0 { 89.0 } else { x };
    let rounded = x * LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * (355.0 / 512.0) + n * 2.121_944_4e-4;
    let terms = [0.083_796_196, 0.333_352_74, 0.999_982_95, 1.999_999_4, 2.0];
    let fit = terms.iter().fold(0.016_580_567, |sum, term| sum * r + term);
    fit * f32::from_bits(rounded.to_bits() << 23)
}

/// 1/x, for x from 1 to 2: three Newton steps from a line.
pub(crate) fn reciprocal(x: f32) -> f32 {
    let guess = x * (-8.0 / 17.0) + 24.0 / 17.0;
    (0..3).fold(guess, |guess, _| guess * (2.0 - x * guess))
}
