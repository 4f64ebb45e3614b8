//! The two matrix products on ARMv7.
//!
//! Cortex-A8 cannot convert f16, and no system says whether an A9 can. Widening by integer operations
//! costs more than a multiply-add, so a few rows are widened once into the stage for all their queries.

use super::row_loop;
use crate::attention::Element;
use crate::attention::cache::Block;
use crate::attention::loops::{AHEAD, ProductLoops, Query, STAGE_ROWS, Table};
use crate::attention::numerics::DOT_LANES;
use crate::simd::CHUNK;
use crate::simd::armv7::Armv7;
use crate::simd::armv7::neon;

/// The rows that are widened, checked and scored together.
const QUAD: usize = 4;
/// How many rows ahead to prefetch. These cores are slow enough for a few to cover a miss.
const NEAR: usize = AHEAD / 4;

impl ProductLoops for Armv7 {
    fn score(&self, keys: Block<'_>, queries: &[Query], mut scores: Table<'_>, stage: &mut [f32]) {
        let (queries, stride) = (&queries[..scores.rows], scores.stride);
        let scores = scores.start(keys.count.next_multiple_of(QUAD));
        // Rows that the last quad lacks hold stale numbers, whose scores nobody reads.
        let stage = &mut stage[..QUAD * keys.head_size];
        for first in (0..keys.count).step_by(QUAD) {
            self.stage(keys, QUAD.min(keys.count - first), |index| first + index, stage);
            for (pair, queries) in queries.chunks(2).enumerate() {
                // SAFETY: `self` proves the CPU, and each query has a row of scores in whole quads.
                unsafe {
                    let scores = scores.add(2 * pair * stride + first);
                    if let [_] = queries {
                        dots::<1, 0>(stage, queries, scores, stride);
                        dots::<1, 1>(stage, queries, scores, stride);
                    } else {
                        dots::<2, 0>(stage, queries, scores, stride);
                        dots::<2, 1>(stage, queries, scores, stride);
                    }
                }
            }
        }
    }

    fn blend(&self, values: Block<'_>, weights: Table<'_>, sums: &mut [f32], stage: &mut [f32]) {
        let (head_size, stride) = (values.head_size, weights.stride);
        for first in (0..values.count).step_by(STAGE_ROWS) {
            let count = STAGE_ROWS.min(values.count - first);
            self.stage(values, count, |index| first + index, stage);
            for row in (0..weights.rows).step_by(2) {
                let of = |row: usize| &weights.cells[row * stride + first..][..count];
                let sums = &mut sums[row * head_size..];
                if row + 1 < weights.rows {
                    self.add_staged(stage, head_size, [of(row), of(row + 1)], sums);
                } else {
                    self.add_staged(stage, head_size, [of(row)], sums);
                }
            }
        }
    }

    fn blend_listed(
        &self,
        values: Block<'_>,
        positions: &[u32],
        weights: &[f32],
        sums: &mut [f32],
        stage: &mut [f32],
    ) {
        for (turn, weights) in weights.chunks(STAGE_ROWS).enumerate() {
            let positions = &positions[turn * STAGE_ROWS..];
            self.stage(values, weights.len(), |index| positions[index] as usize, stage);
            self.add_staged(stage, values.head_size, [weights], sums);
        }
    }
}

impl Armv7 {
    /// Widens `count` rows into the stage. `position` names them, and a few more to prefetch.
    fn stage(
        self,
        block: Block<'_>,
        count: usize,
        position: impl Fn(usize) -> usize,
        stage: &mut [f32],
    ) {
        let head_size = block.head_size;
        for first in (0..count).step_by(QUAD) {
            let count = QUAD.min(count - first);
            let stage = &mut stage[first * head_size..][..count * head_size];
            let mut rows = [[core::ptr::null(); 2]; QUAD];
            for (index, row) in (first..).zip(&mut rows[..count]) {
                assert!(position(index) < block.count);
                *row = [block.row(position(index)), block.row(position(index + NEAR))];
            }
            // SAFETY: `self` proves the CPU, the rows lie in the block, and the stage was just sliced.
            unsafe {
                match block.element {
                    Element::F16 => {
                        if !widen_normal(&rows[..count], head_size, stage.as_mut_ptr()) {
                            self.run_in_place(row_loop!("mend"), stage.as_chunks_mut().0, [0; 3]);
                        }
                    }
                    Element::F32 => {
                        for (index, [start, _]) in rows[..count].iter().enumerate() {
                            let to = stage.as_mut_ptr().add(index * head_size).cast();
                            row_loop!("copy_floored")(to, *start, head_size / CHUNK, &mut [0; 3]);
                        }
                    }
                }
            }
        }
    }

