//! The operators between the products.

use lowbit::Outputs;
use lowbit::ops::{self, Function, Norm, Pairing, Ramp, Rope};

use crate::arguments::{Growable, apart, buffer, pointer, slice, slice_mut};
use crate::cpu::lowbit_cpu;
use crate::handle::load;
use crate::status::{Result, guard, lowbit_status, unknown};

/// The functions of lowbit_apply. Except for this one, a result below 2^-40 is zero.
pub const LOWBIT_FUNCTION_EXP: u32 = 0;
pub const LOWBIT_FUNCTION_SIGMOID: u32 = 1;
pub const LOWBIT_FUNCTION_TANH: u32 = 2;
pub const LOWBIT_FUNCTION_SOFTPLUS: u32 = 3;
pub const LOWBIT_FUNCTION_SILU: u32 = 4;
/// The usual approximation by tanh.
pub const LOWBIT_FUNCTION_GELU: u32 = 5;
pub const LOWBIT_FUNCTION_GELU_ERF: u32 = 6;
pub const LOWBIT_FUNCTION_GELU_QUICK: u32 = 7;

/// Divides by `sqrt(mean square + epsilon)`.
pub const LOWBIT_NORM_RMS: u32 = 0;
/// The same, after subtracting the mean.
pub const LOWBIT_NORM_LAYER: u32 = 1;
/// Divides by the larger of the length and epsilon.
pub const LOWBIT_NORM_L2: u32 = 2;

/// Values `2i` and `2i + 1` of a head turn together.
pub const LOWBIT_PAIRING_ADJACENT: u32 = 0;
/// Values `i` and `i + pairs` do.
pub const LOWBIT_PAIRING_HALVES: u32 = 1;

/// All pairs are slowed alike.
pub const LOWBIT_RAMP_NONE: u32 = 0;
/// YaRN, whose ramp starts and ends at whole pairs.
pub const LOWBIT_RAMP_YARN: u32 = 1;
pub const LOWBIT_RAMP_UNROUNDED_YARN: u32 = 2;
pub const LOWBIT_RAMP_LLAMA3: u32 = 3;

/// The most taps of lowbit_convolve.
pub const LOWBIT_MAX_TAPS: usize = 32;
const _: () = assert!(LOWBIT_MAX_TAPS == ops::MAX_TAPS);

const FUNCTIONS: [(u32, Function); Function::ALL.len()] = [
    (LOWBIT_FUNCTION_EXP, Function::Exp),
    (LOWBIT_FUNCTION_SIGMOID, Function::Sigmoid),
    (LOWBIT_FUNCTION_TANH, Function::Tanh),
    (LOWBIT_FUNCTION_SOFTPLUS, Function::Softplus),
    (LOWBIT_FUNCTION_SILU, Function::Silu),
    (LOWBIT_FUNCTION_GELU, Function::Gelu),
    (LOWBIT_FUNCTION_GELU_ERF, Function::GeluErf),
    (LOWBIT_FUNCTION_GELU_QUICK, Function::GeluQuick),
];
const NORMS: [(u32, Norm); 3] =
    [(LOWBIT_NORM_RMS, Norm::Rms), (LOWBIT_NORM_LAYER, Norm::Layer), (LOWBIT_NORM_L2, Norm::L2)];
const PAIRINGS: [(u32, Pairing); 2] =
    [(LOWBIT_PAIRING_ADJACENT, Pairing::Adjacent), (LOWBIT_PAIRING_HALVES, Pairing::Halves)];
const RAMPS: [(u32, Ramp); 4] = [
    (LOWBIT_RAMP_NONE, Ramp::None),
    (LOWBIT_RAMP_YARN, Ramp::Yarn),
    (LOWBIT_RAMP_UNROUNDED_YARN, Ramp::UnroundedYarn),
    (LOWBIT_RAMP_LLAMA3, Ramp::Llama3),
];

