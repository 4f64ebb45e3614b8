//! The head's loops on `avx2` and `avx512`: one compare and one mask move for each vector.

use core::arch::x86_64::*;

use super::{BLOCK, Block, Loops, Word, add_scaled_blocks};

pub(super) static AVX2: Loops = Loops { mark: mark_avx2, add_scaled: add_scaled_avx2 };
pub(super) static AVX512: Loops = Loops { mark: mark_avx512, add_scaled: add_scaled_avx512 };

#[target_feature(enable = "avx2")]
fn mark_avx2(blocks: &[Block], floor: f32, marks: &mut [u32]) {
    let floor = _mm256_set1_ps(floor);
    for (mark, block) in marks.iter_mut().zip(blocks) {
        *mark = 0;
        for (index, eight) in block.as_chunks::<8>().0.iter().enumerate() {
            // SAFETY: the array is one vector long.
            let logits = unsafe { _mm256_loadu_ps(eight.as_ptr()) };
            let reached = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NLT_UQ>(logits, floor));
            *mark |= reached.cast_unsigned() << (8 * index);
        }
    }
}

#[target_feature(enable = "avx512f")]
fn mark_avx512(blocks: &[Block], floor: f32, marks: &mut [u32]) {
    let floor = _mm512_set1_ps(floor);
    for (mark, block) in marks.iter_mut().zip(blocks) {
        // SAFETY: the block is two vectors long.
        let (low, high) =
            unsafe { (_mm512_loadu_ps(block.as_ptr()), _mm512_loadu_ps(block[16..].as_ptr())) };
        *mark = u32::from(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(high, floor)) << 16
            | u32::from(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(low, floor));
    }
}

#[target_feature(enable = "avx2")]
fn add_scaled_avx2(weights: &[[Word; BLOCK]], factor: f32, sums: &mut [Block]) {
    add_scaled_blocks(weights, factor, sums);
}

#[target_feature(enable = "avx512f")]
fn add_scaled_avx512(weights: &[[Word; BLOCK]], factor: f32, sums: &mut [Block]) {
    add_scaled_blocks(weights, factor, sums);
}

#[inline(always)]
pub(super) fn prefetch(row: &[u8]) {
    for byte in row.iter().step_by(64).chain(row.last()) {
        // SAFETY: SSE is part of the target.
        unsafe { _mm_prefetch::<_MM_HINT_T1>((&raw const *byte).cast()) };
    }
}
