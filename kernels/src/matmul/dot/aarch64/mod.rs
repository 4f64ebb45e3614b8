//! The dot kernels on AArch64, scheduled for in-order cores: each stage runs over four to eight
//! independent vectors before the next uses them. A pass takes a whole tile for a token or two, or
//! one strip for more.

mod codes;
mod engine;
pub(crate) mod i8mm;
mod levels;
mod raw;
mod sums;

use core::array;
use core::mem::MaybeUninit;

use super::Scheme;
use super::rounding::{self, Group, group_bytes};
use super::tile::{Pairs, STRIPS, Tile};
use crate::matmul::backend::{Backend, Task};
use crate::simd::Token;
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use engine::{Engine, Quads};
use sums::{Sums, unpack_sides};

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 640;

/// A vector for each four rows of each token.
pub(crate) type Grid<const WIDTH: usize, const TOKENS: usize> = [[Register; WIDTH]; TOKENS];

pub(super) const fn neon<S: Scheme>() -> Backend {
    // Levels that fill a byte take twice the registers for their sums.
    let tiles = Tile::<S, Pairs>::with(match (S::WIDE, S::SCALED) {
        (true, false) => {
            &[packed::<S, Pairs, 4, 1>, packed::<S, Pairs, 4, 2>, packed::<S, Pairs, 2, 3>]
        }
        (true, true) => {
            &[packed::<S, Pairs, 4, 1>, packed::<S, Pairs, 2, 2>, packed::<S, Pairs, 2, 3>]
        }
        (false, _) => &[
            packed::<S, Pairs, 4, 1>,
            packed::<S, Pairs, 2, 2>,
            packed::<S, Pairs, 2, 3>,
            packed::<S, Pairs, 2, 4>,
        ],
    });
    rounding::backend::<S, Neon>(tiles, raw::NEON)
}

pub(super) const fn dotprod<S: Scheme>() -> Backend {
    let tiles = Tile::<S, Quads>::with(&[
        packed::<S, Quads, 4, 1>,
        packed::<S, Quads, 2, 2>,
        packed::<S, Quads, 2, 3>,
        packed::<S, Quads, 2, 4>,
    ]);
    rounding::backend::<S, Neon>(tiles, raw::DOTPROD)
}

/// Runs `add_block(totals, first, block, groups)` over the blocks of a tile, for the `4 × WIDTH` rows
/// from `first` on and then for any others. It has to advance the pointers.
#[inline(always)]
pub(crate) unsafe fn over_tile<const WIDTH: usize, const TOKENS: usize>(
    task: &Task<*const u8>,
    add_block: impl Fn(&mut Grid<WIDTH, TOKENS>, usize, &mut [*const u8; 1], &mut [*const u8; TOKENS]),
) {
    for first in (0..8 * STRIPS).step_by(4 * WIDTH) {
        let output = |token| task.output(token).wrapping_add(first).cast::<[Register; WIDTH]>();
        let mut totals = [[splat(0); WIDTH]; TOKENS];
        if task.resume {
            // SAFETY: the task's output has 16 values for each token.
            totals = array::from_fn(|token| unsafe { output(token).read_unaligned() });
        }
        let (mut block, mut groups) = ([task.weights], array::from_fn(|token| task.token(token)));
        for _ in 0..task.blocks {
            add_block(&mut totals, first, &mut block, &mut groups);
        }
        for (token, totals) in totals.into_iter().enumerate() {
            // SAFETY: as above.
            unsafe { output(token).write_unaligned(totals) };
        }
    }
}

/// Each token's scale, then minus the sum of its 32 levels. Tokens have a vector each, or are paired.
#[derive(Clone, Copy)]
pub(crate) struct Headers<const TOKENS: usize> {
    pub vectors: [Register; TOKENS],
    pub paired: bool,
}

impl<const TOKENS: usize> Headers<TOKENS> {
    #[inline(always)]
    pub fn apart(vectors: [Register; TOKENS]) -> Self {
        Self { vectors, paired: false }
    }

    /// Multiplies by the first or second number of a token's header.
    #[inline(always)]
    fn times(&self, floats: Register, token: usize, number: usize) -> Register {
        let (at, half) = if self.paired { (token / 2, token % 2) } else { (token, 0) };
        multiply_by_lane(floats, self.vectors[at], 2 * half + number)
    }

