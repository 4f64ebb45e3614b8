//! The dot kernels on AArch64, scheduled for in-order cores: each stage runs over four to eight
//! independent vectors before the next uses them. A pass takes a whole tile for a token or two, or
//! one strip for more.

mod codes;
mod engine;
mod raw;

use core::array;
use core::marker::PhantomData;
use core::mem::{MaybeUninit, offset_of};

use super::Scheme;
use super::rounding::{self, LEAST_F32_UNIT, LongGroup, group_layout};
use super::tile::{Pairs, STRIPS, Tile};
use crate::matmul::backend::{Backend, Task};
use crate::simd::Token;
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use engine::Engine;
pub(crate) use engine::Quads;

/// How far ahead of its reads a tile is fetched: some 150 ns of work at the speed of memory.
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

/// A block's sums, as its sub-blocks come in.
struct Subs<S, const WIDTH: usize, const TOKENS: usize> {
    sums: Grid<WIDTH, TOKENS>,
    /// The first strip's scales for the next 32 columns. The second's are a side further on.
    side: [*const u8; 1],
    scales: [Register; WIDTH],
    scheme: PhantomData<S>,
}

impl<S: Scheme, const WIDTH: usize, const TOKENS: usize> Subs<S, WIDTH, TOKENS> {
    /// Widens a sub-block's scales, in one stage after each of its last steps but one.
    #[inline(always)]
    unsafe fn fetch<const STEP: usize>(&mut self) {
        let left = (S::SUB_LEN - 4 - STEP * 4 % S::SUB_LEN) / 4;
        let before = self.scales;
        self.scales = each(|v| match (left, v % 2) {
            _ if !S::SCALED => before[v],
            // SAFETY: the caller vouches for the side.
            (3, 0) => unsafe { side_bytes::<S, STEP, 4>(self.side[0], v) },
            (2, 0) => widen_i8(before[v]),
            (1, 0) => widen_low_i16(before[v]),
            (1, 1) => widen_high_i16(before[v - 1]),
            _ => before[v],
        });
    }

    #[inline(always)]
    fn add(&mut self, sub: Grid<WIDTH, TOKENS>) {
        match S::SCALED {
            true => update(&mut self.sums, |sum, token, v| {
                multiply_add_i32(sum, sub[token][v], self.scales[v])
            }),
            false => self.sums = sub,
        }
    }
}

/// The scales or mins, for the strip of a vector of rows, of the sub-block at column `AT × STEP`.
#[inline(always)]
unsafe fn side_bytes<S: Scheme, const AT: usize, const STEP: usize>(
    side: *const u8,
    v: usize,
) -> Register {
    // SAFETY: the caller vouches for the side.
    unsafe {
        match v / 2 {
            0 => load!(d, side, AT * STEP / S::SUB_LEN * 8),
            _ => load!(d, side, (AT * STEP / S::SUB_LEN + S::SHAPE.side_len()) * 8),
        }
    }
}

/// The sum over eight sub-blocks of a scale or min times the sum of its activations, for the vectors
/// of rows that are `wanted`.
#[inline(always)]
unsafe fn times_sums<S: Scheme, const WIDTH: usize, const TOKENS: usize>(
    side: *const u8,
    sums: [Register; TOKENS],
    wanted: impl Fn(usize) -> bool,
) -> Grid<WIDTH, TOKENS> {
    let mut totals = [[splat(0); WIDTH]; TOKENS];
    let mut shorts = [[splat(0); WIDTH]; 10];
    // Each is loaded two turns ahead of its use, and widened one ahead.
    unroll!(TURN in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9] {
        for v in (0..WIDTH).step_by(2) {
            if (1..9).contains(&TURN) {
                shorts[(TURN + 9) % 10][v] = widen_i8(shorts[(TURN + 9) % 10][v]);
            }
            if TURN < 8 {
                // SAFETY: the caller vouches for the side.
                shorts[TURN][v] = unsafe { side_bytes::<S, TURN, 32>(side, v) };
            }
        }
        update(&mut totals, |total, token, v| match TURN {
            1 if wanted(v) => zero(),
            2.. if wanted(v) => {
                let shorts = shorts[(TURN + 8) % 10][v & !1];
                multiply_add_shorts::<{ (TURN + 6) % 8 }>(total, shorts, v % 2 == 1, sums[token])
            }
            _ => total,
        });
    });
    totals
}

