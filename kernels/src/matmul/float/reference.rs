//! The float product, one value at a time. Every tier gives these bits.

use half::{bf16, f16};

use super::{Encoding, Floats};
use crate::matmul::reference::Input;

/// The weight that starts these bytes.
#[inline]
pub(crate) fn weight<F: Floats>(bytes: &[u8]) -> f32 {
    match F::ENCODING {
        Encoding::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        Encoding::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32_const(),
        Encoding::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32_const(),
    }
}

/// Column `c` goes to sum `c % 16`, by an IEEE multiply and an IEEE add. The sums are then folded in halves.
pub(super) fn multiply<F: Floats>(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    for (row, output) in weights.chunks(input.cols() * F::BYTES).zip(output) {
        let mut sums = [0.0; 16];
        for (chunk, weights) in row.chunks(16 * F::BYTES).enumerate() {
            let values = &mut [0.0; 16][..weights.len() / F::BYTES];
            input.read(16 * chunk, values);
            for ((sum, bytes), &value) in
                sums.iter_mut().zip(weights.chunks(F::BYTES)).zip(&*values)
            {
                *sum += weight::<F>(bytes) * if F::ROUNDS { rounded(value) } else { value };
            }
        }
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
        }
        *output = sums[0];
    }
}

/// The nearest value of 13 significant bits. It is zero below 2⁻⁷⁰, and NaN from 2¹⁰⁰ up.
fn rounded(value: f32) -> f32 {
    if value.abs() < 1.0 / (1u128 << 70) as f32 {
        return 0.0;
    }
    if value.is_nan() || value.abs() >= (1u128 << 100) as f32 {
        return f32::NAN;
    }
    let (steps, fraction) = (value.to_bits() / 2048, value.to_bits() % 2048);
    let is_up = fraction > 1024 || (fraction == 1024 && steps % 2 == 1);
    f32::from_bits((steps + u32::from(is_up)) * 2048)
}
