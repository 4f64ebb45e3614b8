//! The table kernels in plain Rust: one byte load for every nibble.

use core::{array, slice};

use half::f16;

use super::expand::{Words, expand};
use super::tables::Builder;
use super::tile::Tile;
use super::{Scheme, Summary, TileTask, assemble, summary};
use crate::matmul::backend::Backend;
use crate::simd::Scalar;

const ROWS: usize = 4;

pub(super) fn backend<S: Scheme>() -> &'static Backend {
    const { &assemble::<S, Scalar>(&[mul::<S>]) }
}

impl Tile for Scalar {
    const ROWS: usize = ROWS;
}

impl Builder for Scalar {
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        // SAFETY: passed on from the caller; arrays need no particular CPU.
        unsafe { expand::<S, [i16; 8]>(rounded, starts, 128, tables) }
    }
}

impl Words for [i16; 8] {
    const LANES: usize = 1;

    #[inline(always)]
    unsafe fn load_lanes(from: *const i16, _: usize) -> Self {
        // SAFETY: the caller has eight values there.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn repeat(lane: [i16; 8]) -> Self {
        lane
    }

    #[inline(always)]
    unsafe fn spread(self, index: usize) -> Self {
        [self[index]; 8]
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        array::from_fn(|i| self[i].wrapping_add(other[i]))
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        array::from_fn(|i| self[i].wrapping_mul(other[i]))
    }

    #[inline(always)]
    unsafe fn store_tables(even: Self, odd: Self, to: *mut u8) {
        let table: [[u8; 2]; 8] = array::from_fn(|i| [(even[i] >> 8) as u8, (odd[i] >> 8) as u8]);
        // SAFETY: the caller has room for one table there.
        unsafe { to.cast::<[[u8; 2]; 8]>().write(table) }
    }
}

unsafe fn mul<S: Scheme>(task: &TileTask) {
    // SAFETY: the task covers a tile of `blocks` blocks, one token's tables for them, and an output
    // for each row.
    unsafe {
        let output = task.output.cast::<[f32; ROWS]>();
        let mut sums = if task.resume { output.read() } else { [0.0; ROWS] };
        let tile = slice::from_raw_parts(task.weights, task.blocks * ROWS * S::BLOCK_BYTES);
        for (index, block) in tile.chunks_exact(ROWS * S::BLOCK_BYTES).enumerate() {
            let prepared = task.prepared_block::<S>(0, index);
            let tables = slice::from_raw_parts(prepared.cast(), S::CODE_BYTES);
            add_block::<S>(block, summary::<S>(prepared), tables, &mut sums);
        }
        output.write(sums.map(|sum| if sum.is_finite() { sum } else { f32::NAN }));
    }
}

/// The tables for the low and the high nibble of a byte.
type TablePair = [[u8; 16]; 2];

#[inline(always)]
fn add_block<S: Scheme>(
    block: &[u8],
    summary: &Summary,
    tables: &[TablePair],
    sums: &mut [f32; 4],
) {
    let (columns, _) = block.as_chunks::<ROWS>();
    let scale = |which: usize, row: usize| {
        let at = (S::SCALES_AT + 2 * which) * ROWS + 2 * row;
        f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
    };
    let mut dots = [0.0; ROWS];
    if S::SUB_SCALED {
        let (mut scaled, mut mins) = ([0; ROWS], [0; ROWS]);
        for (sub, nibbles) in columns[S::CODE_BYTES..S::SCALES_AT].iter().enumerate() {
            let bias = summary.sub_biases[sub].into();
            let entries = look_up(&columns[4 * sub..][..4], &tables[4 * sub..][..4], bias);
            for row in 0..ROWS {
                scaled[row] += i32::from(nibbles[row] & 15) * entries[row];
                mins[row] += i32::from(nibbles[row] >> 4) * i32::from(summary.half_sums[sub]);
            }
        }
        for row in 0..ROWS {
            let mins = mins[row] * 2 * summary.step;
            dots[row] = scaled[row] as f32 * scale(0, row) - mins as f32 * scale(1, row);
        }
    } else {
        let entries = look_up(&columns[..S::CODE_BYTES], tables, summary.bias);
        dots = array::from_fn(|row| entries[row] as f32 * scale(0, row));
    }
    for (sum, dot) in sums.iter_mut().zip(dots) {
        *sum += dot * summary.scale;
    }
}

/// For each row, `bias` plus the entries that its bytes in `columns` select.
#[inline(always)]
fn look_up(columns: &[[u8; ROWS]], tables: &[TablePair], bias: i32) -> [i32; ROWS] {
    let mut sums = [bias; ROWS];
    for (column, [low, high]) in columns.iter().zip(tables) {
        for (sum, &byte) in sums.iter_mut().zip(column) {
            *sum +=
                i32::from(low[usize::from(byte & 15)]) + i32::from(high[usize::from(byte >> 4)]);
        }
    }
    sums
}
