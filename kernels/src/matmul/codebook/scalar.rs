//! The codebook kernels in plain Rust. A block's levels are [widened] once, for up to eight tokens. A single token
//! multiplies them as they are looked up, unless the compiler has vectors for the widened ones.

use core::{marker::PhantomData, mem};

use super::shape::{Codebook, Field, block_scale};
use crate::matmul::backend::Backend;
use crate::matmul::dot::rounding::{LongGroup, WideGroup};
use crate::matmul::dot::widened::{self, Dot, Widen};
use crate::simd::{arch::VECTORIZES_WORDS, unroll};

pub(super) const fn backend<C: Codebook>() -> Backend {
    widened::raw_backend::<Levels<C>>()
}

struct Levels<C>(PhantomData<C>);

/// What a block says of eight columns.
struct Eight {
    /// The grid's entry for each four of them. An entry of eight levels serves both.
    entries: [&'static [i8]; 2],
    signs: &'static [i8; 8],
    sub_scale: i16,
}

/// A field's number for one of the 64 columns of a quarter of the block. The quarter changes only the byte, so one
/// loop with constant shifts serves all four.
#[inline(always)]
fn number(field: &Field, block: &[u8], quarter: usize, column: usize) -> usize {
    let bit = field.bit(column);
    let byte = bit / 8 + quarter * ((field.bit(64) - field.first) / 8);
    let next = if bit % 8 + field.width > 8 { block[byte + 1] } else { 0 };
    (usize::from(block[byte]) | usize::from(next) << 8) >> (bit % 8) & ((1 << field.width) - 1)
}

impl<C: Codebook> Levels<C> {
    #[inline(always)]
    fn entry(block: &[u8], quarter: usize, column: usize) -> &'static [i8] {
        let (shape, columns) = (const { &C::SHAPE }, C::SHAPE.indices.columns);
        let high = number(&shape.high_indices, block, quarter, column) << shape.indices.width;
        let index = high | number(&shape.indices, block, quarter, column);
        &shape.grid[index * columns..][..columns]
    }

    #[inline(always)]
    fn eight(block: &[u8], quarter: usize, column: usize) -> Eight {
        let (shape, (table, entry_bytes)) = const { (&C::SHAPE, C::SHAPE.sign_table()) };
        let signs = &table[number(&shape.signs, block, quarter, column) * entry_bytes..];
        Eight {
            entries: [Self::entry(block, quarter, column), Self::entry(block, quarter, column + 4)],
            signs: &signs.as_chunks().0[0],
            sub_scale: 2 * number(&shape.sub_scales, block, quarter, column) as i16 + 1,
        }
    }

    #[inline(never)]
    fn dot(block: &[u8], long: &LongGroup<WideGroup>) -> i32 {
        // A shift that a whole group shares multiplies the sum of its activations.
        let shifts_groups = const { C::SHAPE.signs.columns == 32 };
        let (block, mut sum, mut products) = (&block[..C::SHAPE.bytes], 0, 0);
        for quarter in 0..4 {
            unroll!(COLUMN in [0, 8, 16, 24, 32, 40, 48, 56] {
                let Eight { entries, signs, sub_scale } = Self::eight(block, quarter, COLUMN);
                let (group, shift) = (2 * quarter + COLUMN / 32, i32::from(signs[0]));
                for at in 0..8 {
                    let level = i32::from(entries[at / 4][at % C::SHAPE.indices.columns]);
                    let level = match C::SHAPE.has_shifts() {
                        true if shifts_groups => level,
                        true => level + shift,
                        false => level * i32::from(signs[at]),
                    };
                    products += level * long.groups[group].quant(COLUMN % 32 + at);
                }
                if const { (COLUMN + 8).is_multiple_of(C::SHAPE.sub_scales.columns) } {
                    products += if shifts_groups { shift * i32::from(long.sums_of_32[group]) } else { 0 };
                    sum += i32::from(sub_scale) * mem::take(&mut products);
                }
            });
        }
        sum
    }
}

/// A weight is its level times its sub-block scale, which is at most 62 × 31.
impl<C: Codebook> Widen for Levels<C> {
    const BYTES: usize = C::SHAPE.bytes;
    const DIRECT: Option<Dot> = if VECTORIZES_WORDS { None } else { Some(Self::dot) };

    #[inline(never)]
    fn widen(block: &[u8], weights: &mut [i16; 256]) {
        let (block, weights) = (&block[..C::SHAPE.bytes], weights.as_chunks_mut::<8>().0);
        for quarter in 0..4 {
            unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7] {
                let Eight { entries, signs, sub_scale } = Self::eight(block, quarter, 8 * AT);
                for (at, weight) in weights[8 * quarter + AT].iter_mut().enumerate() {
                    let (level, sign) = (entries[at / 4][at % C::SHAPE.indices.columns], i16::from(signs[at]));
                    *weight = sub_scale * match C::SHAPE.has_shifts() {
                        true => i16::from(level) + sign,
                        // No level is negative, and SSE2 widens unsigned bytes in one operation.
                        false => i16::from(level.cast_unsigned()) * sign,
                    };
                }
            });
        }
    }

    #[inline(always)]
    fn term(block: &[u8], sum: i32, _: &LongGroup<WideGroup>) -> f32 {
        sum as f32 * block_scale::<C>(block)
    }
}