    /// Adds the staged rows, one for each weight, to `ROWS` rows of sums.
    fn add_staged<const ROWS: usize>(
        self,
        stage: &[f32],
        head_size: usize,
        weights: [&[f32]; ROWS],
        sums: &mut [f32],
    ) {
        let count = weights[0].len();
        assert!(count > 0 && weights[ROWS - 1].len() == count);
        let (stage, sums) =
            (stage[..count * head_size].as_ptr(), sums[..ROWS * head_size].as_mut_ptr());
        let mut column = 0;
        while column < head_size {
            // SAFETY: `self` proves the CPU, everything was just sliced, and the chunks fit in a row.
            column += unsafe {
                let (stage, sums) = (stage.add(column), sums.add(column));
                if ROWS == 1 && column + 2 * CHUNK <= head_size {
                    add_tile::<ROWS, 2>(stage, head_size, weights, sums)
                } else {
                    add_tile::<ROWS, 1>(stage, head_size, weights, sums)
                }
            };
        }
    }
}

/// Widens f16 rows as if they held only normal numbers, and tells whether they did. That takes 12
/// operations a chunk, a third of them for the check.
///
/// # Safety
///
/// The CPU must have NEON. There must be at least one row, each given with an address to prefetch and
/// having `head_size` elements, and room for them all at `to`.
unsafe fn widen_normal(rows: &[[*const u8; 2]], head_size: usize, to: *mut f32) -> bool {
    let (low, high): (u32, u32);
    // SAFETY: the caller vouches for all that is touched.
    unsafe {
        neon!(
            [
                "vmov.i16 q12, #0x0400",
                "vmvn.i16 q13, #0x7000",
                "vmov.i16 q14, #0x3800",
                "vmov.i8 q15, #0x10",
                "vmov q3, q15",
                "2:",
                "ldr {from}, [{rows}], #4",
                "ldr {upcoming}, [{rows}], #4",
                "mov {left}, {head_size}",
                "3:",
                "vld1.8 {{q0, q1}}, [{from}]!",
                "pld [{upcoming}]",
                "add {upcoming}, {upcoming}, #32",
                "subs {left}, {left}, #16",
                // The upper half of each f32 goes to q9 or q11, and the lower half to q8 or q10.
                "vshr.s16 q9, q0, #3",
                "vshr.s16 q11, q1, #3",
                // One more than the exponent, which wraps to 0 or 1 where the number is not normal.
                "vaddhn.i16 d4, q0, q12",
                "vaddhn.i16 d5, q1, q12",
                "vand q9, q9, q13",
                "vand q11, q11, q13",
                "vshl.i16 q8, q0, #13",
                "vadd.i16 q9, q9, q14",
                "vshl.i16 q10, q1, #13",
                "vadd.i16 q11, q11, q14",
                "vadd.i8 q2, q2, q2",
                "vst2.16 {{d16, d17, d18, d19}}, [{to}]!",
                "vst2.16 {{d20, d21, d22, d23}}, [{to}]!",
                "vmin.u8 q15, q15, q2",
                "bne 3b",
                "subs {count}, {count}, #1",
                "bne 2b",
                "veor q15, q15, q3",
                "vorr d30, d30, d31",
                "vmov {from}, {upcoming}, d30",
            ],
            rows = inout(reg) rows.as_ptr() => _,
            count = inout(reg) rows.len() => _,
            to = inout(reg) to => _,
            head_size = in(reg) head_size,
            left = out(reg) _,
            from = out(reg) low,
            upcoming = out(reg) high,
        );
    }
    low | high == 0
}

