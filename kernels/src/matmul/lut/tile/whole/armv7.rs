//! Turning rows into columns on ARMv7.

use super::{RowOrder, Run, Scheme};
use crate::simd::armv7::neon;

/// Moves a run of every row to its places, eight rows at a time. Three rounds of `vtrn` leave byte `j` of
/// those rows in the low half of vector `j`, and byte `j + 8` in the high half. The tile has
/// the default arrangement.
///
/// # Safety
///
/// As for [`super::write`], of whose block `rows` is the first row's and `packed` the tile's.
#[inline(always)]
pub(super) unsafe fn write_block<S: Scheme, O: RowOrder>(
    rows: *const u8,
    row_bytes: usize,
    packed: *mut u8,
) {
    for run in 0..S::SCALES_AT / 16 {
        let Run { raw, first, in_planes } = Run::of::<S>(run);
        // SAFETY: the caller vouches for NEON. The block reads the run's 16 bytes in each row, and writes
        // the 16 places of each.
        unsafe {
            neon!(
                [r"
                vmov.i8 q0, #0x33
                vmov.i8 q1, #0x0f
            2:  .irp row, q8, q9, q10, q11, q12, q13, q14, q15
                    vld1.8 {{\row}}, [{from}], {row_bytes}
                .endr
                vtrn.8 q8, q9
                vtrn.8 q10, q11
                vtrn.8 q12, q13
                vtrn.8 q14, q15
                vtrn.16 q8, q10
                vtrn.16 q9, q11
                vtrn.16 q12, q14
                vtrn.16 q13, q15
                vtrn.32 q8, q12
                vtrn.32 q9, q13
                vtrn.32 q10, q14
                vtrn.32 q11, q15
                cmp {in_planes}, #0
                bne 3f
                .irp byte, d16, d18, d20, d22, d24, d26, d28, d30, d17, d19, d21, d23, d25, d27, d29, d31
                    vst1.8 {{\byte}}, [{to}], {step}
                .endr
                sub {to}, {to}, #16 * {rows} - 8
                b 4f

            .macro lowbit_exchange bits, mask, a, b, c, d
                vshl.i8 q2, \b, #\bits
                vshr.u8 q3, \a, #\bits
                vshl.i8 q4, \d, #\bits
                vshr.u8 q5, \c, #\bits
                vbif \a, q2, \mask
                vbit \b, q3, \mask
                vbif \c, q4, \mask
                vbit \d, q5, \mask
            .endm
            .macro lowbit_plane words:vararg
                .irp word, \words
                    vst1.8 {{\word}}, [{to}], {step}
                .endr
                add {to}, {to}, #4 * {rows}
            .endm
            3:  lowbit_exchange 2, q0, q8, q9, q10, q11
                lowbit_exchange 2, q0, q12, q13, q14, q15
                lowbit_exchange 4, q1, q8, q10, q9, q11
                lowbit_exchange 4, q1, q12, q14, q13, q15
                lowbit_plane d16, d24, d17, d25
                lowbit_plane d18, d26, d19, d27
                lowbit_plane d20, d28, d21, d29
                lowbit_plane d22, d30, d23, d31
                sub {to}, {to}, #32 * {rows} - 8
            .purgem lowbit_exchange
            .purgem lowbit_plane

            4:  subs {left}, {left}, #8
                bne 2b"],
                rows = const O::ROWS,
                from = inout(reg) rows.add(raw) => _,
                to = inout(reg) packed.add(first * O::ROWS) => _,
                left = inout(reg) O::ROWS => _,
                row_bytes = in(reg) row_bytes,
                step = in(reg) O::ROWS,
                in_planes = in(reg) usize::from(in_planes),
            );
        }
    }
}
