//! The constants of the vectorized formulas. The reference spells out its own.

/// 2⁻⁴⁰. Factors smaller than this count as zero, which keeps every product of two, and every sum
/// of such products, far from the subnormals.
pub(crate) const FLOOR: f32 = 1.0 / (1u64 << 40) as f32;

/// `exp` is zero below this, a little before its value would be subnormal.
pub(crate) const EXP_LOWEST: f32 = -86.0;
/// `exp` has overflowed by here, and larger arguments would wrap the exponent field.
pub(crate) const EXP_HIGHEST: f32 = 89.0;
/// Adding this rounds a float to an integer n, with the exponent field of 2ⁿ⁻¹ in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0 + 126.0;
/// ln 2 in two parts, the first so short that its multiples are exact.
pub(crate) const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// A minimax fit of 2 exp(r) for |r| ≤ ln 2 / 2, highest power first. The factor of two lets the
/// largest results be scaled by a power of two that is still finite.
pub(crate) const EXP_TERMS: [f32; 6] =
    [0.016_580_567, 0.083_796_196, 0.333_352_74, 0.999_982_95, 1.999_999_4, 2.0];

/// The slope and intercept of the line nearest to 1/x on [1, 2].
pub(crate) const RECIPROCAL_LINE: [f32; 2] = [-8.0 / 17.0, 24.0 / 17.0];
/// Each Newton step squares that line's error of 1/17.
pub(crate) const RECIPROCAL_STEPS: usize = 3;