/// One of the two sweeps of four staged keys and `ROWS` queries: 4 + `ROWS` loads for 4 `ROWS`
/// multiply-adds. The first takes lanes 0 to 3 and writes the scores; the second adds the rest.
///
/// # Safety
///
/// The CPU must have NEON. `stage` must be four rows of a head size, and there must be `ROWS` queries
/// and as many rows of four scores.
unsafe fn dots<const ROWS: usize, const SWEEP: usize>(
    stage: &[f32],
    queries: &[Query],
    scores: *mut f32,
    stride: usize,
) {
    let (pitch, lane) = (size_of_val(stage) / QUAD, SWEEP * DOT_LANES / 2);
    // SAFETY: the caller vouches for all that is touched.
    unsafe {
        neon!(
            [
                "vmov.i32 q8, #0", "vmov.i32 q9, #0", "vmov.i32 q10, #0", "vmov.i32 q11, #0",
                "vmov.i32 q12, #0", "vmov.i32 q13, #0", "vmov.i32 q14, #0", "vmov.i32 q15, #0",
                "2:",
                "add {second}, {query}, #{query_bytes}",
                "vld1.32 {{q4}}, [{query}]",
                "vld1.32 {{q0}}, [{key}], {pitch}",
                "vld1.32 {{q1}}, [{key}], {pitch}",
                "add {query}, {query}, #32",
                "vmla.f32 q8, q0, q4",
                "vld1.32 {{q2}}, [{key}], {pitch}",
                "vmla.f32 q9, q1, q4",
                "vld1.32 {{q3}}, [{key}], {back}",
                "vmla.f32 q10, q2, q4",
                "subs {steps}, {steps}, #1",
                ".if {rows} == 2",
                "vld1.32 {{q5}}, [{second}]",
                ".endif",
                "vmla.f32 q11, q3, q4",
                ".if {rows} == 2",
                "vmla.f32 q12, q0, q5", "vmla.f32 q13, q1, q5",
                "vmla.f32 q14, q2, q5", "vmla.f32 q15, q3, q5",
                ".endif",
                "bne 2b",
                "vpadd.f32 d4, d16, d17", "vpadd.f32 d5, d18, d19",
                "vpadd.f32 d6, d20, d21", "vpadd.f32 d7, d22, d23",
                "vpadd.f32 d8, d24, d25", "vpadd.f32 d9, d26, d27",
                "vpadd.f32 d10, d28, d29", "vpadd.f32 d11, d30, d31",
                "vpadd.f32 d0, d4, d5", "vpadd.f32 d1, d6, d7",
                "vpadd.f32 d2, d8, d9", "vpadd.f32 d3, d10, d11",
                ".if {sweep} == 1",
                "vld1.32 {{q2}}, [{scores}]",
                "vadd.f32 q0, q0, q2",
                ".endif",
                "vst1.32 {{q0}}, [{scores}], {stride}",
                ".if {rows} == 2 && {sweep} == 1",
                "vld1.32 {{q3}}, [{scores}]",
                "vadd.f32 q1, q1, q3",
                ".endif",
                ".if {rows} == 2",
                "vst1.32 {{q1}}, [{scores}]",
                ".endif",
            ],
            rows = const ROWS,
            sweep = const SWEEP,
            query_bytes = const size_of::<Query>(),
            key = inout(reg) stage.as_ptr().add(lane) => _,
            pitch = in(reg) pitch,
            back = in(reg) size_of::<[f32; DOT_LANES]>().wrapping_sub(3 * pitch),
            query = inout(reg) queries.as_ptr().cast::<f32>().add(lane) => _,
            second = out(reg) _,
            steps = inout(reg) pitch / size_of::<[f32; DOT_LANES]>() => _,
            scores = inout(reg) scores => _,
            stride = in(reg) stride * size_of::<f32>(),
        );
    }
}

/// Adds staged rows to two chunks of sums, of one query or of two, or else to a lone chunk. Returns the
/// columns covered.
///
/// # Safety
///
/// The CPU must have NEON. Each query must have the same number of weights, at least one. For each of
/// them `stage` must have `CHUNKS` chunks, and `sums` for each query, both `head_size` apart.
unsafe fn add_tile<const ROWS: usize, const CHUNKS: usize>(
    stage: *const f32,
    head_size: usize,
    weights: [&[f32]; ROWS],
    sums: *mut f32,
) -> usize {
    // SAFETY: the caller vouches for all that is touched.
    unsafe {
        neon!(
            [
                "vldmia {first}, {{d16-d23}}",
                ".if {rows} * {chunks} == 2",
                "vldmia {second}, {{d24-d31}}",
                ".endif",
                "2:",
                "vld1.32 {{d0[0]}}, [{weights0}]!",
                "vld1.32 {{q2, q3}}, [{stage}]!",
                "vld1.32 {{q4, q5}}, [{stage}]!",
                ".if {rows} == 2",
                "vld1.32 {{d1[0]}}, [{weights1}]!",
                ".endif",
                "subs {count}, {count}, #1",
                "vmla.f32 q8, q2, d0[0]", "vmla.f32 q9, q3, d0[0]",
                "vmla.f32 q10, q4, d0[0]", "vmla.f32 q11, q5, d0[0]",
                ".if {chunks} == 2",
                "vld1.32 {{q6, q7}}, [{stage}]!",
                "vld1.32 {{q2, q3}}, [{stage}]!",
                "vmla.f32 q12, q6, d0[0]", "vmla.f32 q13, q7, d0[0]",
                "vmla.f32 q14, q2, d0[0]", "vmla.f32 q15, q3, d0[0]",
                ".elseif {rows} == 2",
                "vmla.f32 q12, q2, d1[0]", "vmla.f32 q13, q3, d1[0]",
                "vmla.f32 q14, q4, d1[0]", "vmla.f32 q15, q5, d1[0]",
                ".endif",
                "add {stage}, {stage}, {rest}",
                "bne 2b",
                "vstmia {first}, {{d16-d23}}",
                ".if {rows} * {chunks} == 2",
                "vstmia {second}, {{d24-d31}}",
                ".endif",
            ],
            rows = const ROWS,
            chunks = const CHUNKS,
            stage = inout(reg) stage => _,
            rest = in(reg) (head_size - CHUNKS * CHUNK) * size_of::<f32>(),
            count = inout(reg) weights[0].len() => _,
            weights0 = inout(reg) weights[0].as_ptr() => _,
            weights1 = inout(reg) weights[ROWS - 1].as_ptr() => _,
            first = in(reg) sums,
            second = in(reg) sums.wrapping_add(if ROWS == 2 { head_size } else { CHUNK }),
        );
    }
    CHUNKS * CHUNK
}
