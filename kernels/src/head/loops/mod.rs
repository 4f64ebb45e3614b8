//! What the head does on each tier beside the product: two passes over the vocabulary, and prefetching.

#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
mod armv7;
#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod neon;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use super::ids::Word;
use crate::Cpu;
use crate::simd::dispatch;

/// The logits that one word of marks covers.
pub(super) const BLOCK: usize = 32;
type Block = [f32; BLOCK];

/// A tier's loops. Each needs a CPU that runs the tier, and takes as many blocks as both slices have.
struct Loops {
    mark: unsafe fn(&[Block], f32, &mut [u32]),
    add_scaled: unsafe fn(&[[Word; BLOCK]], f32, &mut [Block]),
}

fn loops(cpu: Cpu) -> &'static Loops {
    dispatch!(cpu, _ {
        Avx512 => &x86::AVX512,
        Avx2 => &x86::AVX2,
        Neon => &neon::LOOPS,
        Armv7 => &armv7::LOOPS,
        Scalar => &Loops { mark: mark_scalar, add_scaled: add_scaled_blocks },
    })
}

/// Clears bit `i` of a block's mark if its logit `i` is below `floor`, and sets it otherwise, as for
/// NaN. A tier that flushes subnormals sets a few more.
pub(super) fn mark(cpu: Cpu, blocks: &[Block], floor: f32, marks: &mut [u32]) {
    // SAFETY: the `Cpu` proves the tier.
    unsafe { (loops(cpu).mark)(blocks, floor, marks) }
}

/// Adds `weight × factor` to each sum, unfused. There is a weight for every sum, and no value on the
/// way is subnormal.
pub(super) fn add_scaled(cpu: Cpu, weights: &[Word], factor: f32, sums: &mut [f32]) {
    let (weights, last_weights) = weights[..sums.len()].as_chunks();
    let (sums, last_sums) = sums.as_chunks_mut();
    // SAFETY: the `Cpu` proves the tier.
    unsafe { (loops(cpu).add_scaled)(weights, factor, sums) };
    add_scaled_values(last_weights, factor, last_sums);
}

/// Starts to bring a row of weights into the cache.
#[inline(always)]
pub(super) fn prefetch(cpu: Cpu, row: &[u8]) {
    dispatch!(cpu, _ {
        Avx2 => x86::prefetch(row),
        Neon => neon::prefetch(row),
        Armv7 => armv7::prefetch(row),
        Scalar => _ = row,
    })
}

fn mark_scalar(blocks: &[Block], floor: f32, marks: &mut [u32]) {
    for (mark, block) in marks.iter_mut().zip(blocks) {
        *mark = !block.iter().rev().fold(0, |below, &logit| below << 1 | u32::from(logit < floor));
    }
}

/// The compiler vectorizes this for whichever tier it is inlined into.
#[inline(always)]
fn add_scaled_blocks(weights: &[[Word; BLOCK]], factor: f32, sums: &mut [Block]) {
    add_scaled_values(weights.as_flattened(), factor, sums.as_flattened_mut());
}

#[inline(always)]
fn add_scaled_values(weights: &[Word], factor: f32, sums: &mut [f32]) {
    for (sum, &weight) in sums.iter_mut().zip(weights) {
        *sum += f32::from_ne_bytes(weight) * factor;
    }
}
