//! The dot kernels on AArch64. A lane is a row, and a [tile](super::tile) is two strips of eight rows.
//!
//! ```text
//! for each block of the tile:
//!     for each 32 columns:
//!         for each step of four columns:
//!             quants = the step's vectors, as signed bytes                     `unpack`, shared by the tokens
//!             for each token: accumulator += quants · four activations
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

mod byte_scales;
pub(crate) mod bytes;
pub(crate) mod dotprod;
pub(crate) mod i8mm;
pub(super) mod neon;
mod raw;
pub(crate) mod rounding;
mod sums;
mod unpack;

use core::{array, ops::Range};

use super::shape::DotFormat;
use super::tile::{Pairs, STRIPS, TileMap};
use crate::matmul::backend::Task;
use crate::simd::aarch64::in_order::*;
use crate::simd::inlining;

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 640;

/// A vector for each four rows of each token.
pub(crate) type Grid<const WIDTH: usize, const TOKENS: usize> = [[Register; WIDTH]; TOKENS];

/// Runs `pass(totals, first, groups)` for the `4 × WIDTH` rows of a tile from `first` on, and then for any
/// others.
#[inline(always)]
unsafe fn over_strips<const WIDTH: usize, const TOKENS: usize>(
    task: &Task<*const u8>,
    pass: impl Fn(&mut Grid<WIDTH, TOKENS>, usize, [*const u8; TOKENS]),
) {
    for first in (0..8 * STRIPS).step_by(4 * WIDTH) {
        let output = |token| task.output(token).wrapping_add(first).cast::<[Register; WIDTH]>();
        let mut totals = [[splat(0); WIDTH]; TOKENS];
        if task.resume {
            // SAFETY: the task's output has 16 values for each token.
            totals = array::from_fn(|token| unsafe { output(token).read_unaligned() });
        }
        pass(&mut totals, first, array::from_fn(|token| task.token(token)));
        for (token, totals) in totals.into_iter().enumerate() {
            // SAFETY: as above.
            unsafe { output(token).write_unaligned(totals) };
        }
    }
}

/// [`over_strips`] with `add_block(totals, first, block, groups)` for each block. That has to advance the
/// pointers.
#[inline(always)]
pub(crate) unsafe fn over_tile<const WIDTH: usize, const TOKENS: usize>(
    task: &Task<*const u8>,
    add_block: impl Fn(&mut Grid<WIDTH, TOKENS>, usize, &mut [*const u8; 1], &mut [*const u8; TOKENS]),
) {
    // SAFETY: passed on from the caller.
    unsafe {
        inlining!(over_strips::<WIDTH, TOKENS>(task), |totals, first, mut groups| {
            let mut block = [task.weights];
            for _ in 0..task.blocks {
                add_block(totals, first, &mut block, &mut groups);
            }
        });
    }
}

/// [`over_tile`] for `terms(totals, first, block, groups)`, which are added to the totals. It has to advance
/// the groups. If each run has a scale, it adds the first run's terms itself.
///
/// Beside a block with sub-blocks there are registers for only four totals. More stay in the output.
#[inline(always)]
unsafe fn over_blocks<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    task: &Task<*const u8>,
    terms: impl Fn(
        &mut Grid<WIDTH, TOKENS>,
        usize,
        *const u8,
        &mut [*const u8; TOKENS],
    ) -> Grid<WIDTH, TOKENS>,
) {
    let bytes = TileMap::<F, Pairs>::BYTES;
    // SAFETY: passed on from the caller. The task's output has 16 values for each token.
    unsafe {
        if const { !F::SUB_SCALED || WIDTH * TOKENS <= 4 } {
            return inlining!(
                over_tile::<WIDTH, TOKENS>(task),
                |totals, first, [block], groups| {
                    let terms = terms(totals, first, *block, groups);
                    add_terms(totals, terms);
                    *block = block.add(bytes);
                }
            );
        }
        if !task.resume {
            (0..TOKENS).for_each(|token| task.output(token).write_bytes(0, 8 * STRIPS));
        }
        for first in (0..8 * STRIPS).step_by(4 * WIDTH) {
            let mut groups = array::from_fn(|token| task.token(token));
            for index in 0..task.blocks {
                let terms = terms(
                    &mut [[splat(0); WIDTH]; TOKENS],
                    first,
                    task.weights.add(index * bytes),
                    &mut groups,
                );
                let (mut totals, place) = (terms, |token, v| task.output(token).add(first + 4 * v));
                update(&mut totals, |_, token, v| load_whole(place(token, v).cast()));
                add_terms(&mut totals, terms);
                for (at, &total) in totals.as_flattened().iter().enumerate() {
                    place(at / WIDTH, at % WIDTH).cast::<Register>().write_unaligned(total);
                }
            }
        }
    }
}

/// Prefetches those of the cache lines of 32 columns whose numbers are in `lines`. The bundles of the two
/// strips alternate, so a pass over one strip skips the lines that hold only the other's.
#[inline]
fn prefetch_lines<F: DotFormat, const WIDTH: usize>(bundles: *const u8, lines: Range<usize>) {
    unroll!(LINE in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
        if const { LINE < F::BITS + !F::SUB_SCALED as usize && (WIDTH == 4 || (LINE * 4 / F::BITS).is_multiple_of(2)) }
            && lines.contains(&LINE)
        {
            prefetch::<{ 64 * LINE }>(bundles);
        }
    });
}

/// The first eight bytes of each token's group: its scale, and minus the sum of its quants. Each token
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
