//! The dot kernels on `dotprod`, with one loop for in-order cores and one for the rest.
//!
//! Both run the same vector instructions, which [`program`] lists for a format. They differ in how
//! [`placement`] loads the operands.

mod op;
mod placement;
mod program;

use core::marker::PhantomData;

use super::sums::{SubScales, long_block_terms};
use super::{Grid, PREFETCH_BYTES, byte_scales, over_blocks, over_strips, prefetch_lines, raw};
use crate::Cpu;
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::rounding::{self, Group};
use crate::matmul::dot::shape::{DotFormat, LEAST_F32_SCALE};
use crate::matmul::dot::tile::{Order, STRIPS, TileMap};
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use crate::simd::inlining;
use op::{Name, Registers};
use placement::{CHUNK, LAST_ROUND, LEAD_IN, Part, ROUND};
use program::*;

/// The default order of a bundle, in which a lane holds four neighbouring columns of one row.
pub(super) struct Quads;

impl Order for Quads {
    const ROWS: usize = 4;
}

type Map<F> = TileMap<F, Quads>;

/// The in-order loop has no cycles to spare for prefetching, which a Cortex-A55 loses by anyway. So a
/// caller who asks for that gets the other.
pub(crate) fn wants_in_order(cpu: Cpu) -> bool {
    cpu.is_in_order() && !cpu.prefetches()
}

pub(in crate::matmul::dot) fn backend<F: DotFormat>(cpu: Cpu) -> &'static Backend {
    match wants_in_order(cpu) {
        true => const { &with_loops::<F, true>() },
        false => const { &with_loops::<F, false>() },
    }
}

pub(super) const fn with_loops<F: DotFormat, const IN_ORDER: bool>() -> Backend {
    let tiles = Map::<F>::with(
        const {
            // An in-order core needs eight accumulators to keep busy. Two tokens have them if they take both
            // strips, for which there are registers where a quant needs little unpacking.
            let is_wide = IN_ORDER && matches!(F::BITS, 4 | 8) && !F::HAS_TABLE && F::SUB_LEN == 32;
            &[
                Loop::<F, IN_ORDER, 4, 1>::multiply,
                if is_wide {
                    Loop::<F, IN_ORDER, 4, 2>::multiply
                } else {
                    Loop::<F, IN_ORDER, 2, 2>::multiply
                },
                Loop::<F, IN_ORDER, 2, 3>::multiply,
                Loop::<F, IN_ORDER, 2, 4>::multiply,
            ]
        },
    );
    rounding::backend::<F, Neon, Group>(tiles, raw::DOTPROD)
}

struct Loop<F, const IN_ORDER: bool, const WIDTH: usize, const TOKENS: usize>(PhantomData<F>);

