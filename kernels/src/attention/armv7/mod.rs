//! The inner loops on ARMv7.

mod tiles;

use super::loops::{RowLoops, Table};
use super::numerics::{FACTOR_SPARE_BITS, HIDDEN};
use super::picks;
use crate::simd::armv7::Armv7;
use crate::simd::armv7::chunks::Routine;
use crate::simd::{CHUNK, Chunk};

/// A routine of `row_loops.s`.
macro_rules! row_loop {
    ($name:literal) => {{
        use $crate::attention::numerics as fixed;
        $crate::ops::armv7::named!(
            $name,
            include_str!("row_loops.s"),
            query_limit = const fixed::QUERY_LIMIT.to_bits(),
            lowest_gap = const fixed::LOWEST_GAP.to_bits(),
            estimate_slope = const fixed::ESTIMATE_SLOPE.to_bits(),
            estimate_scale = const fixed::ESTIMATE_SCALE.to_bits(),
            first_bias = const fixed::ESTIMATE_BIASES[0],
            second_bias = const fixed::ESTIMATE_BIASES[1],
            sqrt_2 = const core::f32::consts::SQRT_2.to_bits(),
        )
    }};
}
use row_loop;

/// The parameters of a routine that takes one float, and rounds `spare_bits` off its results.
fn shortening(first: f32, spare_bits: u32) -> [u32; 3] {
    [first.to_bits(), spare_bits.div_ceil(2), !spare_bits]
}

fn floats(first: f32, second: f32) -> [u32; 3] {
    [first.to_bits(), second.to_bits(), 0]
}

impl Armv7 {
    /// # Safety
    ///
    /// The routine must only read.
    unsafe fn reduce(self, routine: Routine, values: &[Chunk], first: f32) -> f32 {
        let nothing = &mut [(); usize::MAX];
        // SAFETY: the routine changes nothing.
        f32::from_bits(unsafe { self.run(routine, nothing, values, floats(first, 0.0)) })
    }

    /// [`RowLoops::estimate`], with zero for each key whose gap is not below `limit`.
    fn estimate_below(
        self,
        scores: &[Chunk],
        best: f32,
        limit: f32,
        estimates: &mut [Chunk],
    ) -> f32 {
        // SAFETY: the routine writes a chunk at a time.
        unsafe { self.run(row_loop!("estimate"), estimates, scores, floats(best, limit)) };
        self.sum_below(estimates, f32::INFINITY)
    }

    /// [`RowLoops::pick`] on each value minus `offset`.
    fn pick_less_offset(self, values: &[Chunk], offset: f32, least: f32, bits: &mut [u16]) {
        let words = [offset.to_bits(), least.to_bits(), 0x0804_0201];
        // SAFETY: the routine writes 16 bits at a time.
        unsafe { self.run(row_loop!("pick"), bits, values, words) };
    }
}

impl RowLoops for Armv7 {
    fn prepare(&self, prepared: &mut [Chunk], query: &[Chunk], scale: f32, spare_bits: u32) {
        // SAFETY: the routine writes a chunk at a time.
        unsafe { self.run(row_loop!("prepare"), prepared, query, shortening(scale, spare_bits)) };
    }

    fn cap(&self, scores: &mut [Chunk], cap: f32) {
        // SAFETY: the routine writes a chunk at a time.
        unsafe { self.run_in_place(row_loop!("cap"), scores, floats(2.0 / cap, cap)) };
    }

    fn widen(&self, floats: &mut [Chunk], halves: &[[u16; CHUNK]]) {
        let (floats, start) = (&mut floats[..halves.len()], halves.as_ptr().cast());
        let len = floats.len() * CHUNK;
        // SAFETY: `self` proves the CPU, and both slices have `len` elements.
        unsafe {
            if len > 0 && !tiles::widen_normal(&[[start; 2]], len, floats.as_mut_ptr().cast(), len)
            {
                self.run_in_place(row_loop!("mend"), floats, [0; 3]);
            }
        }
    }

    fn mask(&self, scores: &mut [Chunk], biases: &[Chunk]) -> usize {
        // SAFETY: the routine changes a chunk at a time.
        unsafe { self.run(row_loop!("mask"), scores, biases, floats(HIDDEN, 0.0)) as usize }
    }

    fn best(&self, scores: &[Chunk]) -> f32 {
        // SAFETY: the routine only reads.
        unsafe { self.reduce(row_loop!("maximum"), scores, HIDDEN) }
    }

    fn estimate(&self, scores: &[Chunk], best: f32, estimates: &mut [Chunk]) -> f32 {
        self.estimate_below(scores, best, f32::INFINITY, estimates)
    }

    fn pick_by_gap(
        &self,
        scores: &[Chunk],
        best: f32,
        least: f32,
        bits: &mut [u16],
        room: &mut [Chunk],
    ) -> f32 {
        self.pick_less_offset(scores, best, least, bits);
        self.estimate_below(scores, best, least, room)
    }

    fn sum_below(&self, values: &[Chunk], limit: f32) -> f32 {
        // SAFETY: the routine only reads.
        unsafe { self.reduce(row_loop!("sum_below"), values, limit) }
    }

    fn pick(&self, values: &[Chunk], least: f32, bits: &mut [u16]) {
        self.pick_less_offset(values, 0.0, least, bits);
    }

    fn gather(&self, values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
        picks::gather(values, bits, positions)
    }

    fn weigh(&self, scores: &mut [Chunk], best: f32, spare_bits: u32, sums: &mut Chunk) {
        // SAFETY: the routine writes a chunk at a time.
        unsafe { self.run_in_place(row_loop!("weigh"), scores, shortening(best, spare_bits)) };
        if !scores.is_empty() {
            let (sums, start) = (sums.as_mut_ptr().cast(), scores.as_ptr().cast());
            // SAFETY: `self` proves the CPU, and the routine changes one chunk in all.
            unsafe { row_loop!("add_up")(sums, start, scores.len(), &mut [0; 3]) };
        }
    }

    fn scale_weights(&self, weights: Table<'_>, scales: &[[u16; CHUNK]], factors: Table<'_>) {
        let (len, words) = (scales.len() * CHUNK, shortening(0.0, FACTOR_SPARE_BITS));
        self.widen(factors.cells.as_chunks_mut().0, scales);
        for row in (0..weights.rows).rev() {
            factors.cells.copy_within(..len, row * factors.stride);
            let factors = factors.cells[row * factors.stride..][..len].as_chunks_mut::<CHUNK>().0;
            let weights = weights.cells[row * weights.stride..][..len].as_chunks().0;
            // SAFETY: the routine changes a chunk at a time.
            unsafe { self.run(row_loop!("scale"), factors, weights, words) };
        }
    }

    fn carry(&self, totals: &mut [Chunk], sums: &mut [Chunk]) {
        let count = totals.len().min(sums.len());
        if count > 0 {
            let (totals, sums) = (totals.as_mut_ptr().cast(), sums.as_mut_ptr().cast());
            // SAFETY: `self` proves the CPU, and both slices have those chunks, which may be changed.
            unsafe {
                row_loop!("carry")(totals, sums, count, &mut [f32::INFINITY.to_bits(), 0, 0])
            };
        }
    }

    fn normalize(&self, output: &mut [Chunk], sums: &[Chunk], factor: f32) -> bool {
        // SAFETY: the routine writes a chunk at a time.
        unsafe { self.run(row_loop!("normalize"), output, sums, floats(factor, 0.0)) == 0 }
    }
}
