//! The table kernels on ARMv7. NEON intrinsics are unstable there, so the loops are assembly.

mod tables;

use super::assembly::with_offsets;
use super::tile::RowOrder;
use super::{Scheme, Summary, TileTask, assemble};
use crate::matmul::backend::Backend;
use crate::simd::armv7::{Armv7, neon};

/// How far ahead of its reads the weights are fetched: about 250 cycles.
const PREFETCH_BYTES: usize = 256;

pub(super) fn backend<S: Scheme>() -> &'static Backend {
    const { &assemble::<S, Armv7, Armv7>(&[mul::<S, 1>, mul::<S, 2>]) }
}

impl RowOrder for Armv7 {
    const ROWS: usize = 32;
}

/// Multiplies a tile by `N` tokens.
unsafe fn mul<S: Scheme, const N: usize>(task: &TileTask) {
    // SAFETY: the driver vouches for NEON. The block restores the core registers that are not named,
    // and touches only its own stack and what the task covers.
    unsafe {
        with_offsets!(
            neon, ([include_str!("mul.s")]),
            in("r0") task, inout("r1") task.cpu.prefetch_distance(PREFETCH_BYTES) => _,
            out("r2") _, out("r3") _, out("r12") _,
        );
    }
}
