//! The quantizers of MXFP4 and NVFP4. A scale follows from the largest magnitude, and each weight then takes the
//! nearest value. The arithmetic gives the bytes of ggml's.

use super::put_quants;
use crate::matmul::dot::shape::{RUN, Shape};

/// The largest magnitude that NVFP4 can hold.
pub(crate) const NVFP4_LIMIT: f32 = 6.0 * 448.0;

/// The scale is a power of two, which puts the largest magnitude from 8 to 16 times that. A value that is not
/// finite makes the whole block infinite.
pub(crate) fn with_e8m0(shape: &Shape, values: &[f32], block: &mut [u8]) {
    block.fill(0);
    if !values.iter().all(|value| value.is_finite()) {
        block[0] = u8::MAX;
        return put_quants(shape, block, 0, values, |_| 7);
    }
    // The logarithm is rounded to an f32 first, so a magnitude just under a power of two may count as that.
    block[0] = (libm::floorf(libm::log2(largest(values).into()) as f32) + 125.0) as u8;
    let scale = libm::ldexpf(1.0, i32::from(block[0]) - 128);
    put_quants(shape, block, 0, values, |value| nearest(shape, value, scale));
}

/// Each run's scale is a twelfth of its largest magnitude, rounded to four significant bits.
pub(crate) fn with_ue4m3(shape: &Shape, values: &[f32], block: &mut [u8]) {
    block.fill(0);
    for (run, values) in values.chunks(RUN).enumerate() {
        let twice = largest(values) / 6.0;
        // ggml rounds halves up, lets no subnormal become normal, and takes the top exponent for 448 alone.
        let (byte, scale) = match ((twice.to_bits() + (1 << 19)) >> 20).saturating_sub(120 << 3) {
            _ if twice < 1.0 / 64.0 => {
                let steps = ((twice * 512.0 + 0.5) as u8).min(7);
                (steps, f32::from(steps) / 1024.0)
            }
            0x78.. => (0x7e, 224.0),
            byte => (byte as u8, f32::from_bits((byte + (119 << 3)) << 20)),
        };
        block[run] = byte;
        put_quants(shape, block, RUN * run, values, |value| nearest(shape, value, scale));
    }
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

/// The first of the quants whose weights are nearest.
fn nearest(shape: &Shape, value: f32, scale: f32) -> u8 {
    let miss = |quant| (f32::from(shape.quants.value(quant)) * scale - value).abs();
    (1..16).fold(0, |best, quant| if miss(quant) < miss(best) { quant } else { best })
}
