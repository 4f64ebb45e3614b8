//! The dot kernels on AArch64. A lane is a row, and a [tile](super::tile) is two strips of eight rows.
//!
//! ```text
//! for each block of the tile:
//!     for each 32 columns:
//!         for each step of four columns:
//!             quants = the step's vectors, as signed bytes                     `unpack`, shared by the tokens
//!             for each token: accumulator += quants · four activations         `schedule`
//!         sum += accumulator × sub-block scale                                 `sums`
//!     for each token: total += (sum × block scale − mins × block min) × activation scale
//! ```
//!
//! An in-order core stalls on a result that is not ready, so the instructions are issued in the order in
//! which they are written, and each stage covers four to eight independent vectors before the next one uses
//! them.
//!
//! One *pass* runs this loop for `WIDTH` vectors of rows and `TOKENS` tokens. The registers hold the whole
//! tile for a token or two. With more tokens, each strip takes a pass of its own.

mod activations;
pub(crate) mod i8mm;
mod raw;
pub(crate) mod rounding;
mod schedule;
mod sums;
mod unpack;

use core::array;
use core::mem::MaybeUninit;

use super::rounding::{Group, LongGroup, backend as reading};
use super::shape::DotFormat;
use super::tile::{Pairs, STRIPS, TileMap};
use crate::matmul::backend::{Backend, Task};
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use crate::simd::{Isa, enter, inlining};
use schedule::{Quads, Schedule};
use sums::{Sums, unpack_sub_scales};

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 640;

/// A vector for each four rows of each token.
pub(crate) type Grid<const WIDTH: usize, const TOKENS: usize> = [[Register; WIDTH]; TOKENS];

pub(super) const fn neon<F: DotFormat>() -> Backend {
    // Quants that fill a byte need 32-bit accumulators beside the 16-bit ones, so fewer tokens fit.
    let tiles = TileMap::<F, Pairs>::with(match (F::FULL_BYTE, F::SUB_SCALED) {
        (true, false) => {
            &[packed::<F, Pairs, 4, 1>, packed::<F, Pairs, 4, 2>, packed::<F, Pairs, 2, 3>]
        }
        (true, true) => {
            &[packed::<F, Pairs, 4, 1>, packed::<F, Pairs, 2, 2>, packed::<F, Pairs, 2, 3>]
        }
        (false, _) => &[
            packed::<F, Pairs, 4, 1>,
            packed::<F, Pairs, 2, 2>,
            packed::<F, Pairs, 2, 3>,
            packed::<F, Pairs, 2, 4>,
        ],
    });
    reading::<F, Neon, Group>(tiles, raw::NEON)
}

pub(super) const fn dotprod<F: DotFormat>() -> Backend {
    let tiles = TileMap::<F, Quads>::with(&[
        packed::<F, Quads, 4, 1>,
        packed::<F, Quads, 2, 2>,
        packed::<F, Quads, 2, 3>,
        packed::<F, Quads, 2, 4>,
    ]);
    reading::<F, Neon, Group>(tiles, raw::DOTPROD)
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

/// The first eight bytes of each token's [`Group`]: its scale, and minus the sum of its quants. Each token
/// has a vector of its own, unless they are `paired`, when two share one.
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

    /// Multiplies by a token's scale if `number` is 0, and by its `minus_sum` if it is 1.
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

/// A block's share of each output: `(sum × block scale − mins) × activation scale`, where `mins` has already
/// been multiplied by the block min. That is three operations for a vector, or four with mins.
#[inline(always)]
pub(crate) fn terms<const WIDTH: usize, const TOKENS: usize>(
    mut sums: Grid<WIDTH, TOKENS>,
    to_float: impl Fn(Register) -> Register,
    block_scales: [Register; WIDTH],
    mins: Option<Grid<WIDTH, TOKENS>>,
    headers: Headers<TOKENS>,
) -> Grid<WIDTH, TOKENS> {
    update(&mut sums, |sum, _, _| to_float(sum));
    update(&mut sums, |sum, _, v| multiply(sum, block_scales[v]));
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

unsafe fn packed<F: DotFormat, E: Schedule, const WIDTH: usize, const TOKENS: usize>(
    task: &Task<*const u8>,
) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of a tile and for as many groups of
    // each token.
    unsafe {
        enter!(*E::Isa::of(task.cpu), {
            inlining!(over_tile::<WIDTH, TOKENS>(task), |totals, first, [block], groups| {
                add_block::<F, E, WIDTH, TOKENS>(totals, first, *block, groups, ahead);
                *block = block.add(TileMap::<F, E>::BYTES);
            });
        });
    }
}

#[inline(always)]
unsafe fn add_block<F: DotFormat, E: Schedule, const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    first: usize,
    block: *const u8,
    groups: &mut [*const u8; TOKENS],
    ahead: usize,
) {
    // SAFETY: the caller vouches for the tier, the block and the groups. `unpack_sub_scales` writes every
    // byte of `unpacked` that is then read.
    unsafe {
        let (strip, head) = (first / 8, block.add(first * TileMap::<F, E>::SCALE_BYTES));
        let mut bundles = block.add(TileMap::<F, E>::QUANTS_AT + strip * TileMap::<F, E>::BUNDLE);
        let mut unpacked = MaybeUninit::<[u8; STRIPS * 8 * 16]>::uninit();
        let mut sub_scales =
            block.add(TileMap::<F, E>::SUB_SCALES_AT + strip * TileMap::<F, E>::SUB_SCALE_BYTES);
        if const { F::SHAPE.sub_scales.bits() == 6 } {
            unpack_sub_scales::<F, WIDTH>(sub_scales, unpacked.as_mut_ptr().cast());
            sub_scales = unpacked.as_ptr().cast();
        }
        let mut sums = Sums::<F, WIDTH, TOKENS>::new(head, sub_scales);
        if F::SUB_SCALED && (E::PREFETCHES || ahead != 0) {
            unroll!(LINE in [0, 1, 2, 3, 4] {
                if const { 64 * LINE < TileMap::<F, E>::QUANTS_AT } {
                    prefetch::<{ 64 * LINE }>(block.wrapping_add(ahead));
                }
            });
        }
        for _ in 0..F::SHAPE.block_len / 32 {
            E::multiply(bundles, ahead, groups, &mut sums);
            bundles = bundles.wrapping_add(2 * STRIPS * TileMap::<F, E>::BUNDLE);
        }
        sums.end(totals, groups);
        if F::SUB_SCALED {
            *groups = groups.map(|group| group.add(size_of::<LongGroup<()>>()));
        }
    }
}
