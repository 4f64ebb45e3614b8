//! `q1_0.addsub` on `i8mm`. Two operations turn sign bits into a vector of quants of 1 and -1, which the
//! tokens share. The dot family's [`Squares`] multiply those, by 4 `smmla` for 128 multiply-adds. As in
//! [`quarters`](super::quarters), a pass takes one group of every block. A sum is at most 32 × 127.

use core::arch::aarch64::{vzip1q_u8, vzip2q_u8};
use core::array;
use core::mem::transmute;

use super::BLOCK_BYTES;
use super::aarch64::{CALL_ROWS, backend, dotprod};
use super::planes::Planes;
use crate::Cpu;
use crate::matmul::backend::{Backend, RowPointers, Task};
use crate::matmul::dot::aarch64::i8mm::squares::{QuantSource, Squares, Stage, offset_bits};
use crate::matmul::dot::aarch64::rounding::spread;
use crate::matmul::dot::aarch64::{Grid, add_terms, terms};
use crate::matmul::dot::rounding::{GROUP_LEN, Group, Round};
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;

/// A lone token's block is [`Planes`], and that of a paired one is four groups of the same size.
const PREPARED: usize = size_of::<Planes>();
const _: () = assert!(PREPARED == 4 * size_of::<Group>());

pub(super) static BACKEND: Backend = Backend {
    prepare_paired: Some(prepare),
    ..backend::<Planes>(&[
        dotprod::<1, PREPARED>,
        paired::<2, 2>,
        paired::<2, 4>,
        paired::<1, 6>,
        paired::<1, 8>,
    ])
};

/// Quant `4j + i` of a prepared group is column `8i + j`. Eight neighbouring quants then meet two bits of
/// each of the group's four sign bytes.
unsafe fn prepare(_: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: passed on from the driver. The transmuted types are 32 plain bytes.
    unsafe {
        Neon::round_all::<false>(input.as_chunks().0, |index, group| {
            // Each shuffle rotates a byte's 5-bit index left by one.
            let shuffle = |[a, b]: [Register; 2]| [vzip1q_u8(a, b), vzip2q_u8(a, b)];
            let columns = transmute::<[i8; GROUP_LEN], [Register; 2]>(group.quants);
            let activations =
                transmute::<[Register; 2], [i8; GROUP_LEN]>(shuffle(shuffle(columns)));
            spread(&Group { quants: activations, ..group }, index, prepared);
        });
    }
}

/// For each two rows, a group's four sign bytes twice over.
struct Signs(Stage);

/// A quant is -1 where its bit is set and 1 elsewhere, in two operations. The sums come out negated.
impl<const WIDTH: usize> QuantSource<WIDTH> for Signs {
    #[inline(always)]
    unsafe fn load<const FIRST: usize>(&mut self) {}

    #[inline(always)]
    fn unpack<const FIRST: usize>(&self) -> Stage {
        let masks: Stage = each(|at| {
            let bits = 0x0202_0202_0101_0101 << (2 * (FIRST + at / (2 * WIDTH)));
            test_bits(self.0[at % (2 * WIDTH)], splat_word(bits))
        });
        each(|at| or(masks[at], splat(1)))
    }
}

#[target_feature(enable = "dotprod,i8mm")]
unsafe fn paired<const WIDTH: usize, const TOKENS: usize>(task: &Task<RowPointers>) {
    let mut ahead = Lookahead::new(task, CALL_ROWS, WIDTH, BLOCK_BYTES);
    for (at, rows) in task.weights[..CALL_ROWS].as_chunks().0.as_chunks().0.iter().enumerate() {
        let mut halves = [[[splat(0); WIDTH]; TOKENS]; 2];
        // SAFETY: passed on from the driver. The output has `CALL_ROWS` values for each token.
        unsafe {
            for group in 0..4 {
                // Adding the first to zero changes no bit, as a total is never -0.
                add_terms(&mut halves[group / 2], pass(task, *rows, group, &mut ahead));
            }
            let [mut totals, second] = halves;
            add_terms(&mut totals, second);
            for (token, outputs) in totals.into_iter().enumerate() {
                task.output(token).cast::<[Register; WIDTH]>().add(at).write_unaligned(outputs);
            }
        }
    }
}

/// One group's totals.
#[inline(always)]
unsafe fn pass<const WIDTH: usize, const TOKENS: usize>(
    task: &Task<RowPointers>,
    mut blocks: [[*const u8; 4]; WIDTH],
    group: usize,
    ahead: &mut Lookahead,
) -> Grid<WIDTH, TOKENS> {
    let mut groups =
        array::from_fn(|token| task.token::<[Group; 2]>(token).wrapping_add(group).cast());
    let (mut totals, offset) = ([[splat(0); WIDTH]; TOKENS], const { offset_bits(0) });
    for _ in 0..task.blocks {
        // SAFETY: each load is within a row's block or a pair's groups, of which the task has `blocks`.
        unsafe {
            let signs: [_; 8] = some(2 * WIDTH, |at| {
                let from = |row: usize| blocks.as_flattened()[2 * at + row].add(2 + 4 * group);
                load_lane_32(load_lane_32(splat(0), 0, from(0)), 1, from(1))
            });
            let signs = &mut Signs(some(2 * WIDTH, |at| low_lanes(signs[at], signs[at])));
            let mut halves = [splat(0); WIDTH];
            let start = const { &[offset_bits(0); 4] };
            let squares =
                Squares::<WIDTH, TOKENS>::multiply(signs, &groups, (start, 32), |octet, _| {
                    halves = each(|v| load_lane_16(halves[v], octet, blocks[v][octet]));
                });
            let (headers, offset) = (Squares::<WIDTH, TOKENS>::headers(&groups), constant(offset));
            prefetch::<0>(ahead.take());
            Squares::<WIDTH, TOKENS>::advance::<PREPARED>(&mut groups);
            advance::<BLOCK_BYTES>(blocks.as_flattened_mut());
            let (block_scales, to_float) = (halves.map(from_f16), |sum| subtract(offset, sum));
            add_terms(&mut totals, terms(squares.parted(), to_float, block_scales, None, headers));
        }
    }
    totals
}
