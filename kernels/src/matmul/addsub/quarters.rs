//! `q1_0.addsub` on `dotprod` for three or four tokens. A lane is a row, and eight rows go at a time. Four
//! bytes of activations then serve a whole vector, so a Cortex-A55 hardly stops to load them.
//!
//! ```text
//! for each of a block's four groups, in a pass of its own:
//!     for each block, and each bit of a byte:
//!         mask = the group's signs that have this bit set          shared by the tokens
//!         for each token: sums = sdot(sums, mask, four activations)
//! ```
//!
//! The reference keeps a running total for each group. Taking the groups in turn is what lets those totals
//! stay in registers. A sum is at most 32 × 127.

use core::arch::asm;
use core::array;
use core::mem::offset_of;

use super::BLOCK_BYTES;
use super::aarch64::{CALL_ROWS, backend, dotprod};
use super::planes::Planes;
use crate::matmul::backend::{Backend, RowPointers, Task};
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::in_order::*;

pub(super) static BACKEND: Backend = backend::<Both>(&[
    dotprod::<1, { size_of::<Both>() }>,
    dotprod::<2, { size_of::<Both>() }>,
    multiply_rows::<3>,
    multiply_rows::<4>,
]);

/// The rows of a pass. Loads to its two vectors alternate, so that none waits for the one before.
const ROWS: usize = 8;

/// One group of [`Planes`], with its activations side by side.
#[repr(C, align(16))]
struct Quarter {
    /// Half of the group's `minus_sum`.
    offset: f32,
    /// Twice its scale.
    scale: f32,
    unused: [f32; 2],
    /// `activations[j][i]` is column `8i + j`.
    activations: [[i8; 4]; 8],
}

/// A block of activations as both of this tier's loops take it.
#[repr(C)]
struct Both {
    planes: Planes,
    quarters: [Quarter; 4],
}

impl From<Planes> for Both {
    #[inline(always)]
    fn from(planes: Planes) -> Self {
        let quarters = array::from_fn(|group| Quarter {
            offset: planes.minus_sums[group] as f32 / 2.0,
            scale: planes.scales[group] * 2.0,
            unused: [0.0; 2],
            activations: array::from_fn(|bit| planes.activations[bit].as_chunks().0[group]),
        });
        Self { planes, quarters }
    }
}

/// Per 128 weights: 8 tests that the tokens share, and for each token 8 `sdot` and 6 other
/// operations.
#[target_feature(enable = "dotprod")]
unsafe fn multiply_rows<const TOKENS: usize>(task: &Task<RowPointers>) {
    let mut ahead = Lookahead::new(task, CALL_ROWS, ROWS / 4, BLOCK_BYTES);
    for (at, rows) in task.weights[..CALL_ROWS].as_chunks::<ROWS>().0.iter().enumerate() {
        let rows = array::from_fn(|row| rows[row % 2 * 4 + row / 2]);
        let mut totals = [[[splat(0); 2]; TOKENS]; 4];
        // SAFETY: passed on from the driver. The output has `CALL_ROWS` values for each token.
        unsafe {
            for (group, totals) in totals.iter_mut().enumerate() {
                *totals = pass(task, rows, group, &mut ahead);
            }
            let [mut first, second, mut third, fourth] = totals;
            update(&mut first, |total, token, half| add(total, second[token][half]));
            update(&mut third, |total, token, half| add(total, fourth[token][half]));
            update(&mut first, |total, token, half| add(total, third[token][half]));
            for (token, outputs) in first.into_iter().enumerate() {
                task.output(token).add(at * ROWS).cast::<[Register; 2]>().write_unaligned(outputs);
            }
        }
    }
}

