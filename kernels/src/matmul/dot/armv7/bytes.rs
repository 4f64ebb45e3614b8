//! Tiles of [`Bytes`] on ARMv7.

use crate::Cpu;
use crate::matmul::backend::Backend;
use crate::matmul::dot::bytes::{Bytes, expanding, write_scales};
use crate::matmul::dot::tile::{Pairs, STRIPS, TileMap};
use crate::matmul::expanded_rows::{Unpack, Unpacked};
use crate::simd::armv7::neon;

type Map = TileMap<Bytes, Pairs>;

pub(crate) const fn backend(unpack: Unpack) -> Backend {
    expanding(super::backend::<Bytes>(), (4, Map::BYTES), unpack, write)
}

/// Arranges two runs of four rows at a time, in the order of [`Pairs`]. Each row's pairs of columns are shuffled
/// as the activations will be, and then transposed. That leaves the steps 0, 1, 3 and 2 in the four registers.
#[inline(never)]
unsafe fn write(_: Cpu, rows: &Unpacked, vector: usize, block: &mut [u8]) {
    // SAFETY: the driver vouches for NEON and for a block of a tile. The loop reads the four rows, and writes
    // their sub-block scales and every other vector of their strip's 16 bundles.
    unsafe {
        let sub_scales = write_scales::<Pairs>(rows, vector, block).as_mut_ptr();
        neon!(
            [r"vldmia {from}, {{d0-d7}}
            vswp d1, d2
            vswp d5, d6
            vswp q1, q2
            mov {from}, #8
            .irp lane, 0, 1, 2, 3, 4, 5, 6, 7
                vst4.8 {{d0[\lane], d1[\lane], d2[\lane], d3[\lane]}}, [{sub_scales}], {from}
            .endr
            .irp lane, 0, 1, 2, 3, 4, 5, 6, 7
                vst4.8 {{d4[\lane], d5[\lane], d6[\lane], d7[\lane]}}, [{sub_scales}], {from}
            .endr
        2:
            vld1.8 {{q0, q1}}, [{levels}], {row}
            vld1.8 {{q2, q3}}, [{levels}], {row}
            vld1.8 {{q8, q9}}, [{levels}], {row}
            vld1.8 {{q10, q11}}, [{levels}]
            sub {levels}, {levels}, #3 * 256 - 32
            vrev32.16 q2, q2
            vrev32.16 q3, q3
            vrev64.32 q8, q8
            vrev64.32 q9, q9
            vrev64.16 q10, q10
            vrev64.16 q11, q11
            vtrn.16 q0, q2
            vtrn.16 q8, q10
            vtrn.16 q1, q3
            vtrn.16 q9, q11
            vtrn.32 q0, q8
            vtrn.32 q2, q10
            vtrn.32 q1, q9
            vtrn.32 q3, q11
            .irp step, q0, q2, q10, q8
                vst1.8 {{\step}}, [{to}], {step}
            .endr
            add {to}, {to}, #{skip}
            .irp step, q1, q3, q11, q9
                vst1.8 {{\step}}, [{to}], {step}
            .endr
            add {to}, {to}, #{skip}
            subs {groups}, {groups}, #1
            bne 2b"],
            skip = const (STRIPS - 1) * Map::BUNDLE,
            from = inout(reg) rows.sub_scales.as_ptr() => _,
            sub_scales = inout(reg) sub_scales => _,
            levels = inout(reg) rows.levels.as_ptr() => _,
            to = inout(reg) block.as_mut_ptr().add(Map::QUANTS_AT + vector / 2 * Map::BUNDLE + vector % 2 * 16) => _,
            groups = inout(reg) 8usize => _,
            row = in(reg) 256usize,
            step = in(reg) 32usize,
        );
    }
}
