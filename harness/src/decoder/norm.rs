//! RMS norm, with its sum in one fixed order.

/// Partial sums. The compiler may keep them in vectors of any width without changing a bit.
const LANES: usize = 16;

/// Writes `input`, scaled to a mean square of one and then by `weights`, to `output`.
pub fn rms_norm(input: &[f32], weights: &[f32], epsilon: f32, output: &mut [f32]) {
    let scale = inverse_rms(input, epsilon);
    for ((output, input), weight) in output.iter_mut().zip(input).zip(weights) {
        *output = input * scale * weight;
    }
}

/// [`rms_norm`] over the input.
pub fn rms_norm_in_place(values: &mut [f32], weights: &[f32], epsilon: f32) {
    let scale = inverse_rms(values, epsilon);
    values.iter_mut().zip(weights).for_each(|(value, weight)| *value = *value * scale * weight);
}

/// Whether the values are numbers, and so is the sum of their squares.
pub fn can_normalize(values: &[f32]) -> bool {
    inverse_rms(values, 1.0) > 0.0
}

/// Widths and head sizes are multiples of [`LANES`]: the kernels take no others.
fn inverse_rms(values: &[f32], epsilon: f32) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    debug_assert!(rest.is_empty());
    let mut sums = [0.0; LANES];
    for group in groups {
        sums = std::array::from_fn(|lane| sums[lane] + group[lane] * group[lane]);
    }
    1.0 / (sums.iter().sum::<f32>() / values.len() as f32 + epsilon).sqrt()
}
