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

/// Below this, tanh is its series, because `1 - exp(-2x)` would lose its leading digits.
pub(crate) const TANH_SERIES_LIMIT: f32 = 0.25;
/// tanh(x) / x in powers of x², like all these highest first.
pub(crate) const TANH_TERMS: [f32; 5] = [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
/// A minimax fit of ln(1 + x) / x for x from 0 to 1.
pub(crate) const LOG_TERMS: [f32; 9] = [
    0.005_364_724,
    -0.030_065_417,
    0.079_203_97,
    -0.137_537_58,
    0.191_536_37,
    -0.248_571_59,
    0.333_213_2,
    -0.499_996_48,
    1.0,
];
/// Each GELU is `x × sigmoid(x × P(x²))`. With this P it is the usual form with tanh.
pub(crate) const GELU_TERMS: [f32; 2] = [0.071_354_814, 1.595_769_2];
/// With this one, a minimax fit, the sigmoid is within 3e-8 of the normal distribution function.
pub(crate) const GELU_ERF_TERMS: [f32; 7] = [
    3.512_341_3e-9,
    -2.645_266_8e-7,
    7.929_489e-6,
    -1.106_123_9e-4,
    -6.518_995e-5,
    0.072_666_17,
    1.595_769_9,
];
pub(crate) const GELU_QUICK_FACTOR: f32 = 1.702;

/// In a softmax, a score this far below the best has no weight.
pub(crate) const SOFTMAX_LOWEST: f32 = -64.0;
/// Adding the first to a weight leaves it in the low bits, in steps of 2⁻²². Adding the second to what that
/// rounded off leaves this there, in steps of 2⁻⁴⁴.
pub(crate) const WEIGHT_ROUNDERS: [f32; 2] = [2.0, 1.5 / (1 << 21) as f32];
