//! The activations as the vector tiers take them.
//!
//! A block's 16 bytes of signs are one quad. Testing bit `j` of each byte picks the columns `8i + j`, so
//! the activations are transposed into eight *planes* that hold those side by side:
//!
//! ```text
//! plane 0   | columns 0  8 16 24 | 32 40 48 56 | 64 ... | ... 120 |
//! plane 1   | columns 1  9 17 25 | 33 41 49 57 | 65 ... | ... 121 |      each lane lies in one group of 32
//! ```

use core::mem::transmute;

use super::BLOCK_LEN;
use crate::Cpu;
use crate::matmul::dot::rounding::{GROUP_LEN, Round};
use crate::simd::{Integers, Quad, enter};

/// The activations of one block.
#[repr(C, align(16))]
pub(super) struct Planes {
    pub activations: [[i8; 16]; 8],
    /// For each group, minus the sum of its activations.
    pub minus_sums: [i32; 4],
    pub scales: [f32; 4],
}

/// One tier's way to transpose a block.
pub(super) trait Permute: Round {
    /// Zipping the first half of the bytes with the second rotates a byte's 7-bit index left by one.
    ///
    /// # Safety
    ///
    /// The CPU must run the tier.
    #[inline(always)]
    unsafe fn permute(groups: &[[i8; GROUP_LEN]; 4]) -> [[i8; 16]; 8] {
        // SAFETY: all three types are 128 plain bytes.
        unsafe {
            let quads = transmute::<[[i8; GROUP_LEN]; 4], [Quad; 8]>(*groups);
            transmute::<[Quad; 8], [[i8; 16]; 8]>(Quad::interleave::<1, _>(quads, 4))
        }
    }
}

/// A backend's `prepare`, which stores each block as a `T`.
pub(super) unsafe fn prepare<P: Permute, T: From<Planes>>(
    cpu: Cpu,
    input: &[f32],
    prepared: *mut u8,
) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each block.
    unsafe {
        enter!(*P::of(cpu), {
            for (index, block) in input.as_chunks::<BLOCK_LEN>().0.iter().enumerate() {
                let (mut quants, mut minus_sums, mut scales) =
                    ([[0; GROUP_LEN]; 4], [0; 4], [0.0; 4]);
                P::round_all::<false>(block.as_chunks().0, |at, group| {
                    (quants[at], minus_sums[at], scales[at]) =
                        (group.quants, group.minus_sum, group.scale);
                });
                let planes = Planes { activations: P::permute(&quants), minus_sums, scales };
                prepared.cast::<T>().add(index).write(planes.into());
            }
        });
    }
}
