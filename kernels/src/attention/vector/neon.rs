//! Tiles for AArch64. Those for f16 are assembly, because in-order cores need each result kept away from
//! its use and the compiler does not see the latency of a conversion that it cannot name.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Blend, Dot, Key, Score, Stored, Tiling};
use crate::attention::loops::AHEAD;
use crate::attention::numerics::DOT_LANES;
use crate::simd::aarch64::Neon;
use crate::simd::{Vector, intrinsics};

impl Tiling for Neon {
    type Dot = float32x4_t;
    const SCORE_ROWS: usize = 4;
    const BLEND_ROWS: usize = 4;
    const BLEND_CHUNKS: usize = 4;

    #[inline(always)]
    unsafe fn score_tile<E: Key, const ROWS: usize>(tile: &Score<'_, Self, E>) {
        // SAFETY: passed on from the caller. The assembly runs only on f16.
        unsafe {
            if size_of::<E>() != size_of::<u16>() {
                return tile.run::<ROWS>();
            }
            let [a, b, c, d] = sweep::<E, ROWS>(tile, 0);
            let scores = if ROWS <= 2 {
                [a.add(b), c.add(d), a, a]
            } else {
                [a, b, c, d].add(sweep::<E, ROWS>(tile, 4))
            };
            for (row, scores) in scores[..ROWS].iter().enumerate() {
                scores.store(tile.scores.add(row * tile.stride));
            }
        }
    }

    #[inline(always)]
    unsafe fn blend_tile<E: Stored, const ROWS: usize, const CHUNKS: usize>(
        tile: &Blend<'_, Self>,
        column: usize,
    ) {
        // SAFETY: passed on from the caller. The assembly runs only on f16.
        unsafe {
            match tile.list {
                _ if size_of::<E>() != size_of::<u16>() => tile.run::<E, ROWS, CHUNKS>(column),
                Some(list) => blend::<ROWS, CHUNKS, 1>(tile, column, list),
                None => blend::<ROWS, CHUNKS, 0>(tile, column, core::ptr::null()),
            }
        }
    }
}

impl Dot for float32x4_t {
    intrinsics! {
        fn fold([a, b, c, d]: [Self; 4]) -> Self { vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)) }
        unsafe fn store_scores(self, to: *mut f32) { self.store(to) }
    }
}

/// An `asm!` block around one of the files beside this one, free to use every vector register.
macro_rules! tile_asm {
    ($file:literal, $($operands:tt)*) => {
        asm!(
            include_str!($file),
            $($operands)*
            out("v4") _, out("v5") _, out("v6") _, out("v7") _, out("v8") _, out("v9") _,
            out("v10") _, out("v11") _, out("v12") _, out("v13") _, out("v14") _, out("v15") _,
            out("v16") _, out("v17") _, out("v18") _, out("v19") _, out("v20") _, out("v21") _,
            out("v22") _, out("v23") _, out("v24") _, out("v25") _, out("v26") _, out("v27") _,
            out("v28") _, out("v29") _, out("v30") _, out("v31") _,
            options(nostack),
        )
    };
}

/// Four folded sums. For one or two queries they are each query's low and high lanes. For three or four
/// they are each query's four lanes from `lane` on.
///
/// # Safety
///
/// As for [`Score::run`], with keys of f16.
#[inline(always)]
unsafe fn sweep<E, const ROWS: usize>(tile: &Score<'_, Neon, E>, lane: usize) -> [float32x4_t; 4] {
    let (a, b, c, d);
    // SAFETY: the loop reads `head_size` elements of each key and of `ROWS` queries, and nothing more.
    unsafe {
        tile_asm!(
            "score_neon.s",
            rows = const ROWS,
            key0 = in(reg) tile.starts[0][0].add(lane),
            key1 = in(reg) tile.starts[0][1].add(lane),
            key2 = in(reg) tile.starts[0][2].add(lane),
            key3 = in(reg) tile.starts[0][3].add(lane),
            query = inout(reg) tile.queries.add(lane) => _,
            query1 = in(reg) size_of::<f32>() * tile.query_stride,
            query2 = in(reg) size_of::<f32>() * tile.query_stride * 2,
            query3 = in(reg) size_of::<f32>() * tile.query_stride + if ROWS <= 2 { 16 } else { 8 * tile.query_stride },
            size = in(reg) tile.keys.head_size,
            steps = inout(reg) (tile.keys.head_size + if ROWS <= 2 { 0 } else { 4 - lane }) / DOT_LANES => _,
            upcoming = in(reg) tile.upcoming,
            offset = out(reg) _,
            stride = in(reg) tile.keys.stride,
            turn = out(reg) _,
            out("v0") a, out("v1") b, out("v2") c, out("v3") d,
        );
    }
    [a, b, c, d]
}

/// # Safety
///
/// As for [`Blend::run`], with values of f16. If `LISTED` is 1, `list` must be the tile's.
#[inline(always)]
unsafe fn blend<const ROWS: usize, const CHUNKS: usize, const LISTED: usize>(
    tile: &Blend<'_, Neon>,
    column: usize,
    list: *const u32,
) {
    assert!(ROWS * CHUNKS <= 4);
    // SAFETY: the loop reads and writes what `Blend::run` does.
    unsafe {
        tile_asm!(
            "blend_neon.s",
            rows = const ROWS,
            chunks = const CHUNKS,
            listed = const LISTED,
            ahead = const AHEAD,
            first = in(reg) tile.values.row(0).cast::<u16>().add(column),
            stride = in(reg) tile.values.stride,
            list = inout(reg) list => _,
            count = inout(reg) tile.count => _,
            weights = inout(reg) tile.weights => _,
            weights1 = in(reg) size_of::<f32>() * tile.stride,
            weights2 = in(reg) size_of::<f32>() * tile.stride * 2,
            weights3 = in(reg) size_of::<f32>() * tile.stride * 3,
            sums = in(reg) tile.sums.add(column),
            sums_stride = in(reg) size_of::<f32>() * tile.sums_stride,
            row = out(reg) _,
            next = out(reg) _,
            distance = out(reg) _,
            upcoming = out(reg) _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
        );
    }
}
