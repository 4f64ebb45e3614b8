//! The activations as the vector tiers of `q1_0.addsub` take them.

use crate::Cpu;
use crate::formats::q1_0::codec::BLOCK_LEN;
use crate::matmul::dot::rounding::{GROUP_LEN, Round};

/// The activations of one block, permuted so that bit `j` of all 16 sign bytes meets one vector.
/// Each 32-bit lane of that vector then lies within one group.
#[repr(C, align(16))]
pub(super) struct Planes {
    /// `levels[j][i]` is column `8i + j`.
    pub levels: [[i8; 16]; 8],
    /// For each group. The signed sum is twice the sum of the levels whose bit is set, plus this.
    pub minus_sums: [i32; 4],
    pub scales: [f32; 4],
}

/// One tier's way to permute a block.
pub(super) trait Permute: Round {
    /// # Safety
    ///
    /// The CPU must run the tier.
    unsafe fn permute(levels: &[[i8; GROUP_LEN]; 4]) -> [[i8; 16]; 8];
}

/// A backend's `prepare`, which stores each block as a `T`.
pub(super) unsafe fn prepare<P: Permute, T: From<Planes>>(
    cpu: Cpu,
    input: &[f32],
    prepared: *mut u8,
) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each block.
    unsafe {
        P::of(cpu).enter(
            #[inline(always)]
            || {
                for (index, block) in input.as_chunks::<BLOCK_LEN>().0.iter().enumerate() {
                    let (mut levels, mut minus_sums, mut scales) =
                        ([[0; GROUP_LEN]; 4], [0; 4], [0.0; 4]);
                    P::round_all::<false>(block.as_chunks().0, |at, group| {
                        (levels[at], minus_sums[at], scales[at]) =
                            (group.levels, group.minus_sum, group.scale);
                    });
                    let planes = Planes { levels: P::permute(&levels), minus_sums, scales };
                    prepared.cast::<T>().add(index).write(planes.into());
                }
            },
        );
    }
}
