//! Functions of one value, alone or as the gate on a second.

use super::loops::on_tier;
use crate::Cpu;
use crate::error::{Result, exactly};
use crate::simd::in_chunks;

/// A function of one value. Except for [`Function::Exp`], a result below 2⁻⁴⁰ in magnitude is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Function {
    /// eˣ, with a relative error below 3e-7. It is zero below -86, so no result is subnormal.
    Exp,
    /// `1 / (1 + e⁻ˣ)`, with a relative error below 1e-6.
    Sigmoid,
    /// The hyperbolic tangent, with a relative error below 1e-6.
    Tanh,
    /// `ln(1 + eˣ)`, with a relative error below 1e-6.
    Softplus,
    /// `x × sigmoid(x)`, with a relative error below 1e-6. As a gate it is SwiGLU.
    Silu,
    /// GELU in its usual approximation by tanh, within `5e-7 × |x|`. As a gate it is GeGLU.
    Gelu,
    /// `x` times the normal distribution function of `x`, within `5e-7 × |x|`.
    GeluErf,
    /// `x × sigmoid(1.702 x)`, within `5e-7 × |x|`.
    GeluQuick,
}

impl Function {
    /// Every function.
    pub const ALL: &[Self] = &[
        Self::Exp,
        Self::Sigmoid,
        Self::Tanh,
        Self::Softplus,
        Self::Silu,
        Self::Gelu,
        Self::GeluErf,
        Self::GeluQuick,
    ];
}

/// Replaces each value by the function of it.
///
/// ```
/// use lowbit::ops::{Function, apply};
///
/// let mut values = [0.0, 100.0, -100.0];
/// apply(lowbit::Cpu::detect(), Function::Tanh, &mut values);
/// assert_eq!(values, [0.0, 1.0, -1.0]);
/// ```
pub fn apply(cpu: Cpu, function: Function, values: &mut [f32]) {
    map_any(cpu, function, values, &[]);
}

/// Replaces each `gate` value by `function(gate) × up`. Either factor counts as zero below 2⁻⁴⁰.
///
/// # Errors
///
/// [`Error::Length`](crate::Error::Length) if the slices differ in length.
pub fn gate(cpu: Cpu, function: Function, gate: &mut [f32], up: &[f32]) -> Result<()> {
    exactly("up", up.len(), gate.len()).map(|()| map_any(cpu, function, gate, up))
}

/// [`apply`] for [`Function::Exp`]. It links no other function.
///
/// ```
/// let mut values = [0.0, 1.0, f32::NEG_INFINITY];
/// lowbit::math::exp(lowbit::Cpu::detect(), &mut values);
/// assert_eq!((values[0], values[2]), (1.0, 0.0));
/// assert!((values[1] - std::f32::consts::E).abs() < 1e-6);
/// ```
pub fn exp(cpu: Cpu, values: &mut [f32]) {
    map::<{ Function::Exp as usize }>(cpu, values, &[]);
}

/// [`gate`] for [`Function::Silu`]. It links no other function.
///
/// # Errors
///
/// [`Error::Length`](crate::Error::Length) if the slices differ in length.
pub fn swiglu(cpu: Cpu, gate: &mut [f32], up: &[f32]) -> Result<()> {
    exactly("up", up.len(), gate.len()).map(|()| map::<{ Function::Silu as usize }>(cpu, gate, up))
}

fn map_any(cpu: Cpu, function: Function, values: &mut [f32], up: &[f32]) {
    type Map = fn(Cpu, &mut [f32], &[f32]);
    let maps: [Map; Function::ALL.len()] =
        [map::<0>, map::<1>, map::<2>, map::<3>, map::<4>, map::<5>, map::<6>, map::<7>];
    maps[function as usize](cpu, values, up);
}

/// Applies `Function::ALL[FUNCTION]`, as a gate unless `up` is empty.
fn map<const FUNCTION: usize>(cpu: Cpu, values: &mut [f32], up: &[f32]) {
    let is_gate = !up.is_empty();
    in_chunks(values, up, |values, up| {
        on_tier!(cpu, map::<FUNCTION>(values, is_gate.then_some(up)))
    });
}