fn numbered<T: Copy>(what: &str, all: &[(u32, T)], number: u32) -> Result<T> {
    all.iter()
        .find(|known| known.0 == number)
        .map(|known| known.1)
        .ok_or_else(|| unknown(what, number))
}

/// A row that is changed, and one that is read and must lie apart from it.
unsafe fn changed_and_read<'a>(
    (values, values_len): (*mut f32, usize),
    what: &str,
    (other, other_len): (*const f32, usize),
) -> Result<(&'a mut [f32], &'a [f32])> {
    apart("the two rows", (values, values_len), (other, other_len))?;
    // SAFETY: the caller vouches for both, and they do not overlap.
    unsafe { Ok((slice_mut("values", values, values_len)?, slice(what, other, other_len)?)) }
}

/// Replaces each value by one of LOWBIT_FUNCTION_* of it. Unless `up_len` is zero, that is then multiplied by
/// the same value of `up`, which makes SwiGLU of SiLU and GeGLU of GELU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_apply(
    cpu: *const lowbit_cpu,
    function: u32,
    values: *mut f32,
    values_len: usize,
    up: *const f32,
    up_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (cpu, function) = (load(cpu)?, numbered("function", &FUNCTIONS, function)?);
        match changed_and_read((values, values_len), "up", (up, up_len))? {
            (values, []) => ops::apply(cpu, function, values),
            (gate, up) => ops::gate(cpu, function, gate, up)?,
        }
        Ok(())
    })
}

/// Adds `other`, which is as long, to the values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_add(
    cpu: *const lowbit_cpu,
    values: *mut f32,
    other: *const f32,
    len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (values, other) = changed_and_read((values, len), "other", (other, len))?;
        Ok(ops::add(load(cpu)?, values, other)?)
    })
}

/// Multiplies the values by `other`, which is as long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_multiply(
    cpu: *const lowbit_cpu,
    values: *mut f32,
    other: *const f32,
    len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (values, other) = changed_and_read((values, len), "other", (other, len))?;
        Ok(ops::multiply(load(cpu)?, values, other)?)
    })
}

/// Multiplies the values by one factor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_scale(
    cpu: *const lowbit_cpu,
    values: *mut f32,
    values_len: usize,
    factor: f32,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        ops::scale(load(cpu)?, slice_mut("values", values, values_len)?, factor);
        Ok(())
    })
}

/// Writes the sum of the values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_sum(
    cpu: *const lowbit_cpu,
    values: *const f32,
    values_len: usize,
    sum: *mut f32,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let total = ops::sum(load(cpu)?, slice("values", values, values_len)?);
        pointer("sum", sum).map(|sum| sum.write(total))
    })
}

/// Normalizes one row by one of LOWBIT_NORM_*. A row with a value that is not finite becomes NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_normalize(
    cpu: *const lowbit_cpu,
    norm: u32,
    epsilon: f32,
    values: *mut f32,
    values_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let norm = numbered("norm", &NORMS, norm)?;
        Ok(ops::normalize(load(cpu)?, norm, epsilon, slice_mut("values", values, values_len)?)?)
    })
}

/// Replaces one row of scores by the softmax of `score * scale + mask`. With a `mask_len` of zero there is no
/// mask. `sink` is one more score, which takes its share; pass -INFINITY for none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_softmax(
    cpu: *const lowbit_cpu,
    scores: *mut f32,
    scores_len: usize,
    scale: f32,
    mask: *const f32,
    mask_len: usize,
    sink: f32,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (scores, mask) = changed_and_read((scores, scores_len), "mask", (mask, mask_len))?;
        let (mask, sink) =
            ((mask_len > 0).then_some(mask), (sink != f32::NEG_INFINITY).then_some(sink));
        Ok(ops::softmax(load(cpu)?, scores, scale, mask, sink)?)
    })
}