/// One group's totals. The pointers to the rows move between a block's signs and its scale, because
/// a load to one lane takes no offset.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn pass<const TOKENS: usize>(
    task: &Task<RowPointers>,
    rows: [*const u8; ROWS],
    group: usize,
    ahead: &mut Lookahead,
) -> [[Register; 2]; TOKENS] {
    let signs_at = 2 + 4 * group;
    let quarter_at = offset_of!(Both, quarters) + group * size_of::<Quarter>();
    let mut rows = rows.map(|row| row.wrapping_add(signs_at));
    let mut quarters: [*const u8; TOKENS] =
        array::from_fn(|token| task.token::<u8>(token).wrapping_add(quarter_at));
    let (mut signs, mut totals) = ([splat(0); 2], [[splat(0); 2]; TOKENS]);
    // SAFETY: each load is within a row's block or a token's prepared block. Only while there is
    // another block are its signs loaded.
    unsafe {
        for (row, &from) in rows.iter().enumerate() {
            signs[row % 2] = load_lane_32(signs[row % 2], row / 2, from);
            if row / 2 < TOKENS {
                totals[row / 2][row % 2] = zero();
            }
        }
        let mut blocks_left = task.blocks;
        loop {
            let (mut activations, mut masks, mut halves) =
                ([splat(0); TOKENS], signs, [splat(0); 2]);
            let mut sums = [[splat(0); 2]; TOKENS];
            update(&mut sums, |sum, token, half| match (half, token % 2) {
                (0, 0) => zero(),
                (0, _) => load_zero(),
                _ => sum,
            });
            for half in 0..2 {
                masks[half] = test_bits(signs[half], splat(1));
                move_by(&mut rows[half], signs_at.wrapping_neg());
            }
            for (activations, &quarter) in activations.iter_mut().zip(&quarters) {
                *activations = load!(q, quarter, offset_of!(Quarter, activations));
            }
            // A mask is made as soon as the last has been used, with an addition beside it.
            unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
                let (bit, half, next) = (STEP / 2, STEP % 2, STEP + 2);
                for token in 0..TOKENS {
                    sums[token][half] =
                        dot_by_lane(sums[token][half], masks[half], activations[token], bit % 4);
                    if STEP == 0 {
                        sums[token][1] = load_zero();
                    }
                    if token == 0 && STEP < ROWS {
                        halves[half] = load_lane_16(halves[half], bit, rows[STEP % ROWS]);
                    }
                    if STEP == 7 {
                        activations[token] = load!(q, quarters[token], offset_of!(Quarter, activations) + 16);
                    }
                }
                if let Some(mask) = masks.get_mut(half) && next < 16 {
                    *mask = test_bits(signs[half], splat(1 << (next / 2 % 4)));
                    let by = if next < ROWS { signs_at.wrapping_neg() } else { BLOCK_BYTES + signs_at };
                    move_by(&mut rows[next % ROWS], by);
                }
                if bit == 2 {
                    signs[half] = shift!(ushr, signs[half], 4);
                }
            });

            prefetch::<0>(ahead.take());
            blocks_left -= 1;
            if blocks_left == 0 {
                add_terms(&mut totals, sums, halves, quarters, |_| {});
                return totals;
            }
            add_terms(&mut totals, sums, halves, quarters, |row| {
                signs[row % 2] = load_lane_32(signs[row % 2], row / 2, rows[row]);
            });
            advance::<{ size_of::<Both>() }>(&mut quarters);
        }
    }
}

/// Finishes a block. A mask is -1, so `sums` are minus those of the activations whose bit is set. It calls
/// `between` once for each row, where a load costs least.
#[inline(always)]
unsafe fn add_terms<const TOKENS: usize>(
    totals: &mut [[Register; 2]; TOKENS],
    mut sums: [[Register; 2]; TOKENS],
    halves: [Register; 2],
    quarters: [*const u8; TOKENS],
    mut between: impl FnMut(usize),
) {
    let weight_scales = each::<2>(|half| from_f16(halves[half]));
    let mut offsets = [splat(0); TOKENS];
    // SAFETY: the caller vouches for the quarters, each of which starts with its offset.
    unsafe {
        update(&mut sums, |sum, token, half| {
            if half == 0 {
                offsets[token] = load_to_all(quarters[token]);
            }
            from_i32(sum)
        });
        update(&mut sums, |sum, token, half| {
            let difference = subtract(offsets[token], sum);
            if token % 2 == 0 {
                between(token + half);
            }
            difference
        });
        let scales = each::<TOKENS>(|token| load!(s, quarters[token], offset_of!(Quarter, scale)));
        update(&mut sums, |sum, token, half| {
            let product = multiply(sum, weight_scales[half]);
            if token % 2 == 0 {
                between(4 + token + half);
            }
            product
        });
        update(&mut sums, |term, token, _| multiply_by_lane(term, scales[token], 0));
    }
    update(totals, |total, token, half| add(total, sums[token][half]));
}

/// [`advance`] by an amount that is not a constant.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "the pointer is only added to")]
fn move_by(pointer: &mut *const u8, bytes: usize) {
    // SAFETY: an addition that touches only these registers.
    unsafe {
        asm!("add {0}, {0}, {1}", inlateout(reg) *pointer, in(reg) bytes,
            options(nomem, nostack, preserves_flags));
    }
}
