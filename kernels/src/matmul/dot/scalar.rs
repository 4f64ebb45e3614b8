//! The dot kernels in plain Rust, for four rows and one token at a time.
//!
//! ```text
//! one block of a tile   | row 0's raw block | row 1's | row 2's | row 3's |
//! ```
//!
//! Two neighbouring bytes are read as a word, and a mask and a shift give an even and an odd column's
//! quant. All the arithmetic is then on words, so the compiler can use the multiply-add of pairs that
//! most targets have, such as SSE2's `pmaddwd`. A format with loops over raw rows needs no tile.

use core::{array, slice};

use super::rounding::{self, LongGroup, WordGroup};
use super::shape::{Bits, Coding, DotFormat, Field, LEAST_F32_SCALE, Place, RUN, ones};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task, Tiles};
use crate::simd::{Scalar, f16_to_f32};

const ROWS: usize = 4;

pub(super) const fn backend<F: DotFormat>() -> Backend {
    let tiles = Tiles {
        rows: ROWS,
        write_row: |blocks, row, tile| {
            let places = tile.chunks_exact_mut(F::BLOCK_BYTES).skip(row).step_by(ROWS);
            places
                .zip(blocks.chunks_exact(F::BLOCK_BYTES))
                .for_each(|(to, from)| to.copy_from_slice(from));
        },
        read_row: |tile, row, blocks| {
            let places = tile.chunks_exact(F::BLOCK_BYTES).skip(row).step_by(ROWS);
            blocks
                .chunks_exact_mut(F::BLOCK_BYTES)
                .zip(places)
                .for_each(|(to, from)| to.copy_from_slice(from));
        },
        write_tile: None,
        mul: &[packed::<F>],
    };
    let raw = Raw { rows: ROWS, mul: &[raw::<F>] };
    rounding::backend::<F, Scalar, WordGroup>(if F::RUNS_RAW { None } else { Some(tiles) }, raw)
}

unsafe fn raw<F: DotFormat>(task: &Task<RowPointers>) {
    // SAFETY: each of the task's rows has `blocks` blocks.
    unsafe { multiply::<F, _>(task, |index, row| task.weights[row].add(index * F::BLOCK_BYTES)) }
}

unsafe fn packed<F: DotFormat>(task: &Task<*const u8>) {
    // SAFETY: the tile has `blocks` blocks of each row.
    unsafe {
        multiply::<F, _>(task, |index, row| task.weights.add((index * ROWS + row) * F::BLOCK_BYTES))
    }
}

/// # Safety
///
/// The task is valid for one token, and `block(index, row)` gives each of its blocks.
#[inline(always)]
unsafe fn multiply<F: DotFormat, W>(task: &Task<W>, block: impl Fn(usize, usize) -> *const u8) {
    // SAFETY: the caller vouches for the blocks and the outputs, and `prepare` wrote a group of this
    // kind for each block.
    unsafe {
        let output = task.output.cast::<[f32; ROWS]>();
        let mut totals = if task.resume { output.read() } else { [0.0; ROWS] };
        for index in 0..task.blocks {
            let blocks =
                array::from_fn(|row| slice::from_raw_parts(block(index, row), F::BLOCK_BYTES));
            let (sums, mins, activation_scale) = if F::SUB_SCALED {
                let long = &*task.token::<LongGroup<WordGroup>>(0).add(index);
                let (sums, mins) = sub_block_sums::<F>(blocks, long);
                (sums, mins, long.groups[0].scale)
            } else {
                let group = &*task.token::<WordGroup>(0).add(index);
                let start = F::SHAPE.quants.zero_point() * group.minus_sum;
                let sums = products::<F>(blocks, 0, group).map(|sum| start + sum);
                (sums, [group.minus_sum; ROWS], group.scale)
            };
            let (scales, block_mins) =
                (block_floats::<F>(blocks, 0), block_floats::<F>(blocks, F::HAS_MIN.into()));
            for row in 0..ROWS {
                let term = sums[row] as f32 * scales[row];
                let term =
                    if F::HAS_MIN { term - mins[row] as f32 * block_mins[row] } else { term };
                totals[row] += term * activation_scale;
            }
        }
        output.write(totals);
    }
}

