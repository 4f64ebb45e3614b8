//! The dot kernels without vector instructions. A tile holds whole raw blocks, one row's after
//! another's, and a format with loops over raw rows needs none.

use core::{array, slice};

use super::rounding::{self, GROUP_LEN, Group, LEAST_F32_UNIT, LongGroup, weight_scale};
use super::shape::{Levels, RUN, Shape, Units};
use super::{Scheme, loops};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task, Tiles};
use crate::simd::Scalar;

const ROWS: usize = 4;

/// A block's numbers, widened once for all tokens.
pub(crate) struct Unpacked {
    /// Each times its scale, which is at most 128 × 32.
    pub levels: [i16; 256],
    pub unit: f32,
    /// The min unit, and the min of each 32 columns.
    pub mins: Option<(f32, [i16; 8])>,
}

impl Unpacked {
    #[inline(always)]
    fn term(&self, groups: &[Group]) -> f32 {
        let pairs = self.levels.as_chunks().0.iter().zip(groups);
        let sum: i32 = pairs.map(|(weights, group)| dot(weights, &group.levels)).sum();
        let mut term = sum as f32 * self.unit;
        if let Some((unit, mins)) = self.mins {
            let products =
                mins.iter().zip(groups).map(|(&min, group)| -i32::from(min) * group.minus_sum);
            term -= products.sum::<i32>() as f32 * unit;
        }
        term * groups[0].scale
    }
}

/// A format whose blocks the scalar loops can take.
pub(crate) trait Unpack {
    /// The weights and the bytes in a block.
    const SIZE: (usize, usize);

    fn unpack(block: &[u8], into: &mut Unpacked);
}

impl<S: Scheme> Unpack for S {
    const SIZE: (usize, usize) = (S::SHAPE.block_len, S::BLOCK_BYTES);

    fn unpack(block: &[u8], into: &mut Unpacked) {
        if S::RAW {
            into.unit = weight_scale(block);
            let bytes = &block[2..2 + GROUP_LEN];
            into.levels
                .iter_mut()
                .zip(bytes)
                .for_each(|(level, byte)| *level = byte.cast_signed().into());
        } else {
            unpack(const { &S::SHAPE }, block, into);
        }
    }
}

#[inline(never)]
fn unpack(shape: &Shape, block: &[u8], into: &mut Unpacked) {
    let (codes, scales) = (shape.codes, shape.scales);
    let (runs, offset) = (into.levels.as_chunks_mut::<RUN>().0, codes.offset() as u8);
    for (run, (levels, place)) in runs.iter_mut().zip(codes.places).enumerate() {
        let scale = scales.places.get(run * scales.places.len() / RUN);
        let scale = i16::from(scale.map_or(1, |place| scales.level(place.get(block))));
        let numbers = place.get_run(block);
        let unscaled = match codes.levels {
            Levels::Table => numbers.map(|number| codes.level(number)),
            _ => numbers.map(|number| number.wrapping_sub(offset).cast_signed()),
        };
        *levels = unscaled.map(|level| i16::from(level).wrapping_mul(scale));
    }
    let units = &block[shape.units.span().0..];
    into.unit = match shape.units {
        Units::F32(_) => Some(f32::from_le_bytes(units.as_chunks().0[0]))
            .filter(|unit| unit.is_nan() || unit.abs() >= LEAST_F32_UNIT)
            .unwrap_or(0.0),
        _ => weight_scale(units),
    };
    let min = |sub: usize| shape.mins.places.get(sub).map_or(-1, |place| place.get(block).into());
    into.mins = shape.has_min().then(|| (weight_scale(&units[2..]), array::from_fn(min)));
}

pub(super) const fn backend<S: Scheme>() -> Backend {
    let raw = Raw { rows: ROWS, mul: loops!(raw<S>, [1, 2, 3, 4]) };
    rounding::backend::<S, Scalar>(if S::RAW { None } else { Some(tiles::<S>()) }, raw)
}

pub(crate) const fn tiles<U: Unpack>() -> Tiles {
    Tiles {
        rows: ROWS,
        write_row: |blocks, row, tile| {
            let places = tile.chunks_exact_mut(ROWS * U::SIZE.1);
            for (place, block) in places.zip(blocks.chunks_exact(U::SIZE.1)) {
                place[row * block.len()..][..block.len()].copy_from_slice(block);
            }
        },
        read_row: |tile, row, blocks| {
            let places = tile.chunks_exact(ROWS * U::SIZE.1);
            for (place, block) in places.zip(blocks.chunks_exact_mut(U::SIZE.1)) {
                block.copy_from_slice(&place[row * block.len()..][..block.len()]);
            }
        },
        write_tile: None,
        mul: loops!(packed<U>, [1, 2, 3, 4]),
    }
}

unsafe fn raw<U: Unpack, const TOKENS: usize>(task: &Task<RowPointers>) {
    let rows = array::from_fn(|row| task.weights[row]);
    // SAFETY: each of the task's rows has `blocks` blocks.
    unsafe { multiply(task, TOKENS, (rows, U::SIZE.1), U::SIZE, U::unpack) }
}

unsafe fn packed<U: Unpack, const TOKENS: usize>(task: &Task<*const u8>) {
    let rows = array::from_fn(|row| task.weights.wrapping_add(row * U::SIZE.1));
    // SAFETY: the tile has `blocks` blocks of each row, that far apart.
    unsafe { multiply(task, TOKENS, (rows, ROWS * U::SIZE.1), U::SIZE, U::unpack) }
}

/// The function stands alone, so that the compiler finds whatever multiply-add of pairs the target
/// has, such as SSE2's.
#[inline(never)]
fn dot(weights: &[i16; GROUP_LEN], levels: &[i8; GROUP_LEN]) -> i32 {
    weights.iter().zip(levels).map(|(&weight, &level)| i32::from(weight) * i32::from(level)).sum()
}

/// # Safety
///
/// The task is valid for that many tokens, with its blocks `stride` apart from each of `rows`.
#[inline(never)]
unsafe fn multiply<W>(
    task: &Task<W>,
    tokens: usize,
    (rows, stride): ([*const u8; ROWS], usize),
    (len, bytes): (usize, usize),
    unpack: fn(&[u8], &mut Unpacked),
) {
    let mut block = Unpacked { levels: [0; 256], unit: 0.0, mins: None };
    // SAFETY: the caller vouches for the blocks and the outputs, and `prepare` wrote a group of this
    // kind for each block of each token.
    unsafe {
        for token in (0..tokens).filter(|_| !task.resume) {
            task.output(token).write_bytes(0, ROWS);
        }
        for index in 0..task.blocks {
            for (row, start) in rows.iter().enumerate() {
                unpack(slice::from_raw_parts(start.add(index * stride), bytes), &mut block);
                for token in 0..tokens {
                    let groups: &[Group] = match len {
                        GROUP_LEN => slice::from_ref(&*task.token::<Group>(token).add(index)),
                        _ => &(*task.token::<LongGroup>(token).add(index)).groups,
                    };
                    *task.output(token).add(row) += block.term(groups);
                }
            }
        }
    }
}
