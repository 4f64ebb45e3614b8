//! Integer scores on ARMv7.

use super::Rounded;
use crate::attention::Attention;
use crate::attention::cache::Block;
use crate::attention::loops::{RowLoops, Table};
use crate::ops::{Q8_0_BYTES, Q8_0_LEN};
use crate::simd::CHUNK;
use crate::simd::armv7::{Armv7, neon};

const QUAD: usize = 4;
const MOST_BLOCKS: usize = Attention::MAX_HEAD_SIZE / Q8_0_LEN;

/// Widens the scales of a chunk of keys, and scores them four at a time.
pub(super) fn score(isa: Armv7, keys: Block<'_>, mut queries: Table<'_>, mut scores: Table<'_>) {
    let (rows, blocks) = (scores.rows, keys.head_size / Q8_0_LEN);
    assert!(queries.rows == rows);
    let strides = [queries.stride, scores.stride].map(|stride| stride * size_of::<f32>());
    let queries = queries.start(keys.head_size).cast::<Rounded>();
    let (mut halves, mut scales) = ([[0; CHUNK]; MOST_BLOCKS], [[0.0; CHUNK]; MOST_BLOCKS]);
    for first in (0..keys.count).step_by(CHUNK) {
        let count = CHUNK.min(keys.count - first);
        for (block, halves) in halves[..blocks].iter_mut().enumerate() {
            keys.rows(first..first + count).scales(block * Q8_0_LEN, None, &mut halves[..count]);
        }
        isa.widen(&mut scales[..blocks], &halves[..blocks]);
        for row in 0..rows {
            scores.cells[row * scores.stride + first..][..CHUNK].fill(0.0);
        }
        let scores = scores.start(first + CHUNK);
        for quad in (0..count).step_by(QUAD) {
            // The last key stands in for any that the block lacks.
            let starts = [0, 1, 2, 3].map(|key| keys.row(first + (quad + key).min(count - 1)));
            let tile =
                Tile { starts, ahead: keys.stride.wrapping_mul(CHUNK), blocks, rows, strides };
            // SAFETY: `isa` proves the CPU, the keys lie in the block, and the rest was just sliced.
            unsafe {
                tile.add(scales.as_ptr().cast::<f32>().add(quad), queries, scores.add(first + quad))
            };
        }
    }
}

/// Four keys, and the parameters that the loop reads from memory for want of registers.
#[repr(C)]
struct Tile {
    starts: [*const u8; QUAD],
    /// The distance to the rows to prefetch.
    ahead: usize,
    blocks: usize,
    rows: usize,
    /// Between the queries and between their scores, in bytes.
    strides: [usize; 2],
}

impl Tile {
    /// Adds each block's term to the scores: 33 operations for a query's 128 products.
    ///
    /// # Safety
    ///
    /// The CPU must have NEON. There must be at least one block and one row. `scales` must have four
    /// floats for each block, a chunk apart, and each row a query and four scores.
    unsafe fn add(&self, scales: *const f32, queries: *const Rounded, scores: *mut f32) {
        for block in 0..self.blocks {
            // SAFETY: the caller vouches for all that is touched.
            unsafe {
                neon!(
                    ["vld1.32 {{q14}}, [{scales}]
                    ldr {query_stride}, [{tile}, #16]
                    .macro lowbit_key place, low, high
                        ldr {scales}, [{tile}, #\\place]
                        add {scales}, {scales}, {offset}
                        pld [{scales}, {query_stride}]
                        vld1.8 {{\\low, \\high}}, [{scales}]
                    .endm
                    lowbit_key 0, q0, q1
                    lowbit_key 4, q2, q3
                    lowbit_key 8, q4, q5
                    lowbit_key 12, q6, q7
                    .purgem lowbit_key
                    ldr {offset}, [{tile}, #24]
                    ldr {query_stride}, [{tile}, #28]
                    ldr {tile}, [{tile}, #32]
                    2:
                    vld1.8 {{q8, q9}}, [{query}]
                    add {scales}, {query}, #32
                    add {query}, {query}, {query_stride}
                    vmull.s8 q10, d0, d16
                    vmull.s8 q12, d4, d16
                    vmull.s8 q11, d2, d18
                    vmull.s8 q13, d6, d18
                    vmlal.s8 q10, d1, d17
                    vmlal.s8 q12, d5, d17
                    vmlal.s8 q11, d3, d19
                    vmlal.s8 q13, d7, d19
                    vmull.s8 q15, d8, d16
                    vmlal.s8 q15, d9, d17
                    vpaddl.s16 q10, q10
                    vpaddl.s16 q12, q12
                    vpadal.s16 q10, q11
                    vpadal.s16 q12, q13
                    vmull.s8 q11, d12, d16
                    vmlal.s8 q11, d13, d17
                    vmull.s8 q13, d10, d18
                    vmull.s8 q8, d14, d18
                    vmlal.s8 q13, d11, d19
                    vmlal.s8 q8, d15, d19
                    vpaddl.s16 q15, q15
                    vpaddl.s16 q11, q11
                    vadd.i32 d20, d20, d21
                    vadd.i32 d24, d24, d25
                    vpadal.s16 q15, q13
                    vpadal.s16 q11, q8
                    vld1.32 {{d18[], d19[]}}, [{scales}]
                    vld1.32 {{q13}}, [{scores}]
                    vpadd.i32 d20, d20, d24
                    vadd.i32 d30, d30, d31
                    vadd.i32 d22, d22, d23
                    subs {offset}, {offset}, #1
                    vpadd.i32 d21, d30, d22
                    vcvt.f32.s32 q10, q10
                    vmul.f32 q10, q10, q14
                    vmla.f32 q13, q10, q9
                    vst1.32 {{q13}}, [{scores}], {tile}
                    bne 2b"],
                    tile = inout(reg) core::ptr::from_ref(self) => _,
                    // It then counts the rows.
                    offset = inout(reg) block * Q8_0_BYTES + 2 => _,
                    scales = inout(reg) scales.add(block * CHUNK) => _,
                    query = inout(reg) queries.add(block) => _,
                    query_stride = out(reg) _,
                    scores = inout(reg) scores => _,
                );
            }
        }
    }
}
