//! The table kernels in plain Rust: one byte load for every nibble, for four rows and one token.

mod computed;

use core::{array, slice};

use super::tables::{Builder, start, weights};
use super::tile::RowOrder;
use super::{Scheme, Summary, TileTask, assemble, summary};
use crate::matmul::backend::Backend;
use crate::simd::{Scalar, Vector, f16_to_f32};

const ROWS: usize = 4;

pub(super) fn backend<S: Scheme>() -> &'static Backend {
    const {
        &match computed::suits::<S>() {
            true => assemble::<S, computed::BySubBlock, Scalar>(&[mul::<S>]),
            false => assemble::<S, Scalar, Scalar>(&[mul::<S>]),
        }
    }
}

impl RowOrder for Scalar {
    const ROWS: usize = ROWS;
}

impl Builder for Scalar {
    #[inline(never)]
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8) {
        let columns = const {
            [weights::<S>(0, 0), weights::<S>(0, 1), weights::<S>(0, 2), weights::<S>(0, 3)]
        };
        let gain = const { weights::<S>(1, 0)[0] - weights::<S>(0, 0)[0] };
        for (table, values) in rounded.chunks_exact(S::GROUP).enumerate() {
            let mut even = [starts.get(table).copied().unwrap_or(start(table, 128)); 8];
            if const { computed::suits::<S>() } {
                let first = even[0]
                    .wrapping_add(values[0].wrapping_add(values[1]).wrapping_mul(columns[0][0]));
                let steps = [values[0], values[1]].map(|value| value.wrapping_mul(gain));
                // SAFETY: the caller has aligned room for the tables, which is more than their terms take.
                unsafe { (*tables.cast::<computed::Terms>()).set(table, first, steps) };
                continue;
            }
            for (value, weights) in values.iter().zip(columns) {
                even = array::from_fn(|at| even[at].wrapping_add(value.wrapping_mul(weights[at])));
            }
            let odd =
                even.map(|sum| sum.wrapping_add(values[0].wrapping_mul(gain)).cast_unsigned());
            let pairs: [u16; 8] =
                array::from_fn(|at| (even[at].cast_unsigned() >> 8 | odd[at] & 0xff00).to_le());
            // SAFETY: the caller has aligned room for each table.
            unsafe { tables.cast::<[u16; 8]>().add(table).write(pairs) }
        }
    }
}

unsafe fn mul<S: Scheme>(task: &TileTask) {
    // SAFETY: the task covers a tile of `blocks` blocks, one token's tables for them, and an output
    // for each row.
    unsafe {
        let output = task.output.cast::<[f32; ROWS]>();
        let mut totals = if task.resume { output.read() } else { [0.0; ROWS] };
        let tile = slice::from_raw_parts(task.weights, task.blocks * ROWS * S::BLOCK_BYTES);
        for (index, block) in tile.chunks_exact(ROWS * S::BLOCK_BYTES).enumerate() {
            let prepared = task.prepared_block::<S>(0, index);
            let tables = slice::from_raw_parts(prepared.cast(), S::CODE_BYTES);
            add_block::<S>(block, summary::<S>(prepared), tables, &mut totals);
        }
        output.write(totals.map(|total| if total.is_finite() { total } else { f32::NAN }));
    }
}

/// The tables for the low and the high nibble of a byte.
type TablePair = [[u8; 16]; 2];

#[inline(always)]
fn add_block<S: Scheme>(
    block: &[u8],
    summary: &Summary,
    tables: &[TablePair],
    totals: &mut [f32; ROWS],
) {
    let (columns, _) = block.as_chunks::<ROWS>();
    let floats = |which: usize| -> [f32; ROWS] {
        let halves = block[(S::SCALES_AT + 2 * which) * ROWS..].as_chunks().0;
        array::from_fn(|row| f16_to_f32(u16::from_le_bytes(halves[row])))
    };
    let (mut sums, mut mins) = ([0; ROWS], [0; ROWS]);
    if const { computed::suits::<S>() } {
        // SAFETY: `expand` wrote terms in the place of these tables, which are aligned.
        let terms = unsafe { &*tables.as_ptr().cast() };
        for row in 0..ROWS {
            (sums[row], mins[row]) = computed::sums::<S>(&block[16 * row..], terms, summary);
        }
    } else if S::SUB_SCALED {
        for (sub, nibbles) in columns[S::CODE_BYTES..S::SCALES_AT].iter().enumerate() {
            let bias = summary.sub_biases[sub].into();
            let entries = look_up(&columns[4 * sub..][..4], &tables[4 * sub..][..4], bias);
            for row in 0..ROWS {
                sums[row] += i32::from(nibbles[row] & 15) * entries[row];
                mins[row] += i32::from(nibbles[row] >> 4) * i32::from(summary.half_sums[sub]);
            }
        }
    } else {
        sums = look_up(&columns[..S::CODE_BYTES], tables, summary.bias);
    }
    let mut terms = sums.map(|sum| sum as f32).mul(floats(0));
    if S::SUB_SCALED {
        terms = terms.sub(mins.map(|min| (min * 2 * summary.step) as f32).mul(floats(1)));
    }
    for (total, term) in totals.iter_mut().zip(terms) {
        *total += term * summary.scale;
    }
}

/// For each row, `bias` plus the entries that its bytes in `columns` select.
#[inline(always)]
fn look_up(columns: &[[u8; ROWS]], tables: &[TablePair], bias: i32) -> [i32; ROWS] {
    // Two rows add up in the halves of a word, which keeps the compiler from moving each entry to a vector.
    let mut pairs = [0u32; ROWS / 2];
    for (column, [low, high]) in columns.iter().zip(tables) {
        let entries = |byte: u8| {
            u32::from(low[usize::from(byte & 15)]) + u32::from(high[usize::from(byte >> 4)])
        };
        pairs = [
            pairs[0] + entries(column[0]) + (entries(column[1]) << 16),
            pairs[1] + entries(column[2]) + (entries(column[3]) << 16),
        ];
    }
    array::from_fn(|row| bias + (pairs[row / 2] >> (row % 2 * 16) & 0xffff).cast_signed())
}
