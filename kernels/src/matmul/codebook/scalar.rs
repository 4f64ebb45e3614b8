//! The codebook kernels in plain Rust. A block's levels are [widened] once, for up to eight tokens.

use core::marker::PhantomData;

use super::shape::{Codebook, Place, Shape, block_scale};
use crate::matmul::backend::Backend;
use crate::matmul::dot::rounding::{LongGroup, WideGroup};
use crate::matmul::dot::widened::{self, Widen};
use crate::simd::unroll;

pub(super) const fn backend<C: Codebook>() -> Backend {
    widened::raw_backend::<Levels<C>>()
}

struct Levels<C>(PhantomData<C>);

/// Where the eight columns from one on have their signs, and the two parts of the index of each four.
const fn places(shape: &Shape, column: usize) -> (Place, [[Place; 2]; 2]) {
    const fn index(shape: &Shape, column: usize) -> [Place; 2] {
        [shape.place(shape.indices, column), shape.place(shape.high_indices, column)]
    }
    (shape.place(shape.signs, column), [index(shape, column), index(shape, column + 4)])
}

impl<C: Codebook> Levels<C> {
    #[inline(always)]
    fn widen_eight(
        block: &[u8],
        (signs, indices): &(Place, [[Place; 2]; 2]),
        sub_scale: i16,
        weights: &mut [i16; 8],
    ) {
        let (table, entry_bytes) = C::SHAPE.sign_table();
        let signs = &table[signs.get(block) * entry_bytes..];
        let mut levels = [0; 8];
        let columns = C::SHAPE.indices.columns;
        unroll!(HALF in [0, 1] {
            if const { HALF * C::SHAPE.indices.columns < 8 } {
                let [low, high] = indices[HALF];
                let index = low.get(block) | high.get(block) << C::SHAPE.indices.width;
                levels[HALF * columns..][..columns].copy_from_slice(&C::SHAPE.grid[index * columns..][..columns]);
            }
        });
        scale_eight(&levels, &signs.as_chunks().0[0], C::SHAPE.has_shifts(), sub_scale, weights);
    }
}

#[inline]
fn scale_eight(
    levels: &[i8; 8],
    signs: &[i8; 8],
    are_shifts: bool,
    sub_scale: i16,
    weights: &mut [i16; 8],
) {
    for (at, weight) in weights.iter_mut().enumerate() {
        let (level, sign) = (i16::from(levels[at]), i16::from(signs[at]));
        *weight = sub_scale * if are_shifts { level + sign } else { level * sign };
    }
}

/// A weight is its level times its sub-block scale, which is at most 62 × 31.
impl<C: Codebook> Widen for Levels<C> {
    const BYTES: usize = C::SHAPE.bytes;

    #[inline(never)]
    fn widen(block: &[u8], weights: &mut [i16; 256]) {
        let block = &block[..C::SHAPE.bytes];
        unroll!(RUN in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
            let sub_scale = 2 * const { C::SHAPE.place(C::SHAPE.sub_scales, 16 * RUN) }.get(block) as i16 + 1;
            let run = weights[16 * RUN..].as_chunks_mut().0;
            Self::widen_eight(block, const { &places(&C::SHAPE, 16 * RUN) }, sub_scale, &mut run[0]);
            Self::widen_eight(block, const { &places(&C::SHAPE, 16 * RUN + 8) }, sub_scale, &mut run[1]);
        });
    }

    #[inline(always)]
    fn term(block: &[u8], sum: i32, _: &LongGroup<WideGroup>) -> f32 {
        sum as f32 * block_scale::<C>(block)
    }
}
