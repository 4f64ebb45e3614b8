//! Tiles for AArch64. Those for f16, and those that blend Q8_0, are assembly. An in-order core needs each
//! result kept away from its use, and the compiler cannot arrange that: stable Rust has no intrinsic for the
//! conversion from f16, so it does not know that instruction's latency.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Blend, Dot, Key, Score, Stored, Tiling};
use crate::attention::loops::AHEAD;
use crate::attention::numerics::DOT_LANES;
use crate::simd::aarch64::{Dotprod, Neon};
use crate::simd::{CACHE_LINE, Vector, prefetch};

/// `$paired` picks the loops that suit Cortex-A55, the one in-order core with `dotprod`. On the older
/// cores a load of any width holds the vector unit, and there the plain loops are faster.
macro_rules! tiling {
    ($token:ty, $paired:literal) => {
        impl Tiling for $token {
            const SCORE_ROWS: usize = 4;
            const BLEND_ROWS: usize = 4;
            const BLEND_CHUNKS: usize = 4;
            /// Loading four floats takes longer than loading and converting four halves.
            const STAGES_NARROW_TYPES: bool = false;
            /// Queries that share a V row save only its conversion from f16. Against that, they first have to
            /// scatter their gathered weights back to the places of their keys.
            const TOGETHER_ABOVE: usize = 3;

            #[inline(always)]
            unsafe fn score_tile<E: Key, const ROWS: usize>(tile: &Score<'_, Self, E>) {
                // SAFETY: passed on from the caller.
                unsafe { score::<Self, E, ROWS, $paired>(tile) }
            }

            #[inline(always)]
            unsafe fn blend_tile<E: Stored, const ROWS: usize, const CHUNKS: usize>(
                tile: &Blend<'_, Self>,
                column: usize,
            ) {
                // SAFETY: passed on from the caller. The assembly runs only on the types that it knows.
                unsafe {
                    match tile.list {
                        _ if size_of::<E>() == size_of::<f32>()
                            || (size_of::<E>(), CHUNKS) == (1, 4) =>
                        {
                            tile.run::<E, ROWS, CHUNKS>(column)
                        }
                        Some(_) => blend::<Self, E, ROWS, CHUNKS, 1, $paired>(tile, column),
                        None => blend::<Self, E, ROWS, CHUNKS, 0, $paired>(tile, column),
                    }
                }
            }
        }
    };
}
tiling!(Neon, false);
tiling!(Dotprod, true);

/// # Safety
///
/// As for [`Score::run`].
#[inline(always)]
unsafe fn score<S: Tiling, E: Key, const ROWS: usize, const PAIRED: bool>(tile: &Score<'_, S, E>) {
    // SAFETY: passed on from the caller. The assembly runs only on f16.
    unsafe {
        let scores = if size_of::<E>() != size_of::<u16>() {
            return tile.run::<ROWS>();
        } else if ROWS <= 2 {
            let [a, b, c, d] = sweep::<S, E, ROWS>(tile, 0);
            [a.add(b), c.add(d), a, a]
        } else if PAIRED {
            paired_sweeps::<S, E, ROWS>(tile)
        } else {
            sweep::<S, E, ROWS>(tile, 0).add(sweep::<S, E, ROWS>(tile, 4))
        };
        for (row, scores) in scores[..ROWS].iter().enumerate() {
            scores.store(tile.left.scores.add(row * tile.left.stride));
        }
    }
}

impl Dot for float32x4_t {}

/// An `asm!` block around one of the files beside this one, free to use v4 to v7 and all from v12 on.
macro_rules! tile_asm {
    ($file:literal, $($operands:tt)*) => {
        asm!(
            include_str!($file),
            $($operands)*
            out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            out("v12") _, out("v13") _, out("v14") _, out("v15") _,
            out("v16") _, out("v17") _, out("v18") _, out("v19") _, out("v20") _, out("v21") _,
            out("v22") _, out("v23") _, out("v24") _, out("v25") _, out("v26") _, out("v27") _,
            out("v28") _, out("v29") _, out("v30") _, out("v31") _,
            options(nostack),
        )
    };
}