/// Adds `(sum × unit − mins × min unit) × scale` to each total, where the scale is in the first lane
/// of the token's header. That is four operations, and with mins six or seven.
#[inline(always)]
pub(crate) fn add_terms<const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    mut sums: Grid<WIDTH, TOKENS>,
    units: [Register; WIDTH],
    mins: Option<Grid<WIDTH, TOKENS>>,
    headers: [Register; TOKENS],
) {
    update(&mut sums, |sum, _, _| from_i32(sum));
    update(&mut sums, |sum, _, v| multiply(sum, units[v]));
    if let Some(mins) = mins {
        update(&mut sums, |term, token, v| subtract(term, mins[token][v]));
    }
    update(&mut sums, |term, token, _| multiply_by_lane(term, headers[token], 0));
    update(totals, |total, token, v| add(total, sums[token][v]));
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
    let fetches = task.cpu.prefetches();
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
                        add_block::<S, E, WIDTH, TOKENS>(totals, first, *block, groups, fetches);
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
    fetches: bool,
) {
    let excess = |v: usize| Tile::<S, E>::excess(v % 2);
    let factor = |sign: i32| constant((sign * (excess(0) | excess(1))).cast_unsigned());
    let zeros = [[splat(0); WIDTH]; TOKENS];
    // SAFETY: the caller vouches for the tier, the block and the groups. `unpack_side` writes all of
    // the side that is then read.
    unsafe {
        let (strip, head) = (first / 8, block.add(first * Tile::<S, E>::UNIT));
        let mut bundles = block.add(Tile::<S, E>::CODES_AT + strip * Tile::<S, E>::BUNDLE);
        let mut unpacked = MaybeUninit::<[u8; STRIPS * 8 * 16]>::uninit();
        let mut side = block.add(Tile::<S, E>::SIDES_AT + strip * Tile::<S, E>::SIDE);
        if const { S::SHAPE.scales.bits() == 6 } {
            for strip in 0..WIDTH / 2 {
                let stored = side.add(strip * Tile::<S, E>::SIDE);
                let to = unpacked.as_mut_ptr().cast::<u8>().add(strip * Tile::<S, E>::SIDE_LEN);
                Tile::<S, E>::unpack_side(stored, to);
            }
            side = unpacked.as_ptr().cast();
        }
        let mut subs =
            Subs::<S, _, _> { sums: zeros, side: [side], scales: zeros[0], scheme: PhantomData };
        if S::SCALED && fetches {
            crate::simd::prefetch(block.wrapping_add(PREFETCH_BYTES), Tile::<S, E>::CODES_AT);
        }
        for _ in 0..S::SHAPE.block_len / 32 {
            if fetches {
                prefetch_bundles::<S, WIDTH>(bundles);
            }
            E::multiply(bundles, groups, &mut subs);
            if S::SCALED {
                bundles = bundles.add(2 * STRIPS * Tile::<S, E>::BUNDLE);
                subs.side[0] = subs.side[0].add(256 / S::SUB_LEN);
                advance::<32>(groups);
            }
        }

        let starts = groups.map(|group| group.sub(if S::SCALED { 256 } else { 0 }));
        let (mut sums, mut mins) = (subs.sums, zeros);
        if const { S::SCALED && S::MIN } {
            let of_32 = each(|token| load!(q, starts[token], offset_of!(LongGroup, sums_of_32)));
            let offsets = times_sums::<S, WIDTH, TOKENS>(side, of_32, |v| excess(v) != 0);
            update(&mut sums, |sum, token, v| match excess(v) {
                0 => sum,
                _ => multiply_add_i32(sum, offsets[token][v], factor(-1)),
            });
            mins =
                times_sums::<S, WIDTH, TOKENS>(side.add(Tile::<S, E>::SIDE_LEN / 2), of_32, |_| {
                    true
                });
        }
        let headers = each::<TOKENS>(|token| load!(d, starts[token], 0));
        let mut units = load_units::<S, WIDTH>(head);
        let mut min_units = if S::MIN { load_halves::<32, WIDTH>(head) } else { units };
        if const { !S::SCALED } {
            advance::<{ size_of::<rounding::Group>() }>(groups);
            update(&mut sums, |sum, token, v| match excess(v) {
                0 => sum,
                _ => multiply_add_by_second(sum, factor(1), headers[token]),
            });
        } else {
            *groups = starts.map(|group| group.add(group_layout::<S>().0));
        }
        if S::F32_UNIT {
            let tiny = units.map(|units| exceeds(constant(LEAST_F32_UNIT.to_bits()), units));
            units = each(|v| and_not(units[v], tiny[v]));
        } else {
            units = each(|v| from_f16(units[v]));
        }
        if S::MIN {
            min_units = each(|v| from_f16(min_units[v]));
            if S::SCALED {
                update(&mut mins, |mins, _, _| from_i32(mins));
                update(&mut mins, |mins, _, v| multiply(mins, min_units[v]));
            } else {
                let minus_sums = headers.map(from_i32);
                update(&mut mins, |_, token, v| {
                    multiply_by_lane(min_units[v], minus_sums[token], 1)
                });
            }
        }
        add_terms(totals, sums, units, S::MIN.then_some(mins), headers);
    }
}

#[inline(always)]
unsafe fn load_units<S: Scheme, const WIDTH: usize>(from: *const u8) -> [Register; WIDTH] {
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        match S::F32_UNIT {
            true => each(|v| load!(q, from.add(16 * v), 0)),
            false => load_halves::<0, WIDTH>(from),
        }
    }
}

/// Asks for the lines that a later turn through two runs will read. One strip's take every other.
#[inline(always)]
fn prefetch_bundles<S: Scheme, const WIDTH: usize>(bundles: *const u8) {
    unroll!(LINE in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
        if const { LINE < S::BITS + !S::SCALED as usize && (WIDTH == 4 || (LINE * 4 / S::BITS).is_multiple_of(2)) } {
            prefetch::<{ PREFETCH_BYTES + 64 * LINE }>(bundles);
        }
    });
}
