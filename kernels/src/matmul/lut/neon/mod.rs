//! The table kernels on AArch64. The loops are assembly because the compiler's schedule leaves an
//! in-order core waiting for results.
//!
//! The dot product would add a row's entries only if they lay side by side, which takes a lookup in
//! four tables at four times the cost. So the `dotprod` tier runs this code too.

mod tables;

use super::assembly::with_offsets;
use super::tile::Tile;
use super::{Scheme, Summary, TileTask, assemble};
use crate::matmul::backend::Backend;
use crate::simd::aarch64::Neon;

pub(super) fn backend<S: Scheme>() -> &'static Backend {
    const { &assemble::<S, Neon>(&[mul::<S, 1>, mul::<S, 2>, mul::<S, 3>, mul::<S, 4>]) }
}

impl Tile for Neon {
    const ROWS: usize = 64;
}

// SAFETY: the routine follows the procedure call standard, and touches only its own stack and what the
// task covers.
#[unsafe(naked)]
unsafe extern "C" fn mul_tile<S: Scheme, const N: usize>(task: &TileTask) {
    with_offsets!(core::arch::naked_asm, (include_str!("mul.s")))
}

/// Multiplies a tile by `N` tokens.
unsafe fn mul<S: Scheme, const N: usize>(task: &TileTask) {
    // SAFETY: passed on from the caller.
    unsafe { mul_tile::<S, N>(task) }
}
