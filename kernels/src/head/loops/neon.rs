//! The head's loops on `neon` and `dotprod`.

use core::arch::aarch64::*;

use super::Block;
use crate::simd::aarch64::Neon;

pub(super) fn mark(_: Neon, blocks: &[Block], floor: f32, marks: &mut [u32]) {
    // SAFETY: the token proves NEON.
    unsafe { mark_blocks(blocks, floor, marks) }
}

/// NEON has no mask move. The compares are narrowed to bytes, each byte keeps its own bit, and three
/// pairwise sums bring eight of them together: 19 operations for a block.
#[target_feature(enable = "neon")]
fn mark_blocks(blocks: &[Block], floor: f32, marks: &mut [u32]) {
    let floor = vdupq_n_f32(floor);
    let bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
    for (mark, block) in marks.iter_mut().zip(blocks) {
        // SAFETY: the block has four values from each `at`.
        let four = |at: usize| vcltq_f32(unsafe { vld1q_f32(block[at..].as_ptr()) }, floor);
        let eight = |at| {
            let (low, high) =
                (vreinterpretq_u16_u32(four(at)), vreinterpretq_u16_u32(four(at + 4)));
            vreinterpretq_u8_u16(vuzp1q_u16(low, high))
        };
        let sixteen = |at| vbicq_u8(bits, vuzp1q_u8(eight(at), eight(at + 8)));
        let pairs = vpaddq_u8(sixteen(0), sixteen(16));
        let fours = vpaddq_u8(pairs, pairs);
        *mark = vgetq_lane_u32::<0>(vreinterpretq_u32_u8(vpaddq_u8(fours, fours)));
    }
}
