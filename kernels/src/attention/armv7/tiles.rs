//! The two matrix products on ARMv7.
//!
//! Cortex-A8 cannot convert f16, and no system says whether an A9 can. Widening by integer operations
//! costs more than a multiply-add, so a few rows are widened once into the stage for all their queries.
//! That widening is right only for normal numbers. Where it meets others, the routine `mend` corrects them.

use core::mem::MaybeUninit;

use super::row_loop;
use crate::attention::Element;
use crate::attention::cache::Block;
use crate::attention::loops::{AHEAD, ProductLoops, STAGE_ROWS, Table};
use crate::attention::numerics::DOT_LANES;
use crate::simd::CHUNK;
use crate::simd::armv7::{Armv7, neon, widen_bytes};

/// The rows that are widened, checked and scored together.
const QUAD: usize = 4;
/// How many rows ahead to prefetch. These cores are slow enough for a few to cover a miss.
const NEAR: usize = AHEAD / 4;

impl ProductLoops for Armv7 {
    /// [`ProductLoops::blend`] passes over zero weights here. So it is the faster once it widens fewer rows
    /// than the queries would one by one, with a margin for finding the zeros.
    fn blends_together(&self, queries: usize, keys: usize, kept: usize) -> bool {
        kept > keys + queries * keys / 7
    }

    fn score(&self, keys: Block, mut queries: Table, mut scores: Table, stage: &mut [f32]) {
        let (rows, pitch) = (scores.rows, keys.head_size.next_multiple_of(CHUNK));
        assert!(queries.rows == rows && keys.head_size >= CHUNK);
        let (steps, strides) =
            (keys.head_size.div_ceil(DOT_LANES), [queries.stride, scores.stride]);
        let (queries, scores) =
            (queries.start(pitch), scores.start(keys.count.next_multiple_of(QUAD)));
        // Rows that the last quad lacks hold stale numbers, whose scores nobody reads.
        let stage = &mut stage[..QUAD * pitch];
        if keys.head_size < pitch {
            // The padding must be finite.
            stage.fill(0.0);
        }
        for first in (0..keys.count).step_by(QUAD) {
            self.stage(keys, QUAD.min(keys.count - first), |index| first + index, stage);
            for row in (0..rows).step_by(2) {
                // SAFETY: `self` proves the CPU, and each query has a row of scores in whole quads.
                unsafe {
                    let (queries, scores) =
                        (queries.add(row * strides[0]), scores.add(row * strides[1] + first));
                    if row + 1 == rows {
                        dots::<1, 0>(stage, steps, queries, scores, strides);
                        dots::<1, 1>(stage, steps, queries, scores, strides);
                    } else {
                        dots::<2, 0>(stage, steps, queries, scores, strides);
                        dots::<2, 1>(stage, steps, queries, scores, strides);
                    }
                }
            }
        }
    }