/// Each row's block scale if `which` is 0, and its block min if it is 1.
#[inline(always)]
fn block_floats<F: DotFormat>(blocks: [&[u8]; ROWS], which: usize) -> [f32; ROWS] {
    blocks.map(|block| {
        let bytes = &block[F::SHAPE.scale.ranges()[which].start..];
        if !F::F32_SCALE {
            return f16_to_f32(u16::from_le_bytes(bytes.as_chunks().0[0]));
        }
        let scale = f32::from_le_bytes(bytes.as_chunks().0[0]);
        if scale.abs() < LEAST_F32_SCALE { 0.0 } else { scale }
    })
}

/// Each row's sum of its sub-blocks' products times their scales, and of their activations times their mins.
#[inline(always)]
fn sub_block_sums<F: DotFormat>(
    blocks: [&[u8]; ROWS],
    long: &LongGroup<WordGroup>,
) -> ([i32; ROWS], [i32; ROWS]) {
    let (shape, mut sums, mut mins) = (const { &F::SHAPE }, [0; ROWS], [0; ROWS]);
    for (sub, &activations) in long.sums(F::SUB_LEN).iter().enumerate() {
        let (first, activations) = (sub * F::SUB_LEN / RUN, i32::from(activations));
        let products = products::<F>(blocks, first, &long.groups[first / 2]);
        for row in 0..ROWS {
            let value = |field: Field| i32::from(field.value(field.places[sub].get(blocks[row])));
            sums[row] +=
                value(shape.sub_scales) * (products[row] - shape.quants.zero_point() * activations);
            if F::HAS_MIN {
                mins[row] += value(shape.sub_mins) * activations;
            }
        }
    }
    (sums, mins)
}

/// Each row's sum of quants times activations, over the sub-block that starts with run `first`. The
/// zero point is still in it.
#[inline(always)]
fn products<F: DotFormat>(blocks: [&[u8]; ROWS], first: usize, group: &WordGroup) -> [i32; ROWS] {
    let mut sums = [0; ROWS];
    for run in first..first + F::SUB_LEN / RUN {
        let place = F::SHAPE.quants.places[run];
        let [even, odd] =
            group.even_and_odd.each_ref().map(|words| &words.as_chunks::<8>().0[run % 2]);
        for row in 0..ROWS {
            let [even_quants, odd_quants] = quants::<F>(blocks[row], place);
            let mut sum = 0;
            for at in 0..RUN / 2 {
                sum += i32::from(even_quants[at]) * i32::from(even[at])
                    + i32::from(odd_quants[at]) * i32::from(odd[at]);
            }
            sums[row] += sum;
        }
    }
    sums
}

/// A run's even and odd quants.
#[inline(always)]
fn quants<F: DotFormat>(block: &[u8], Place(low, high): Place) -> [[i16; RUN / 2]; 2] {
    // Every run's bits have the first's widths, which the compiler then knows.
    let Place(first_low, first_high) = const { F::SHAPE.quants.places[0] };
    let pair = |bits: Bits, at: usize| {
        // SAFETY: `Shape::runs_fit` has checked that every run lies within a block.
        u16::from_le_bytes(unsafe {
            block.as_ptr().add(usize::from(bits.byte) + 2 * at).cast::<[u8; 2]>().read()
        })
    };
    let masked = |bits: Bits, at, width| {
        pair(bits, at) >> (bits.shift % 8) & (0x0101 * u16::from(ones(width)))
    };
    let (mut even, mut odd) = ([0; RUN / 2], [0; RUN / 2]);
    for at in 0..RUN / 2 {
        let high = match (first_high.width, first_high.stride) {
            (0, _) => 0,
            (_, 1) => {
                u16::from(pair(high, 0) & 1 << (2 * at) != 0)
                    | u16::from(pair(high, 0) & 2 << (2 * at) != 0) << 8
            }
            (width, _) => masked(high, at, width),
        };
        let both = (masked(low, at, first_low.width) | high << first_low.width).cast_signed();
        (even[at], odd[at]) = match F::SHAPE.quants.coding {
            Coding::Signed => (both << 8 >> 8, both >> 8),
            Coding::Table(table) => (
                table.values[both as usize % 16].into(),
                table.values[(both >> 8) as usize % 16].into(),
            ),
            _ => (both & 0xff, both >> 8),
        };
    }
    [even, odd]
}
