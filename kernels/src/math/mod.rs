//! The element-wise functions that a decoder spends real time in, with the same bits on every CPU.
//!
//! The platform's `exp` differs from one system to the next, and a scalar one is slow. Where a result
//! is NaN its payload may differ between tiers.

crate::simd::arch::on_armv7! { pub(crate) mod armv7; }
pub(crate) mod constants;
mod q8_0;
pub(crate) mod reference;
pub(crate) mod vector;

use crate::Cpu;
use crate::error::{Result, exactly, whole_runs};
use crate::simd::{CHUNK, Chunk, dispatch, in_chunks};

pub(crate) use q8_0::{Q8_0_BYTES, Q8_0_LEN};

/// A tier's loops. Where there are two slices, they have one length.
pub(crate) trait Elementwise {
    fn exp(&self, values: &mut [Chunk]);
    fn swiglu(&self, gate: &mut [Chunk], up: &[Chunk]);
    fn to_f16(&self, halves: &mut [[u16; CHUNK]], values: &[Chunk]);
    fn to_q8_0(&self, blocks: &mut [[u8; Q8_0_BYTES]], values: &[[Chunk; 2]]);
}

fn loops(cpu: Cpu) -> &'static dyn Elementwise {
    dispatch!(cpu, token { Portable | Neon | Armv7 | Scalar => token as &dyn Elementwise })
}

/// Replaces each value by its exponential, with a relative error below 3e-7.
///
/// Arguments below -86 give zero, so no result is subnormal.
///
/// ```
/// let mut values = [0.0, 1.0, f32::NEG_INFINITY];
/// lowbit::math::exp(lowbit::Cpu::detect(), &mut values);
/// assert_eq!((values[0], values[2]), (1.0, 0.0));
/// assert!((values[1] - std::f32::consts::E).abs() < 1e-6);
/// ```
pub fn exp(cpu: Cpu, values: &mut [f32]) {
    in_chunks::<_, f32>(values, &[], |values, _| loops(cpu).exp(values));
}

/// Replaces each `gate` value by `silu(gate) × up`, with a relative error below 1e-6.
///
/// Either factor counts as zero when it is smaller than 2⁻⁴⁰.
///
/// # Errors
///
/// [`Error::Length`](crate::Error::Length) if the slices differ in length.
pub fn swiglu(cpu: Cpu, gate: &mut [f32], up: &[f32]) -> Result<()> {
    exactly("up", up.len(), gate.len())?;
    in_chunks(gate, up, |gate, up| loops(cpu).swiglu(gate, up));
    Ok(())
}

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
