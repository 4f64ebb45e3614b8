//! The dot kernels in plain Rust, one row and one token at a time.
//!
//! ```text
//! one block of a tile   | row 0's raw block | row 1's | row 2's | row 3's |
//! ```
//!
//! Quants of 3 to 6 bits go in the 16-bit *fields* of a `usize`, and their activations in those of another,
//! in the opposite order. One integer multiply then leaves their dot product in the top field:
//!
//! ```text
//! | q3 | q2 | q1 | q0 |  ×  | a0 | a1 | a2 | a3 |  =  | q0 a0 + q1 a1 + q2 a2 + q3 a3 | sums of no use ... |
//! ```
//!
//! That is a shift, a mask, a multiply and an add for four columns, or for two on a 32-bit CPU. A field
//! holds the products of `256 >> BITS` columns with activations of up to 127. Quants that index a
//! table go two at a time in an `i32`, and signed bytes take a multiply each.

use core::{array, slice};

use super::rounding::{self, GROUP_LEN, Group, LongGroup, WideGroup};
use super::shape::{Bits, DotFormat, Field, LEAST_F32_SCALE, Place, RUN, ones};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task, Tiles};
use crate::simd::{Scalar, Vector, f16_to_f32, unroll};

const ROWS: usize = 4;
/// The bytes in a `usize`, which are the quants of as many columns.
const BYTES: usize = size_of::<usize>();
const FIELDS: usize = BYTES / 2;
/// A one in each field.
const EACH_FIELD: usize = usize::MAX / 0xffff;

#[repr(C)]
struct FieldGroup {
    scale: f32,
    minus_sum: i32,
    /// For each [`BYTES`] columns, the even ones and the odd ones. A negative field borrows from the next.
    fields: [[usize; 2]; GROUP_LEN / BYTES],
}

impl From<Group> for FieldGroup {
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        let join = |first: usize| {
            (0..FIELDS).fold(0usize, |all, at| {
                (all << 16).wrapping_add_signed(quants[first + 2 * at].into())
            })
        };
        Self {
            scale,
            minus_sum,
            fields: array::from_fn(|at| [join(BYTES * at), join(BYTES * at + 1)]),
        }
    }
}

/// For quants that index a table. A byte has those of the columns `i` and `16 + i`, and so has each pair.
#[repr(C)]
struct PairGroup {
    scale: f32,
    minus_sum: i32,
    pairs: [i32; RUN],
}

impl From<Group> for PairGroup {
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        Self {
            scale,
            minus_sum,
            pairs: array::from_fn(|at| (i32::from(quants[at]) << 16) + i32::from(quants[RUN + at])),
        }
    }
}

// The loops step through groups of any kind as if they were the first.
const _: () = assert!(
    size_of::<FieldGroup>() == size_of::<PairGroup>()
        && size_of::<FieldGroup>() == size_of::<WideGroup>()
);

/// A format with loops over raw rows needs no tile.
pub(super) const fn backend<F: DotFormat>() -> Backend {
    let tiles = Tiles {
        rows: ROWS,
        write_row: |blocks, row, tile| {
            copy_blocks(F::BLOCK_BYTES, blocks, 1, &mut tile[row * F::BLOCK_BYTES..], ROWS)
        },
        read_row: |tile, row, blocks| {
            copy_blocks(F::BLOCK_BYTES, &tile[row * F::BLOCK_BYTES..], ROWS, blocks, 1)
        },
        write_tile: None,
        mul: &[packed::<F>],
    };
    let (tiles, raw) =
        (if F::RUNS_RAW { None } else { Some(tiles) }, Raw { rows: ROWS, mul: &[raw::<F>] });
    let (name, mut backend) = match (F::BITS, F::HAS_TABLE) {
        (8, _) => return rounding::backend::<F, Scalar, WideGroup>(tiles, raw),
        (_, true) => ("int8 in pairs", rounding::backend::<F, Scalar, PairGroup>(tiles, raw)),
        _ => ("int8 in fields", rounding::backend::<F, Scalar, FieldGroup>(tiles, raw)),
    };
    backend.form.name = name;
    backend
}