    fn blend(&self, values: Block<'_>, weights: Table<'_>, sums: Table<'_>, stage: &mut [f32]) {
        let (head_size, stride) = (values.head_size, weights.stride);
        for first in (0..values.count).step_by(STAGE_ROWS) {
            let count = STAGE_ROWS.min(values.count - first);
            self.stage(values, count, |index| first + index, stage);
            let of = |row: usize| &weights.cells[row * stride + first..][..count];
            // Queries can go in pairs, which share the loads of a V row, or alone, skipping the rows for which
            // they have no weight. The share of zeros among the first query's weights decides for all of them.
            let zeros = of(0).iter().filter(|weight| weight.to_bits() == 0).count();
            let paired = if 4 * zeros < count { weights.rows & !1 } else { 0 };
            for row in (0..paired).step_by(2) {
                let pair = &mut sums.cells[row * sums.stride..];
                self.add_to_pair(stage, head_size, [of(row), of(row + 1)], pair, sums.stride);
            }
            for row in paired..weights.rows {
                self.add_weighted(stage, head_size, of(row), &mut sums.cells[row * sums.stride..]);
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
            self.add_weighted(stage, values.head_size, weights, sums);
        }
    }
}

impl Armv7 {
    /// Widens `count` rows into the stage, in whole chunks. `position` names them, and a few more to prefetch.
    fn stage(
        self,
        block: Block<'_>,
        count: usize,
        position: impl Fn(usize) -> usize,
        stage: &mut [f32],
    ) {
        let (size, pitch) = (block.head_size, block.head_size.next_multiple_of(CHUNK));
        for first in (0..count).step_by(QUAD) {
            let count = QUAD.min(count - first);
            let stage = &mut stage[first * pitch..][..count * pitch];
            let mut rows = [[core::ptr::null(); 2]; QUAD];
            for (index, row) in (first..).zip(&mut rows[..count]) {
                assert!(position(index) < block.count);
                *row = [block.row(position(index)), block.row(position(index + NEAR))];
            }
            // SAFETY: `self` proves the CPU, the rows lie in the block, and the stage was just sliced.
            unsafe {
                let to = stage.as_mut_ptr();
                let mut normal =
                    widen(block.element, &rows[..count], size / CHUNK * CHUNK, to, pitch);
                if size < pitch {
                    // The last chunk overlaps the one before it.
                    let offset = block.element.bytes(size - CHUNK);
                    let rows = rows.map(|row| row.map(|start| start.wrapping_add(offset)));
                    normal &=
                        widen(block.element, &rows[..count], CHUNK, to.add(size - CHUNK), pitch);
                }
                if !normal {
                    self.run_in_place(row_loop!("mend"), stage.as_chunks_mut().0, [0; 3]);
                }
            }
        }
    }

    /// Adds the staged rows, one for each weight, to the sums of two queries.
    fn add_to_pair(
        self,
        stage: &[f32],
        head_size: usize,
        weights: [&[f32]; 2],
        sums: &mut [f32],
        stride: usize,
    ) {
        let count = weights[0].len();
        assert!(count > 0 && weights[1].len() == count && head_size.is_multiple_of(CHUNK));
        let stage = stage[..count * head_size].as_ptr();
        let sums = sums[..stride + head_size].as_mut_ptr();
        for column in (0..head_size).step_by(CHUNK) {
            // SAFETY: `self` proves the CPU, everything was just sliced, and the chunk lies in a row.
            unsafe { pair_tile(stage.add(column), head_size, weights, sums.add(column), stride) };
        }
    }