impl<F: DotFormat, const IN_ORDER: bool, const WIDTH: usize, const TOKENS: usize>
    Loop<F, IN_ORDER, WIDTH, TOKENS>
{
    /// The bytes by which each pointer moves for 32 columns.
    const STRIDES: [usize; GROUPS as usize + 4] = {
        let mut strides = [size_of::<Group>(); _];
        strides[UNUSED as usize] = 0;
        (strides[BUNDLES as usize], strides[SCALES as usize]) = match F::SUB_SCALED {
            true => (2 * STRIPS * Map::<F>::BUNDLE, 8 * 32 / F::SUB_LEN),
            false => (Map::<F>::BYTES, Map::<F>::BYTES),
        };
        strides
    };
    const PARTS: &[Part; 3] =
        &placement::place(Program::new::<F>(IN_ORDER, WIDTH, TOKENS), Self::STRIDES);

    #[target_feature(enable = "dotprod")]
    unsafe fn multiply(task: &Task<*const u8>) {
        let ahead = (!IN_ORDER && task.cpu.prefetches()).then_some(PREFETCH_BYTES);
        let places = |block: *const u8, first: usize| {
            let bundles = block.wrapping_add(Map::<F>::QUANTS_AT + first / 8 * Map::<F>::BUNDLE);
            (bundles, block.wrapping_add(first * Map::<F>::SCALE_BYTES))
        };
        // SAFETY: the driver vouches for `blocks` blocks of a tile and for as many groups of each token.
        unsafe {
            if const { F::SUB_SCALED } {
                inlining!(over_blocks::<F, WIDTH, TOKENS>(task), |_, first, block, groups| {
                    let mut room = SubScales::new();
                    let sub_scales = room.read::<F, WIDTH>(block, first, ahead);
                    let ((bundles, head), mut sums) =
                        (places(block, first), [[splat(0); WIDTH]; TOKENS]);
                    Self::run(&mut sums, bundles, sub_scales, groups, 8, ahead);
                    *groups = groups.map(|group| group.add(8 * size_of::<Group>()));
                    let sub_mins = sub_scales.wrapping_add(8 * F::SHAPE.sub_scales.places.len());
                    long_block_terms::<F, _, _>(sums, head, sub_mins, groups)
                });
            } else {
                inlining!(over_strips::<WIDTH, TOKENS>(task), |totals, first, groups| {
                    let (bundles, head) = places(task.weights, first);
                    Self::run(totals, bundles, head, &groups, task.blocks, ahead);
                });
            }
        }
    }

    /// Runs the program over `rounds` times 32 columns, which is at least once.
    ///
    /// # Safety
    ///
    /// The CPU has the dot product, and each pointer is valid for that many strides.
    #[inline(always)]
    unsafe fn run(
        results: &mut Grid<WIDTH, TOKENS>,
        bundles: *const u8,
        scales: *const u8,
        groups: &[*const u8; TOKENS],
        rounds: usize,
        ahead: Option<usize>,
    ) {
        let mut registers = Registers { vectors: [splat(0); _], pointers: [bundles; _] };
        let mut point = |name: Name, first: *const u8| {
            registers.pointers[usize::from(name)] =
                first.wrapping_sub(Self::STRIDES[usize::from(name)]);
        };
        point(BUNDLES, bundles);
        point(SCALES, scales);
        (0..TOKENS).for_each(|token| point(GROUPS + token as Name, groups[token]));

        let mut set = |name: Name, vector| registers.vectors[usize::from(name)] = vector;
        set(SIXTEEN, constant(16));
        set(LOW_NIBBLES, constant(0x0f0f_0f0f));
        // SAFETY: the table has 16 bytes.
        set(TABLE, unsafe { const { &F::TABLE }.as_ptr().cast::<Register>().read_unaligned() });
        let least = constant(LEAST_F32_SCALE.to_bits());
        set(SCALE_LIMIT, if F::BYTE_SCALE { byte_scales::limit::<F>() } else { least });
        set(SCALE_FACTOR, constant(byte_scales::UE4M3_FACTOR.to_bits()));
        set(ZERO_POINTS, constant(Map::<F>::zero_point(0).cast_unsigned()));
        set(ZERO_POINTS + 1, constant(Map::<F>::zero_point(1).cast_unsigned()));
        set(START_OF_WHOLE_BYTES, constant(start_of_whole_bytes::<F>().cast_unsigned()));
        (0..WIDTH * TOKENS).for_each(|at| set(RESULTS + at as Name, results.as_flattened()[at]));

        // SAFETY: passed on from the caller. Only an in-order core's `ROUND` reads the next 32 columns.
        unsafe {
            Self::issue::<LEAD_IN>(&mut registers);
            for _ in usize::from(IN_ORDER)..rounds {
                if let Some(ahead) = ahead {
                    let later = registers.pointers[usize::from(BUNDLES)].wrapping_add(ahead);
                    prefetch_lines::<F, WIDTH>(later, 0..9);
                }
                Self::issue::<ROUND>(&mut registers);
            }
            if const { IN_ORDER } {
                Self::issue::<LAST_ROUND>(&mut registers);
            }
        }
        update(results, |_, token, v| registers.vectors[usize::from(RESULTS) + token * WIDTH + v]);
    }

    #[inline(always)]
    unsafe fn issue<const PART: usize>(registers: &mut Registers) {
        unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19] {
            if const { AT * CHUNK < Self::PARTS[PART].len } {
                // SAFETY: passed on from the caller.
                unsafe { Self::issue_chunk::<PART, AT>(registers) };
            }
        });
    }

    #[inline(always)]
    unsafe fn issue_chunk<const PART: usize, const AT: usize>(registers: &mut Registers) {
        let ops = const { &Self::PARTS[PART].chunks[AT] };
        // SAFETY: passed on from the caller.
        unroll!(OP in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] { unsafe { registers.issue(ops[OP]) } });
    }
}