/// One sweep over four keys, by `score_neon.s`. Each vector that it returns has a lane for each key. With
/// one or two queries it covers all 8 running sums, and returns for each query the total of sums 0 to 3
/// and that of sums 4 to 7. With three or four it covers the 4 sums from `lane` on, and returns their total
/// for each query.
///
/// # Safety
///
/// As for [`Score::run`], with keys of f16.
#[inline(always)]
unsafe fn sweep<S, E, const ROWS: usize>(tile: &Score<'_, S, E>, lane: usize) -> [float32x4_t; 4] {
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
            query = inout(reg) tile.left.queries.add(lane) => _,
            query1 = in(reg) size_of::<f32>() * tile.left.query_stride,
            query2 = in(reg) size_of::<f32>() * tile.left.query_stride * 2,
            query3 = in(reg) size_of::<f32>() * tile.left.query_stride + if ROWS <= 2 { 16 } else { 8 * tile.left.query_stride },
            size = in(reg) tile.keys.head_size,
            steps = inout(reg) (tile.keys.head_size + if ROWS <= 2 { 0 } else { 4 - lane }) / DOT_LANES => _,
            upcoming = in(reg) tile.upcoming,
            offset = out(reg) _,
            stride = in(reg) tile.keys.stride,
            turn = out(reg) _,
            out("v0") a, out("v1") b, out("v2") c, out("v3") d,
            out("v8") _, out("v9") _, out("v10") _, out("v11") _,
        );
    }
    [a, b, c, d]
}

/// Each query's four scores. With three queries, the last is taken twice.
///
/// # Safety
///
/// As for [`Score::run`], with keys of f16 that are at least a chunk long.
#[inline(always)]
unsafe fn paired_sweeps<S, E, const ROWS: usize>(tile: &Score<'_, S, E>) -> [float32x4_t; 4] {
    let (a, b, c, d);
    let bytes = tile.keys.head_size * size_of::<u16>();
    if tile.left.is_first {
        for line in (0..bytes).step_by(CACHE_LINE) {
            let upcoming = tile.upcoming.cast::<u8>().wrapping_add(line);
            (0..4).for_each(|key| {
                prefetch(upcoming.wrapping_add(tile.keys.stride.wrapping_mul(key)), 1)
            });
        }
    }
    // SAFETY: the loop reads `head_size` elements of each key and of `ROWS` queries, and nothing more.
    unsafe {
        let query = |row: usize| tile.left.queries.add(row.min(ROWS - 1) * tile.left.query_stride);
        tile_asm!(
            "score_paired.s",
            key0 = in(reg) tile.starts[0][0], key1 = in(reg) tile.starts[0][1],
            key2 = in(reg) tile.starts[0][2], key3 = in(reg) tile.starts[0][3],
            low0 = in(reg) query(0), high0 = in(reg) query(0).add(2),
            low1 = in(reg) query(1), high1 = in(reg) query(1).add(2),
            low2 = in(reg) query(2), high2 = in(reg) query(2).add(2),
            low3 = in(reg) query(3), high3 = in(reg) query(3).add(2),
            bytes = in(reg) bytes,
            offset = out(reg) _, column = out(reg) _, half2 = out(reg) _, half3 = out(reg) _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            out("v8") a, out("v9") b, out("v10") c, out("v11") d,
        );
    }
    [a, b, c, d]
}

/// # Safety
///
/// As for [`Blend::run`], with values of f16 or up to two chunks of quants. `LIST` is 1 if the tile has a
/// list, and otherwise 0.
#[inline(always)]
unsafe fn blend<
    S,
    E,
    const ROWS: usize,
    const CHUNKS: usize,
    const LIST: u8,
    const PAIRED: bool,
>(
    tile: &Blend<'_, S>,
    column: usize,
) {
    /// Moves eight bytes to the tops of eight lanes. An index of 255 gives zero.
    static TO_TOPS: [[u8; 4]; 8] = {
        let (mut lanes, mut at) = ([[255; 4]; 8], 0);
        while at < lanes.len() {
            lanes[at][3] = at as u8;
            at += 1;
        }
        lanes
    };
    assert!(ROWS * CHUNKS <= 4);
    macro_rules! run {
        ($file:literal, $($operands:tt)*) => {
            tile_asm!(
                $file,
                $($operands)*
                rows = const ROWS,
                chunks = const CHUNKS,
                listed = const LIST,
                ahead = const AHEAD,
                first = in(reg) tile.values.row(0).cast::<E>().add(column),
                stride = in(reg) tile.values.stride,
                list = inout(reg) tile.list.unwrap_or(core::ptr::null()) => _,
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
                out("v8") _, out("v9") _, out("v10") _, out("v11") _,
            )
        };
    }
    // SAFETY: the loops read and write what `Blend::run` does.
    unsafe {
        match PAIRED && size_of::<E>() == size_of::<u16>() {
            true => run!("blend_paired.s",),
            false => {
                run!("blend_neon.s", quants = const (size_of::<E>() == 1) as u8, indices = in(reg) &TO_TOPS,)
            }
        }
    }
}
