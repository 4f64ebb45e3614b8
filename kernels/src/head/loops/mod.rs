//! What the head does on each tier beside the product: two passes over the vocabulary, and prefetching.

arch::on_armv7! { mod armv7; }
arch::on_aarch64! { mod neon; }

use super::ids::Word;
use crate::Cpu;
use crate::simd::{Simd, arch, dispatch, enter, prefetch_to_l2};

/// The logits that one word of marks covers.
pub(super) const BLOCK: usize = 32;
type Block = [f32; BLOCK];

/// Clears bit `i` of a block's mark if its logit `i` is below `floor`, and sets it otherwise, as for
/// NaN. A tier that flushes subnormals sets a few more. It takes as many blocks as both slices have.
pub(super) fn mark(cpu: Cpu, blocks: &[Block], floor: f32, marks: &mut [u32]) {
    dispatch!(cpu, isa {
        Portable | Scalar => mark_in_chunks(*isa, blocks, floor, marks),
        Neon => neon::mark(*isa, blocks, floor, marks),
        Armv7 => armv7::mark(*isa, blocks, floor, marks),
    })
}

/// One compare and one mask move for each vector.
fn mark_in_chunks(isa: impl Simd, blocks: &[Block], floor: f32, marks: &mut [u32]) {
    enter!(isa, {
        for (mark, block) in marks.iter_mut().zip(blocks) {
            let (halves, floor) = (block.as_chunks().0, isa.splat(floor));
            let low = isa.less_bits(isa.load(&halves[0]), floor);
            let high = isa.less_bits(isa.load(&halves[1]), floor);
            *mark = !(u32::from(low) | u32::from(high) << 16);
        }
    });
}

/// Adds `weight × factor` to each sum, unfused. There is a weight for every sum, and no value on the
/// way is subnormal.
pub(super) fn add_scaled(cpu: Cpu, weights: &[Word], factor: f32, sums: &mut [f32]) {
    let weights = &weights[..sums.len()];
    dispatch!(cpu, isa {
        Portable | Neon | Scalar => enter!(*isa, add_scaled_values(weights, factor, sums)),
        Armv7 => {
            let ((weights, last_weights), (sums, last_sums)) = (weights.as_chunks(), sums.as_chunks_mut());
            armv7::add_scaled(*isa, weights, factor, sums);
            add_scaled_values(last_weights, factor, last_sums);
        }
    })
}

/// The compiler vectorizes this for whichever tier it is inlined into.
#[inline(always)]
fn add_scaled_values(weights: &[Word], factor: f32, sums: &mut [f32]) {
    for (sum, &weight) in sums.iter_mut().zip(weights) {
        *sum += f32::from_ne_bytes(weight) * factor;
    }
}

/// Starts to bring a row of weights into the cache.
#[inline(always)]
pub(super) fn prefetch(cpu: Cpu, row: &[u8]) {
    dispatch!(cpu, _ {
        Armv7 => armv7::prefetch(row),
        Scalar => prefetch_to_l2(row.as_ptr(), row.len()),
    })
}