/// How a model encodes positions. Unslowed, pair `i` of `n` turns by `base^(-i / n)` radians for each position.
#[repr(C)]
pub struct lowbit_rope {
    pub struct_size: usize,
    /// One of LOWBIT_RAMP_*: which pairs are slowed.
    pub ramp: u32,
    pub base: f64,
    /// How many times the context is stretched. Zero means 1.
    pub factor: f64,
    /// For a ramp: in a context of the `original` length, a pair that turns fewer than `slow` times is slowed in
    /// full, and one that turns more than `fast` times is spared. For those two, zero means 1 and 32.
    pub original: f64,
    pub slow: f64,
    pub fast: f64,
    /// How much of the slowing it is spared, which ggml calls `ext_factor`. Zero means 1.
    pub sparing: f64,
}

/// Writes the radians for each position of each pair, and the `gain` for lowbit_rope_angles. Unless `divisors_len`
/// is zero, each pair is slowed further by its divisor, which ggml calls a frequency factor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_rope_speeds(
    rope: *const lowbit_rope,
    divisors: *const f32,
    divisors_len: usize,
    speeds: *mut f64,
    speeds_len: usize,
    gain: *mut f64,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (given, gain) = (Growable::new("rope", rope)?.read()?, pointer("gain", gain)?);
        let mut rope = Rope::new(given.base);
        rope.ramp = numbered("ramp", &RAMPS, given.ramp)?;
        let or = |value: f64, default: f64| if value == 0.0 { default } else { value };
        (rope.factor, rope.original) = (or(given.factor, rope.factor), given.original);
        (rope.slow, rope.fast) = (or(given.slow, rope.slow), or(given.fast, rope.fast));
        rope.sparing = or(given.sparing, rope.sparing);
        apart("divisors and speeds", (divisors, divisors_len), (speeds, speeds_len))?;
        let divisors =
            Some(slice("divisors", divisors, divisors_len)?).filter(|all| !all.is_empty());
        rope.speeds(divisors, slice_mut("speeds", speeds, speeds_len)?)?;
        gain.write(rope.gain());
        Ok(())
    })
}

/// Writes the cosines of all pairs at a position, and then their sines, each times `gain`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_rope_angles(
    speeds: *const f64,
    speeds_len: usize,
    position: i32,
    gain: f64,
    angles: *mut f32,
    angles_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        apart("speeds and angles", (speeds, speeds_len), (angles, angles_len))?;
        let speeds = slice("speeds", speeds, speeds_len)?;
        Ok(ops::angles(speeds, position, gain, slice_mut("angles", angles, angles_len)?)?)
    })
}

/// Turns one head by the angles of its position, which are as many. `pairing` is one of LOWBIT_PAIRING_*.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_rotate(
    cpu: *const lowbit_cpu,
    pairing: u32,
    head: *mut f32,
    angles: *const f32,
    len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let pairing = numbered("pairing", &PAIRINGS, pairing)?;
        let (head, angles) = changed_and_read((head, len), "angles", (angles, len))?;
        Ok(ops::rotate(load(cpu)?, pairing, angles, head)?)
    })
}

/// The short causal convolution of hybrid models. `weights` has `taps` values for each channel. `input` has
/// `taps - 1` earlier values for each, followed by one for each token. Token `t` gets its channels at
/// `output + t * stride`, and the rest is left alone, so threads may each take some channels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_convolve(
    cpu: *const lowbit_cpu,
    taps: usize,
    weights: *const f32,
    weights_len: usize,
    input: *const f32,
    input_len: usize,
    output: *mut f32,
    output_len: usize,
    stride: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. No other call has these channels.
    guard(|| unsafe {
        apart("weights and output", (weights, weights_len), (output, output_len))?;
        apart("input and output", (input, input_len), (output, output_len))?;
        let (weights, input) =
            (slice("weights", weights, weights_len)?, slice("input", input, input_len)?);
        let outputs = Outputs::from_pointer(buffer("output", output, output_len)?, stride);
        Ok(ops::convolve(load(cpu)?, taps, weights, input, outputs)?)
    })
}