/// Copies every `from_step`th block of that size to every `to_step`th.
#[inline(never)]
fn copy_blocks(size: usize, from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
    for (from, to) in from.chunks(size * from_step).zip(to.chunks_mut(size * to_step)) {
        to[..size].copy_from_slice(&from[..size]);
    }
}

unsafe fn raw<F: DotFormat>(task: &Task<RowPointers>) {
    // SAFETY: each of the task's rows has `blocks` blocks.
    (0..ROWS)
        .for_each(|row| unsafe { multiply::<F, _>(task, row, task.weights[row], F::BLOCK_BYTES) });
}

unsafe fn packed<F: DotFormat>(task: &Task<*const u8>) {
    // SAFETY: the tile has `blocks` blocks of each row, that far apart.
    (0..ROWS).for_each(|row| unsafe {
        multiply::<F, _>(task, row, task.weights.add(row * F::BLOCK_BYTES), ROWS * F::BLOCK_BYTES)
    });
}

/// # Safety
///
/// The task is valid for one token, and the row's blocks lie `stride` apart from `start` on.
#[inline(always)]
unsafe fn multiply<F: DotFormat, W>(task: &Task<W>, row: usize, start: *const u8, stride: usize) {
    // SAFETY: the caller vouches for the blocks and the output, and `prepare` wrote a group for each block.
    unsafe {
        let mut total = if task.resume { task.output.add(row).read() } else { 0.0 };
        for index in 0..task.blocks {
            let block = slice::from_raw_parts(start.add(index * stride), F::BLOCK_BYTES);
            let (sum, mins, activation_scale) = if F::SUB_SCALED {
                let long = &*task.token::<LongGroup<FieldGroup>>(0).add(index);
                let (sum, mins) = sub_block_sums::<F>(block, long);
                (sum, mins, long.groups[0].scale)
            } else {
                let group = &*task.token::<FieldGroup>(0).add(index);
                (
                    products::<F, 0>(block, group) + F::SHAPE.quants.zero_point() * group.minus_sum,
                    group.minus_sum,
                    group.scale,
                )
            };
            let term = sum as f32 * block_float::<F>(block, 0);
            total +=
                if F::HAS_MIN { term - mins as f32 * block_float::<F>(block, 1) } else { term }
                    * activation_scale;
        }
        task.output.add(row).write(total);
    }
}

/// The block scale if `which` is 0, and the block min if it is 1.
#[inline(always)]
fn block_float<F: DotFormat>(block: &[u8], which: usize) -> f32 {
    let bytes = &block[F::SHAPE.scale.ranges()[which].start..];
    if F::F32_SCALE {
        let scale = f32::from_le_bytes(bytes.as_chunks().0[0]);
        return scale.abs().if_less(LEAST_F32_SCALE, 0.0, scale);
    }
    match i16::from_le_bytes(bytes.as_chunks().0[0]) {
        // A normal number only has its exponent widened.
        half if (0x0400..0x7c00).contains(&(half & 0x7c00)) => {
            f32::from_bits(((half as u32) << 13 & 0x8fff_ffff) + ((127 - 15) << 23))
        }
        half => f16_to_f32(half.cast_unsigned()),
    }
}

/// The sums over the sub-blocks of their products times their scales, and of their activations times their mins.
#[inline(always)]
fn sub_block_sums<F: DotFormat>(block: &[u8], long: &LongGroup<FieldGroup>) -> (i32, i32) {
    let (shape, mut sum, mut mins) = (const { &F::SHAPE }, 0, 0);
    unroll!(SUB in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
        if const { SUB < F::SHAPE.sub_scales.places.len() } {
            let value = |field: Field| i32::from(field.value(field.places[SUB].get(block)));
            let activations = i32::from(long.sums(F::SUB_LEN)[SUB]);
            let products = products::<F, SUB>(block, &long.groups[SUB * F::SUB_LEN / GROUP_LEN]);
            sum += value(shape.sub_scales) * (products - shape.quants.zero_point() * activations);
            mins += if F::HAS_MIN { value(shape.sub_mins) * activations } else { 0 };
        }
    });
    (sum, mins)
}