    #[inline(always)]
    fn into_floats(self) -> Self {
        let count = if self.paired { TOKENS / 2 } else { TOKENS };
        Self { vectors: some(count, |at| from_i32(self.vectors[at])), ..self }
    }
}

/// Each `(sum × unit − mins × min unit) × scale`. With `to_float`, that is three operations, and with
/// mins five or six.
#[inline(always)]
pub(crate) fn terms<const WIDTH: usize, const TOKENS: usize>(
    mut sums: Grid<WIDTH, TOKENS>,
    to_float: impl Fn(Register) -> Register,
    units: [Register; WIDTH],
    mins: Option<Grid<WIDTH, TOKENS>>,
    headers: Headers<TOKENS>,
) -> Grid<WIDTH, TOKENS> {
    update(&mut sums, |sum, _, _| to_float(sum));
    update(&mut sums, |sum, _, v| multiply(sum, units[v]));
    if let Some(mins) = mins {
        update(&mut sums, |term, token, v| subtract(term, mins[token][v]));
    }
    update(&mut sums, |term, token, _| headers.times(term, token, 0));
    sums
}

#[inline(always)]
pub(crate) fn add_terms<const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    terms: Grid<WIDTH, TOKENS>,
) {
    update(totals, |total, token, v| add(total, terms[token][v]));
}

/// The f16s at `from`, for as many vectors of rows.
#[inline(always)]
pub(crate) unsafe fn load_halves<const AT: usize, const WIDTH: usize>(
    from: *const u8,
) -> [Register; WIDTH] {
    let mut halves = [splat(0); WIDTH];
    unroll!(V in [0, 1, 2, 3] {
        if let Some(halves) = halves.get_mut(V) {
            // SAFETY: the caller vouches for the bytes.
            *halves = unsafe { load!(d, from, AT + 8 * V) };
        }
    });
    halves
}

unsafe fn packed<S: Scheme, E: Engine, const WIDTH: usize, const TOKENS: usize>(
    task: &Task<*const u8>,
) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of a tile and for as many groups of
    // each token.
    unsafe {
        E::Token::of(task.cpu).enter(
            #[inline(always)]
            || {
                over_tile::<WIDTH, TOKENS>(
                    task,
                    #[inline(always)]
                    |totals, first, [block], groups| {
                        add_block::<S, E, WIDTH, TOKENS>(totals, first, *block, groups, ahead);
                        *block = block.add(Tile::<S, E>::BYTES);
                    },
                );
            },
        );
    }
}

#[inline(always)]
unsafe fn add_block<S: Scheme, E: Engine, const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    first: usize,
    block: *const u8,
    groups: &mut [*const u8; TOKENS],
    ahead: usize,
) {
    // SAFETY: the caller vouches for the tier, the block and the groups. `unpack_sides` writes all of
    // the side that is then read.
    unsafe {
        let (strip, head) = (first / 8, block.add(first * Tile::<S, E>::UNIT));
        let mut bundles = block.add(Tile::<S, E>::CODES_AT + strip * Tile::<S, E>::BUNDLE);
        let mut unpacked = MaybeUninit::<[u8; STRIPS * 8 * 16]>::uninit();
        let mut side = block.add(Tile::<S, E>::SIDES_AT + strip * Tile::<S, E>::SIDE);
        if const { S::SHAPE.scales.bits() == 6 } {
            unpack_sides::<S, WIDTH>(side, unpacked.as_mut_ptr().cast());
            side = unpacked.as_ptr().cast();
        }
        let mut sums = Sums::<S, WIDTH, TOKENS>::new(head, side);
        if S::SCALED && (E::PREFETCHES || ahead != 0) {
            unroll!(LINE in [0, 1, 2, 3, 4] {
                if const { 64 * LINE < Tile::<S, E>::CODES_AT } {
                    prefetch::<{ 64 * LINE }>(block.wrapping_add(ahead));
                }
            });
        }
        for _ in 0..S::SHAPE.block_len / 32 {
            E::multiply(bundles, ahead, groups, &mut sums);
            bundles = bundles.wrapping_add(2 * STRIPS * Tile::<S, E>::BUNDLE);
        }
        sums.end(totals, groups);
        *groups = groups.map(|group| {
            group.add(group_bytes::<S>() - S::SHAPE.block_len / 32 * size_of::<Group>())
        });
    }
}
