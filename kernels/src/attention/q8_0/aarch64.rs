//! Scores on AArch64, in tiles of four keys and two queries. The tiles are assembly, because an in-order core
//! would spend half of its time waiting in the order that the compiler chooses.

use core::arch::aarch64::float32x4_t;
use core::arch::asm;
use core::mem::offset_of;

use super::Rounded;
use crate::Tier;
use crate::attention::cache::Block;
use crate::attention::loops::{AHEAD, Table};
use crate::ops::{Q8_0_BYTES, Q8_0_LEN};
use crate::simd::{Isa, Vector};

/// See [`super::score`]. It must be inlined into code that is compiled for the tier.
#[inline(always)]
pub(super) fn score<I: Isa>(
    isa: I,
    keys: Block<'_>,
    mut queries: Table<'_>,
    mut scores: Table<'_>,
) {
    let (rows, stride, query_stride) = (scores.rows, scores.stride, queries.stride);
    assert!(queries.rows == rows && keys.head_size >= Q8_0_LEN);
    let queries = queries.start(keys.head_size).cast_const();
    let scores = scores.start(keys.count.next_multiple_of(4));
    let last = keys.row(keys.count - 1);
    for first in (0..keys.count).step_by(4) {
        let mut starts = [0, 1, 2, 3].map(|key| keys.row(first + key));
        if first + 4 > keys.count {
            // The last key stands in for any that the block lacks.
            starts[keys.count - first..].fill(last);
        }
        for row in (0..rows).step_by(2) {
            // SAFETY: each start is a row of the block, and the queries and the scores were just sliced.
            unsafe {
                let (query, home) =
                    (queries.add(row * query_stride), scores.add(row * stride + first));
                if row + 1 < rows {
                    let [upper, lower] =
                        tile::<I, 2>(isa, keys, starts, [query, query.add(query_stride)]);
                    upper.store(home);
                    lower.store(home.add(stride));
                } else {
                    tile::<I, 1>(isa, keys, starts, [query; 2])[0].store(home);
                }
            }
        }
    }
}

/// Runs `aarch64.s`, and returns the four scores of each of the first `ROWS` queries.
///
/// # Safety
///
/// `starts` must be rows of `keys`, which are at least a block long. Both queries must have as many blocks.
#[inline(always)]
unsafe fn tile<I: Isa, const ROWS: usize>(
    _: I,
    keys: Block<'_>,
    starts: [*const u8; 4],
    queries: [*const f32; 2],
) -> [float32x4_t; 2] {
    let (upper, lower);
    // SAFETY: the token proves the CPU, and the loop reads only those blocks.
    unsafe {
        asm!(
            include_str!("aarch64.s"),
            rows = const ROWS,
            dotprod = const matches!(I::TIER, Tier::Dotprod) as u8,
            block_bytes = const Q8_0_BYTES,
            rounded_bytes = const size_of::<Rounded>(),
            scale = const offset_of!(Rounded, scale),
            key0 = inout(reg) starts[0] => _, key1 = inout(reg) starts[1] => _,
            key2 = inout(reg) starts[2] => _, key3 = inout(reg) starts[3] => _,
            query0 = inout(reg) queries[0] => _, query1 = inout(reg) queries[1] => _,
            blocks = inout(reg) keys.head_size / Q8_0_LEN => _,
            ahead = in(reg) keys.stride.wrapping_mul(AHEAD),
            out("v12") upper, out("v13") lower,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _, out("v5") _,
            out("v6") _, out("v7") _, out("v8") _, out("v9") _, out("v10") _, out("v11") _,
            out("v14") _, out("v16") _, out("v17") _, out("v18") _, out("v19") _, out("v20") _,
            out("v21") _, out("v22") _, out("v23") _, out("v24") _, out("v25") _, out("v26") _,
            out("v27") _, out("v28") _, out("v29") _, out("v30") _, out("v31") _,
            options(readonly, nostack),
        );
    }
    [upper, lower]
}