    /// Adds to one query's sums the staged rows whose weight is not zero.
    fn add_weighted(self, stage: &[f32], head_size: usize, weights: &[f32], sums: &mut [f32]) {
        assert!(weights.len() <= STAGE_ROWS && head_size.is_multiple_of(CHUNK));
        let (stage, sums) =
            (stage[..weights.len() * head_size].as_ptr(), sums[..head_size].as_mut_ptr());
        let (mut terms, mut count) = ([MaybeUninit::uninit(); STAGE_ROWS], 0);
        for (index, weight) in weights.iter().map(|weight| weight.to_bits()).enumerate() {
            // A term is written in any case and kept by counting it, which needs no branch.
            terms[count % STAGE_ROWS]
                .write(Term { row: stage.wrapping_add(index * head_size), weight });
            count += usize::from(weight != 0);
        }
        let mut column = 0;
        while count > 0 && column < head_size {
            // SAFETY: `self` proves the CPU. The terms are written, and name rows of the stage. Those and the
            // sums were just sliced, and the chunks fit in a row.
            column += unsafe {
                let (terms, sums) = (terms.as_ptr().cast(), sums.add(column));
                match column + 2 * CHUNK <= head_size {
                    true => lone_tile::<2>(terms, count, column, sums),
                    false => lone_tile::<1>(terms, count, column, sums),
                }
            };
        }
    }
}

/// A staged row and the bits of its weight.
#[derive(Clone, Copy)]
#[repr(C)]
struct Term {
    row: *const f32,
    weight: u32,
}

/// Widens rows of any type. The contract and the result are those of [`widen_normal`].
#[inline(always)]
unsafe fn widen(
    element: Element,
    rows: &[[*const u8; 2]],
    len: usize,
    to: *mut f32,
    pitch: usize,
) -> bool {
    // SAFETY: passed on from the caller.
    unsafe {
        match element {
            Element::F16 => return widen_normal(rows, len, to, pitch),
            Element::F32 => {
                for (index, [start, _]) in rows.iter().enumerate() {
                    let to = to.add(index * pitch).cast();
                    row_loop!("copy_floored")(to, *start, len / CHUNK, &mut [0; 3]);
                }
            }
            Element::Q8_0 => {
                assert!(len == 2 * CHUNK && pitch == len);
                neon!(
                    ["2:
                    ldr {from}, [{rows}], #4
                    vld1.8 {{q0, q1}}, [{from}]
                    ldr {from}, [{rows}], #4",
                    widen_bytes!(),
                    "pld [{from}]
                    subs {count}, {count}, #1
                    vstmia {to}!, {{d16-d31}}
                    bne 2b"],
                    rows = inout(reg) rows.as_ptr() => _,
                    count = inout(reg) rows.len() => _,
                    to = inout(reg) to => _,
                    from = out(reg) _,
                );
            }
            _ => unreachable!("the other types are expanded"),
        }
    }
    true
}

/// Widens f16 rows as if they held only normal numbers, and tells whether they did. That takes 12
/// operations a chunk, a third of them for the check.
///
/// # Safety
///
/// The CPU must have NEON. There must be at least one row, each given with an address to prefetch and
/// having `len` elements in whole chunks, and room for them at `to`, `pitch` apart.
pub(super) unsafe fn widen_normal(
    rows: &[[*const u8; 2]],
    len: usize,
    to: *mut f32,
    pitch: usize,
) -> bool {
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
                "mov {left}, {len}",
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
                "add {to}, {to}, {gap}",
                "subs {count}, {count}, #1",
                "bne 2b",
                "veor q15, q15, q3",
                "vorr d30, d30, d31",
                "vmov {from}, {upcoming}, d30",
            ],
            rows = inout(reg) rows.as_ptr() => _,
            count = inout(reg) rows.len() => _,
            to = inout(reg) to => _,
            len = in(reg) len,
            gap = in(reg) (pitch - len) * size_of::<f32>(),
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
/// The CPU must have NEON. `stage` must be four rows of at least `steps` steps. There must be `ROWS`
/// queries as long and as many rows of four scores, each at their stride.
unsafe fn dots<const ROWS: usize, const SWEEP: usize>(
    stage: &[f32],
    steps: usize,
    queries: *const f32,
    scores: *mut f32,
    [query_stride, stride]: [usize; 2],
) {
    let (pitch, lane) = (size_of_val(stage) / QUAD, SWEEP * DOT_LANES / 2);
    // SAFETY: the caller vouches for all that is touched.
    unsafe {
        neon!(
            [
                "vmov.i32 q8, #0", "vmov.i32 q9, #0", "vmov.i32 q10, #0", "vmov.i32 q11, #0",
                "vmov.i32 q12, #0", "vmov.i32 q13, #0", "vmov.i32 q14, #0", "vmov.i32 q15, #0",
                "2:",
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
                "add {second}, {second}, #32",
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
            key = inout(reg) stage.as_ptr().add(lane) => _,
            pitch = in(reg) pitch,
            back = in(reg) size_of::<[f32; DOT_LANES]>().wrapping_sub(3 * pitch),
            query = inout(reg) queries.add(lane) => _,
            second = inout(reg) queries.wrapping_add(query_stride + lane) => _,
            steps = inout(reg) steps => _,
            scores = inout(reg) scores => _,
            stride = in(reg) stride * size_of::<f32>(),
        );
    }
}

/// Adds staged rows to a chunk of the sums of each of two queries.
///
/// # Safety
///
/// The CPU must have NEON. Both queries must have the same number of weights, at least one. For each of
/// them `stage` must have a chunk, `head_size` apart, and `sums` one for each query, `stride` apart.
unsafe fn pair_tile(
    stage: *const f32,
    head_size: usize,
    weights: [&[f32]; 2],
    sums: *mut f32,
    stride: usize,
) {
    // SAFETY: the caller vouches for all that is touched.
    unsafe {
        neon!(
            [
                "vldmia {first}, {{d16-d23}}",
                "vldmia {second}, {{d24-d31}}",
                "2:",
                "vld1.32 {{d0[0]}}, [{weights0}]!",
                "vld1.32 {{q2, q3}}, [{stage}]!",
                "vld1.32 {{q4, q5}}, [{stage}], {rest}",
                "vld1.32 {{d1[0]}}, [{weights1}]!",
                "subs {count}, {count}, #1",
                "vmla.f32 q8, q2, d0[0]", "vmla.f32 q9, q3, d0[0]",
                "vmla.f32 q10, q4, d0[0]", "vmla.f32 q11, q5, d0[0]",
                "vmla.f32 q12, q2, d1[0]", "vmla.f32 q13, q3, d1[0]",
                "vmla.f32 q14, q4, d1[0]", "vmla.f32 q15, q5, d1[0]",
                "bne 2b",
                "vstmia {first}, {{d16-d23}}",
                "vstmia {second}, {{d24-d31}}",
            ],
            stage = inout(reg) stage => _,
            rest = in(reg) (head_size - CHUNK / 2) * size_of::<f32>(),
            count = inout(reg) weights[0].len() => _,
            weights0 = inout(reg) weights[0].as_ptr() => _,
            weights1 = inout(reg) weights[1].as_ptr() => _,
            first = in(reg) sums,
            second = in(reg) sums.add(stride),
        );
    }
}

/// Adds `count` terms, from `column` of their rows on, to one or two chunks of sums. Returns the columns
/// covered.
///
/// # Safety
///
/// The CPU must have NEON. There must be that many terms, at least one. Their rows and `sums` must have
/// the chunks.
unsafe fn lone_tile<const CHUNKS: usize>(
    terms: *const Term,
    count: usize,
    column: usize,
    sums: *mut f32,
) -> usize {
    // SAFETY: the caller vouches for all that is touched.
    unsafe {
        neon!(
            [
                "vldmia {sums}, {{d16-d{last}}}",
                "2:",
                "ldr {row}, [{terms}], #4",
                "vld1.32 {{d0[0]}}, [{terms}]!",
                "subs {count}, {count}, #1",
                "add {row}, {row}, {column}, lsl #2",
                "vld1.32 {{q2, q3}}, [{row}]!",
                "vld1.32 {{q4, q5}}, [{row}]!",
                "vmla.f32 q8, q2, d0[0]", "vmla.f32 q9, q3, d0[0]",
                "vmla.f32 q10, q4, d0[0]", "vmla.f32 q11, q5, d0[0]",
                ".if {chunks} == 2",
                "vld1.32 {{q6, q7}}, [{row}]!",
                "vld1.32 {{q2, q3}}, [{row}]",
                "vmla.f32 q12, q6, d0[0]", "vmla.f32 q13, q7, d0[0]",
                "vmla.f32 q14, q2, d0[0]", "vmla.f32 q15, q3, d0[0]",
                ".endif",
                "bne 2b",
                "vstmia {sums}, {{d16-d{last}}}",
            ],
            chunks = const CHUNKS,
            last = const 15 + 8 * CHUNKS,
            terms = inout(reg) terms => _,
            count = inout(reg) count => _,
            column = in(reg) column,
            sums = in(reg) sums,
            row = out(reg) _,
        );
    }
    CHUNKS * CHUNK
}
