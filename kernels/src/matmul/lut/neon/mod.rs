//! The table kernels on AArch64. The loops are assembly because the compiler's schedule leaves an
//! in-order core waiting for results.
//!
//! The dot product would add a row's entries only if they lay side by side, which takes a lookup in
//! four tables at four times the cost. So the `dotprod` tier runs this code too.

mod tables;

use super::assembly::with_offsets;
use super::tile::RowOrder;
use super::{Scheme, Summary, TileTask, assemble};
use crate::matmul::backend::{Backend, loops};
use crate::simd::aarch64::Neon;

/// How far ahead of its reads the weights are fetched: about 500 cycles.
const PREFETCH_BYTES: usize = 768;

/// With `HALVES`, vectors are loaded 64 bits at a time, which suits a Cortex-A55. Out-of-order cores
/// pay a vector operation for each, and those without the dot product have none to spare.
pub(super) fn backend<S: Scheme, const HALVES: bool>() -> &'static Backend {
    const { &assemble::<S, Neon, Neon>(loops!(mul<S, HALVES>, up to 4)) }
}

/// The bytes of a tile for eight tables, with their share of the scales.
const fn octet_bytes<S: Scheme>() -> usize {
    Neon::ROWS * S::BLOCK_BYTES * 8 / S::TABLES
}

impl RowOrder for Neon {
    const ROWS: usize = 64;

    /// Rows that are eight apart share 16 bits, so that one mask makes a vector of either's scales.
    #[inline(always)]
    fn sub_scale_row(row: usize) -> usize {
        row / 16 * 16 + row % 8 * 2 + row / 8 % 2
    }
}

// SAFETY: the routine follows the procedure call standard, and touches only its own stack and what the
// task covers.
#[unsafe(naked)]
unsafe extern "C" fn mul_tile<S: Scheme, const N: usize, const HALVES: bool>(
    task: &TileTask,
    ahead: *const u8,
    step: usize,
) {
    with_offsets!(
        core::arch::naked_asm,
        (include_str!("mul.s")),
        halves = const HALVES as usize,
        octet_bytes = const octet_bytes::<S>(),
    )
}

/// Multiplies a tile by `N` tokens.
unsafe fn mul<S: Scheme, const HALVES: bool, const N: usize>(task: &TileTask) {
    let (ahead, step) = match task.cpu.prefetches() {
        true => (task.weights.wrapping_add(PREFETCH_BYTES), octet_bytes::<S>()),
        // Asking again and again for lines that are in the cache moves nothing.
        false => (task.prepared, 0),
    };
    // SAFETY: passed on from the caller.
    unsafe { mul_tile::<S, N, HALVES>(task, ahead, step) }
}
