//! From floats to the types of a KV cache.

use crate::Cpu;
use crate::error::{Result, exactly, whole_runs};
use crate::simd::{CHUNK, Chunk, SIGN, Simd, Vector, compiled_for, dispatch, in_chunks};

/// The values in a block, and its bytes: an f16 scale and then their quants.
pub(crate) const Q8_0_LEN: usize = 32;
pub(crate) const Q8_0_BYTES: usize = 34;

/// Adding this with a value's sign and cutting off the fraction rounds ties away from zero, as ggml does.
pub(super) const NEARLY_HALF: f32 = 0.5f32.next_down();
/// Beside a value this large, a subnormal one has the quant 0, whether or not the CPU flushes it.
const ORDINARY: f32 = 1e-30;

/// Writes the bits of the nearest f16 to each value, ties to even, as a KV cache stores them.
///
/// # Errors
///
/// [`Error::Length`](crate::Error::Length) if the slices differ in length.
pub fn to_f16(cpu: Cpu, values: &[f32], halves: &mut [u16]) -> Result<()> {
    exactly("halves", halves.len(), values.len())?;
    in_chunks(halves, values, |halves, values| loops(cpu).to_f16(halves, values));
    Ok(())
}

/// Writes ggml's Q8_0 block of 34 bytes for every 32 values, as a KV cache stores them.
///
/// # Errors
///
/// [`Error::Length`](crate::Error::Length) unless `values` is whole blocks, and `blocks` as many.
pub fn to_q8_0(cpu: Cpu, values: &[f32], blocks: &mut [u8]) -> Result<()> {
    exactly("blocks", blocks.len(), whole_runs("values", values.len(), Q8_0_LEN)? * Q8_0_BYTES)?;
    loops(cpu).to_q8_0(blocks.as_chunks_mut().0, values.as_chunks().0.as_chunks().0);
    Ok(())
}

/// A tier's loops. The two slices have one length.
pub(crate) trait Conversions {
    fn to_f16(&self, halves: &mut [[u16; CHUNK]], values: &[Chunk]);
    fn to_q8_0(&self, blocks: &mut [[u8; Q8_0_BYTES]], values: &[[Chunk; 2]]);
}

fn loops(cpu: Cpu) -> &'static dyn Conversions {
    dispatch!(cpu, token { Portable | Neon | Armv7 | Scalar => token as &dyn Conversions })
}

impl<S: Simd> Conversions for S {
    compiled_for! {
        fn to_q8_0(&self, blocks: &mut [[u8; Q8_0_BYTES]], values: &[[Chunk; 2]]) {
            for (block, values) in blocks.iter_mut().zip(values) {
                let both = [self.load(&values[0]), self.load(&values[1])];
                let lanes = self.floats(self.splat(0.0).max(both[0].abs()).max(both[1].abs()));
                let largest = lanes.iter().map(|lane| lane.abs().to_bits()).fold(0, u32::max);
                write_block(block, values, f32::from_bits(largest), #[inline(always)] |inverse| {
                    let x = both.mul(both.all(inverse));
                    let [low, high] = x.add(x.and_bits(x.all_bits(SIGN)).or_bits(x.all(NEARLY_HALF)));
                    [self.truncate_to_bytes(low), self.truncate_to_bytes(high)]
                });
            }
        }

        fn to_f16(&self, halves: &mut [[u16; CHUNK]], values: &[Chunk]) {
            for (halves, values) in halves.iter_mut().zip(values) {
                // SAFETY: `halves` has an element for each lane.
                unsafe { self.load(values).store_f16(halves.as_mut_ptr()) }
            }
        }
    }
}

/// Writes the block of `values`, whose `largest` magnitude is not finite if any is not. `quants` rounds
/// them after multiplying by its argument.
#[inline(always)]
pub(super) fn write_block(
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
