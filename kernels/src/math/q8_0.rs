//! What every tier's writer of Q8_0 blocks does one value at a time.

use crate::simd::{CHUNK, Chunk};

/// The values in a block, and its bytes: an f16 scale and then their quants.
pub(crate) const Q8_0_LEN: usize = 32;
pub(crate) const Q8_0_BYTES: usize = 34;

/// Adding this with a value's sign and cutting off the fraction rounds ties away from zero, as ggml does.
pub(super) const NEARLY_HALF: f32 = 0.5f32.next_down();
/// Beside a value this large, a subnormal one has the quant 0, whether or not the CPU flushes it.
const ORDINARY: f32 = 1e-30;

/// Writes the block of `values`, whose `largest` magnitude is not finite if any is not. `quants` rounds
/// them after multiplying by its argument.
#[inline(always)]
pub(super) fn write(
    block: &mut [u8; Q8_0_BYTES],
    values: &[Chunk; 2],
    largest: f32,
    quants: impl FnOnce(f32) -> [[i8; CHUNK]; 2],
) {
    let step = largest / 127.0;
    let (step, quants) = if (ORDINARY..f32::INFINITY).contains(&largest) {
        (step, quants(1.0 / step))
    } else {
        unusual(values)
    };
    block[..2].copy_from_slice(&half::f16::from_f32_const(step).to_le_bytes());
    for (byte, quant) in block[2..].iter_mut().zip(quants.as_flattened()) {
        *byte = quant.cast_unsigned();
    }
}

#[cold]
fn unusual(values: &[Chunk; 2]) -> (f32, [[i8; CHUNK]; 2]) {
    // Compared as bits, a NaN is the largest magnitude, so it shows in the scale.
    let largest = values.as_flattened().iter().map(|value| value.abs().to_bits()).fold(0, u32::max);
    let step = f32::from_bits(largest) / 127.0;
    let inverse = Some(1.0 / step).filter(|inverse| inverse.is_finite()).unwrap_or(0.0);
    (step, values.map(|chunk| chunk.map(|value| libm::roundf(value * inverse) as i8)))
}
