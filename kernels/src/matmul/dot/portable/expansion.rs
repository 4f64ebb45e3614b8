//! A tile's blocks as a [long prefill](crate::matmul::expanded) keeps them: laid out as if the format had a
//! byte for each sub-block scale and each quant. A quant is just what a step multiplies.
//!
//! Where a sub-block scale times a quant fits in a byte, as for Q3_K, `vpdpbusd` takes that product. No scale
//! is then left to apply.

use core::marker::PhantomData;

use super::engine::{Engine, Register};
use super::multiply;
use crate::Cpu;
use crate::matmul::backend::{Expanded, Task};
use crate::matmul::dot::shape::{DotFormat, RUN};
use crate::matmul::dot::tile::TileMap;
use crate::simd::Multiplier::BytePairs;
use crate::simd::{Integers, Portable, Vector, enter, unroll};

pub(super) const fn loops<F: DotFormat, I: Portable>() -> Option<Expanded> {
    // A Zen 5 unpacks on pipes that `vpdpbusd` leaves idle, so with that instruction there is less to gain.
    let least_tokens = match (I::Register::LANES, I::MULTIPLIER) {
        (4, _) => return None,
        _ if F::BITS == 8 => return None,
        _ if Engine::<F, I, true>::FOLDED => 16,
        (_, BytePairs) => 16,
        (8, _) if F::BITS != 4 => 32,
        (16, _) if F::SUB_SCALED && F::SUB_LEN == 32 => 48,
        _ => return None,
    };
    let (tokens, mul): (_, unsafe fn(&Task<*const u8>, *const f32)) = match I::Register::LANES {
        16 => (6, expanded::<F, I, 6>),
        _ => (4, expanded::<F, I, 4>),
    };
    let block_bytes = F::SHAPE.parts() * Engine::<F, I, true>::BLOCK_BYTES;
    Some(Expanded { block_bytes, expand: expand::<F, I>, mul, tokens, least_tokens })
}

unsafe fn expanded<F: DotFormat, I: Portable, const TOKENS: usize>(
    task: &Task<*const u8>,
    earlier: *const f32,
) {
    // SAFETY: passed on from the driver.
    unsafe {
        multiply::<F, I, true, TOKENS>(task, |token| earlier.add(token * TileMap::<F, I>::ROWS))
    }
}

unsafe fn expand<F: DotFormat, I: Portable>(cpu: Cpu, tile: *const u8, blocks: usize, to: *mut u8) {
    // SAFETY: the driver vouches for the tier, for the blocks and for aligned room for their expansion.
    unsafe {
        let engine = Engine::<F, I>(*I::of(cpu), PhantomData);
        enter!(
            engine.0,
            for index in 0..blocks {
                let (block, to) = (
                    tile.add(index * TileMap::<F, I>::BYTES),
                    to.add(index * Engine::<F, I, true>::BLOCK_BYTES),
                );
                let sub_scales = to.add(TileMap::<F, I>::SUB_SCALES_AT);
                if const { F::SHAPE.sub_scales.bits() == 6 } {
                    to.copy_from_nonoverlapping(block, TileMap::<F, I>::SUB_SCALES_AT);
                    Engine::<F, I>::unpack_sub_scales(
                        block.add(TileMap::<F, I>::SUB_SCALES_AT),
                        sub_scales.cast(),
                    );
                } else {
                    to.copy_from_nonoverlapping(block, TileMap::<F, I>::QUANTS_AT);
                }
                for run in 0..F::PART_LEN / RUN {
                    let bundle =
                        block.add(TileMap::<F, I>::QUANTS_AT + run * TileMap::<F, I>::BUNDLE);
                    let vectors =
                        to.add(Engine::<F, I, true>::QUANTS_AT).cast::<Register<I>>().add(8 * run);
                    let mut scales = [engine.0.zero(); 2];
                    if const { Engine::<F, I, true>::FOLDED } {
                        let sub = run * RUN / F::SUB_LEN;
                        let pairs = Engine::<F, I>::pairs(sub_scales, sub / 2);
                        scales = [
                            Engine::<F, I>::in_both_words(pairs[0], sub % 2),
                            Engine::<F, I>::in_both_words(pairs[1], sub % 2),
                        ];
                    }
                    unroll!(STEP in [0, 1, 2, 3] {
                        for (half, [mut quants, _]) in engine.unpack::<STEP>(bundle).into_iter().enumerate() {
                            if const { Engine::<F, I, true>::FOLDED } {
                                quants = folded::<F, _>(quants, scales[half]);
                            }
                            vectors.add(2 * STEP + half).write(quants);
                        }
                    });
                }
            }
        );
    }
}

/// `124 + scale × (quant − zero point)` in each byte, which for Q3_K is from 0 to 252. One multiply of words
/// serves two bytes: no result leaves its byte, so any carry between them is taken back.
#[inline(always)]
fn folded<F: DotFormat, V: Integers>(quants: V, scales: V) -> V {
    let both = |number: i32| quants.all_i16((number * 0x0101) as i16);
    let centred = quants.sub_i16(both(F::SHAPE.quants.zero_point()));
    centred.mul_i16(scales).add_i16(both(-F::SHAPE.scaled_range().0))
}