/// The sum of a sub-block's quants times their activations, with the zero point still in it.
#[inline(always)]
fn products<F: DotFormat, const SUB: usize>(block: &[u8], group: &FieldGroup) -> i32 {
    let (first, places) = (SUB * F::SUB_LEN / RUN, F::SHAPE.quants.places);
    if const { F::FULL_BYTE } {
        let (bytes, group) = (&block[places[first].0.byte.into()..], core::ptr::from_ref(group));
        return match F::HAS_TABLE {
            // SAFETY: this is the kind of group that `backend` gives to such a format.
            true => in_pairs::<F>(&bytes.as_chunks().0[0], unsafe {
                &(*group.cast::<PairGroup>()).pairs
            }),
            // SAFETY: as above.
            false => dot(&bytes.as_chunks().0[0], unsafe { &(*group.cast::<WideGroup>()).quants }),
        };
    }
    let sum = in_fields::<F>(block, places[first], &group.fields[first % 2 * RUN / BYTES..]);
    if F::SUB_LEN == RUN {
        sum
    } else {
        sum + in_fields::<F>(block, places[first + 1], &group.fields[RUN / BYTES..])
    }
}

#[inline(always)]
fn in_fields<F: DotFormat>(
    block: &[u8],
    Place(low, high): Place,
    activations: &[[usize; 2]],
) -> i32 {
    /// A multiply by this puts bits 0, 2, 4 and 6 of a byte in bit 4 of a field each.
    const SPREAD: usize = (1u64 << 4 | 1 << 18 | 1 << 32 | 1 << 46) as usize;
    /// Half a unit of the top field. With it, the fields below can never borrow from that one.
    const HALF: usize = 1 << (usize::BITS - 17);
    let (mut sum, mut accumulator) = (0, HALF);
    for step in 0..RUN / FIELDS {
        let (column, odd) = (step / 2 * BYTES, step % 2);
        let fields = |bits: Bits| {
            let bytes =
                usize::from_le_bytes(block[usize::from(bits.byte) + column..].as_chunks().0[0]);
            bytes >> (8 * odd + usize::from(bits.shift))
                & (EACH_FIELD * usize::from(ones(bits.width)))
        };
        let quants = fields(low)
            | match (high.width, high.stride) {
                (0, _) => 0,
                (_, 1) => {
                    usize::from(
                        block[usize::from(high.byte) + column / 8] >> (column % 8 + odd) & 0x55,
                    )
                    .wrapping_mul(SPREAD)
                        & (16 * EACH_FIELD)
                }
                _ => fields(high) << low.width,
            };
        accumulator = accumulator.wrapping_add(quants.wrapping_mul(activations[step / 2][odd]));
        if ((step + 1) * FIELDS).is_multiple_of(RUN.min(256 >> F::BITS)) {
            sum += (accumulator.cast_signed() >> (usize::BITS - 16)) as i32;
            accumulator = HALF;
        }
    }
    sum
}

/// The function stands alone, so that the compiler finds whatever multiply-add of pairs the target has.
#[inline(never)]
fn dot(weights: &[u8; GROUP_LEN], activations: &[i16; GROUP_LEN]) -> i32 {
    weights
        .iter()
        .zip(activations)
        .map(|(&weight, &activation)| i32::from(weight.cast_signed()) * i32::from(activation))
        .sum()
}

/// One lookup gives the values of a byte's two nibbles, in two fields.
#[inline(never)]
fn in_pairs<F: DotFormat>(bytes: &[u8; RUN], activations: &[i32; RUN]) -> i32 {
    let values = &const {
        let (mut values, mut byte) = ([0; 256], 0);
        while byte < 256 {
            values[byte] = F::TABLE[byte % 16] as i32 + ((F::TABLE[byte / 16] as i32) << 16);
            byte += 1;
        }
        values
    };
    (0..RUN)
        .map(|at| {
            values[usize::from(bytes[at])].wrapping_mul(activations[at]).wrapping_add(1 << 15) >> 16
        })
        .sum()
}
