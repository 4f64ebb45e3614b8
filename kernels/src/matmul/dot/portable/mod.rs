//! The portable vector body of the dot kernels. A lane is a row, and a [tile](super::tile) is two
//! vectors of rows, which share each broadcast of activations.
//!
//! ```text
//! for each block:
//!     for each four columns:
//!         quants = unpack(the tile's next bits)                  1 to 8 operations, shared by the tokens
//!         for each token:
//!             accumulator += quants · broadcast(4 activations)   1 to 4 operations; see `engine`
//!             at a sub-block's end: sum += accumulator × sub-block scale
//!     for each token: total += float(sum) × block scale × activation scale     4 operations, 7 with a min
//! ```

pub(crate) mod bytes;
pub(crate) mod engine;
mod expansion;
mod raw;
pub(crate) mod rounding;
mod scales;

use core::marker::PhantomData;
use core::mem::{MaybeUninit, offset_of};

use super::rounding::{GROUP_QUANTS, Group, LongGroup, backend as reading};
use super::shape::{DotFormat, RUN, ones};
use super::tile::{Order, TileMap, pieces, split_quarters};
use crate::matmul::backend::{Backend, Raw, Task, loops};
use crate::simd::Multiplier::BytePairs;
use crate::simd::{Integers, Portable, Vector, enter, inlining, prefetch, unroll};
use engine::{Engine, Grid, HalvesGroup, Register, SignGroup, Weights, WordGroup};

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 8192;

impl<I: Portable> Order for I {
    const ROWS: usize = I::Register::LANES;
}

pub(super) fn backend<F: DotFormat, I: Portable>(_: &I) -> &'static Backend {
    const {
        // More tokens outgrow the registers, and each then costs more. SSE's instructions overwrite an
        // operand, which takes registers for copies.
        let (tokens, raw_tokens) = match (I::Register::LANES, I::MULTIPLIER) {
            (16, _) => (if F::SUB_SCALED { 4 } else { 6 }, 8),
            (8, _) => (if Engine::<F, I>::SIGN_GROUPS { 2 } else { 4 }, 6),
            (_, BytePairs) => (3, 4),
            _ => (4, 4),
        };
        let mut tiles = TileMap::<F, I>::with(loops!(packed<F, I>, up to tokens));
        if let Some(tiles) = &mut tiles {
            tiles.expanded = expansion::loops::<F, I>();
        }
        let raw =
            Raw { rows: I::Register::LANES, mul: loops!(raw::multiply<F, I>, up to raw_tokens) };
        &match (Engine::<F, I>::WORD_PAIRS, Engine::<F, I>::SIGN_GROUPS) {
            _ if F::SUB_SCALED => rounding::long_backend::<I, false>(tiles),
            (true, _) => reading::<F, I::Narrow, WordGroup>(tiles, raw),
            _ if F::RUN_SCALED => reading::<F, I::Narrow, HalvesGroup>(tiles, raw),
            (_, true) => reading::<F, I::Narrow, SignGroup>(tiles, raw),
            _ => reading::<F, I::Narrow, Group>(tiles, raw),
        }
    }
}

/// `update!(grid, |vector, outer, inner| new)` changes each vector of a grid. A closure would have to be
/// inlined by force, or be compiled without the tier.
macro_rules! update {
    ($grid:expr, |$old:pat_param, $outer:pat_param, $inner:pat_param| $new:expr) => {
        for outer in 0..$grid.len() {
            for inner in 0..2 {
                let ($outer, $inner, $old) = (outer, inner, $grid[outer][inner]);
                $grid[outer][inner] = $new;
            }
        }
    };
}
pub(crate) use update;

/// Runs `add_block(totals, block, prepared)` over a tile. A task that resumes starts from the totals at
/// `earlier(token)`. `sizes` gives the bytes of one block of the tile, and of a token's activations for it. Captured as values, those would not be constants in the loop.
///
/// # Safety
///
/// The task has `blocks` such blocks, and two vectors of outputs for each token.
#[inline(always)]
pub(crate) unsafe fn over_tile<I: Portable, const TOKENS: usize>(
    isa: I,
    task: &Task<*const u8>,
    earlier: impl Fn(usize) -> *const f32,
    sizes: impl Fn() -> [usize; 2],
    add_block: impl Fn(&mut Grid<I, TOKENS>, *const u8, &[*const u8; TOKENS]),
) {
    // SAFETY: passed on from the caller.
    enter!(isa, unsafe {
        let [block_bytes, prepared_bytes] = sizes();
        let (mut totals, mut prepared) = ([[isa.zero(); 2]; TOKENS], [task.prepared; TOKENS]);
        if task.resume {
            update!(totals, |_, token, half| Vector::load(
                earlier(token).add(half * I::Register::LANES)
            ));
        }
        for index in 0..task.blocks {
            for (token, prepared) in prepared.iter_mut().enumerate() {
                *prepared = task.token::<u8>(token).add(index * prepared_bytes);
            }
            add_block(&mut totals, task.weights.add(index * block_bytes), &prepared);
        }
        for (token, totals) in totals.iter().enumerate() {
            totals.store(task.output(token));
        }
    });
}

/// Each of the pointers, that many bytes on.
#[inline(always)]
pub(crate) fn offset<const TOKENS: usize>(
    pointers: &[*const u8; TOKENS],
    bytes: usize,
) -> [*const u8; TOKENS] {
    let mut moved = *pointers;
    for pointer in &mut moved {
        *pointer = pointer.wrapping_add(bytes);
    }
    moved
}

unsafe fn packed<F: DotFormat, I: Portable, const TOKENS: usize>(task: &Task<*const u8>) {
    // SAFETY: passed on from the driver.
    unsafe { multiply::<F, I, false, TOKENS>(task, |token| task.output(token)) }
}

#[inline(always)]
unsafe fn multiply<F: DotFormat, I: Portable, const EXPANDED: bool, const TOKENS: usize>(
    task: &Task<*const u8>,
    earlier: impl Fn(usize) -> *const f32,
) {
    // Expanded weights are in L1 already, and it is the next group's activations that have to be fetched.
    let ahead = match EXPANDED {
        true => TOKENS * task.prepared_stride,
        false => task.cpu.prefetch_distance(PREFETCH_BYTES),
    };
    // SAFETY: the driver vouches for the tier and the task. `prepare` wrote a group for each block.
    unsafe {
        let engine = Engine::<F, I, EXPANDED>(*I::of(task.cpu), PhantomData);
        let sizes = || [Engine::<F, I, EXPANDED>::BLOCK_BYTES, Engine::<F, I>::PREPARED_BYTES];
        inlining!(
            over_tile::<I, TOKENS>(engine.0, task, earlier, sizes),
            |totals, block, prepared| engine.add_block(totals, block, prepared, ahead)
        );
    }
}

/// The methods need a block of a tile, and at `prepared` each token's activations for it.
impl<F: DotFormat, I: Portable, const EXPANDED: bool> Engine<F, I, EXPANDED> {
    #[inline(always)]
    unsafe fn add_block<const TOKENS: usize>(
        &self,
        totals: &mut Grid<I, TOKENS>,
        block: *const u8,
        prepared: &[*const u8; TOKENS],
        ahead: usize,
    ) {
        let (zero, bundle) = (self.0.zero(), Self::BUNDLE);
        let (mut sums, mut mins) = ([[zero; 2]; TOKENS], [[zero; 2]; TOKENS]);
        // SAFETY: passed on from the caller. `unpacked` is read only where it was written.
        unsafe {
            let quants = block.add(Self::QUANTS_AT);
            let fetch = |weights: *const u8, bytes, groups: &[*const u8; TOKENS]| match EXPANDED {
                true => groups.iter().for_each(|group| prefetch(group.wrapping_add(ahead), 1)),
                false => prefetch(weights.wrapping_add(ahead), bytes),
            };
            if const { F::SUB_SCALED } {
                fetch(block, Self::QUANTS_AT, &offset(prepared, 8 * Self::GROUP_BYTES));
                let mut unpacked = MaybeUninit::<[Register<I>; 8]>::uninit();
                let mut sub_scales = block.add(TileMap::<F, I>::SUB_SCALES_AT);
                if const { F::SHAPE.sub_scales.bits() == 6 && !EXPANDED } {
                    Self::unpack_sub_scales(sub_scales, unpacked.as_mut_ptr().cast());
                    sub_scales = unpacked.as_ptr().cast();
                }
                if const { Self::FOLDED } {
                    update!(sums, |_, token, _| Self::times_zero_point(Integers::broadcast(
                        prepared[token].add(offset_of!(LongGroup, minus_sum))
                    )));
                } else if const { Self::ZERO_POINT != 0 && !Self::STARTS_CENTRED } {
                    sums = self.times_activation_sums(sub_scales, prepared);
                    update!(sums, |sum, _, _| zero.sub_i32(Self::times_zero_point(sum)));
                }
                for group in 0..8 {
                    let quants = quants.add(2 * group * bundle);
                    let (pairs, mut scales) =
                        (Self::pairs(sub_scales, group * RUN / F::SUB_LEN), [[zero; 2]; 2]);
                    update!(scales, |_, run, half| Self::sub_scale(
                        pairs[half],
                        (2 * group + run) * RUN / F::SUB_LEN % 2
                    ));
                    let groups = offset(prepared, group * Self::GROUP_BYTES);
                    fetch(quants, 2 * bundle, &groups);
                    self.add_group::<0, TOKENS>(&mut sums, quants, &groups, &scales);
                }
                if const { F::HAS_MIN } {
                    let sub_mins =
                        sub_scales.add(TileMap::<F, I>::ROWS * F::SHAPE.sub_scales.places.len());
                    mins = self.times_activation_sums(sub_mins, prepared);
                }
                self.add_terms(totals, [&sums, &mins], block, prepared, 0);
            } else {
                fetch(block, Self::BLOCK_BYTES, prepared);
                update!(mins, |_, token, _| Integers::broadcast(
                    prepared[token].add(offset_of!(Group, minus_sum))
                ));
                unroll!(RUN in [0, 1] {
                    if const { RUN == 0 || F::RUN_SCALED } {
                        update!(sums, |_, token, half| match Self::start(mins[token][0], RUN) {
                            start if Self::shares_bytes(TOKENS) && half == 1 => start.add_bits(start.shift_left(4)),
                            start => start,
                        });
                        self.add_group::<RUN, TOKENS>(&mut sums, quants, prepared, &[[zero.all_i16(1); 2]; 2]);
                        self.add_terms(totals, [&sums, &mins], block, prepared, RUN);
                    }
                });
            }
        }
    }

    /// `total += (sum × block scale − mins × block min) × activation scale`, with the block's float of the number
    /// `first` as its scale.
    #[inline(always)]
    unsafe fn add_terms<const TOKENS: usize>(
        &self,
        totals: &mut Grid<I, TOKENS>,
        [sums, mins]: [&Grid<I, TOKENS>; 2],
        block: *const u8,
        prepared: &[*const u8; TOKENS],
        first: usize,
    ) {
        let zero = self.0.zero();
        // The block scales, then the block mins.
        let mut floats = [[zero; 2]; 2];
        // SAFETY: passed on from the caller.
        unsafe {
            update!(floats[..1 + usize::from(F::HAS_MIN)], |_, which, half| {
                let vector = 2 * (first + which) + half;
                scales::load::<F, _>(
                    block.add(vector * I::Register::LANES * TileMap::<F, I>::SCALE_BYTES),
                )
            });
            if const { Self::shares_bytes(TOKENS) } {
                floats[0][1] = floats[0][1].mul(zero.all(1.0 / 16.0));
            }
            update!(totals, |total, token, half| {
                let mut term = Self::finish(sums[token][half]).mul(floats[0][half]);
                if const { F::HAS_MIN } {
                    term = term.sub(mins[token][half].to_f32().mul(floats[1][half]));
                }
                total.add(term.mul(Integers::broadcast(prepared[token].add(Self::SCALE_AT))))
            });
        }
    }

    /// Makes signed bytes of a tile's sub-block scales and mins, which have six bits.
    #[inline(always)]
    unsafe fn unpack_sub_scales(stored: *const u8, unpacked: *mut Register<I>) {
        let quarter = F::SHAPE.sub_scale_count() / 8;
        for at in 0..quarter {
            // SAFETY: the caller vouches for three quarters there, and for room for four here.
            unsafe {
                let load = |part: usize| {
                    stored.cast::<Register<I>>().add(part * quarter + at).read_unaligned()
                };
                for (part, numbers) in
                    split_quarters([load(0), load(1), load(2)]).iter().enumerate()
                {
                    let zero_point = numbers.all_u8(-F::SHAPE.sub_scales.zero_point() as u8);
                    unpacked.add(part * quarter + at).write(numbers.add_i8(zero_point));
                }
            }
        }
    }

    /// Each row's `index`th pair of sub-block scales or mins, as words.
    #[inline(always)]
    unsafe fn pairs(sub_scales: *const u8, index: usize) -> [Register<I>; 2] {
        // SAFETY: the caller vouches for the unpacked scales.
        unsafe {
            let from = sub_scales.add(I::Register::BYTES * index);
            [Integers::load_i8(from), Integers::load_i8(from.add(I::Register::BYTES / 2))]
        }
    }

    /// The sum over the sub-blocks of a scale or a min times the sum of its activations.
    #[inline(always)]
    unsafe fn times_activation_sums<const TOKENS: usize>(
        &self,
        sub_scales: *const u8,
        prepared: &[*const u8; TOKENS],
    ) -> Grid<I, TOKENS> {
        let mut totals = [[self.0.zero(); 2]; TOKENS];
        for index in 0..128 / F::SUB_LEN {
            // SAFETY: passed on from the caller. The sums follow the eight groups, whatever their kind.
            unsafe {
                let pairs = Self::pairs(sub_scales, index);
                update!(totals, |total, token, half| {
                    let long = &*prepared[token].add(8 * Self::GROUP_BYTES).cast::<LongGroup<()>>();
                    let sums = long.sums(F::SUB_LEN).as_ptr().add(2 * index);
                    self.0.add_word_dots(total, [pairs[half], Integers::broadcast(sums.cast())])
                });
            }
        }
        totals
    }

    /// Adds the products of 32 columns, which are two bundles, times the scales of their two runs. If each run has
    /// a float scale, it takes only the run `ONLY`.
    #[inline(always)]
    unsafe fn add_group<const ONLY: usize, const TOKENS: usize>(
        &self,
        sums: &mut Grid<I, TOKENS>,
        bundles: *const u8,
        groups: &[*const u8; TOKENS],
        scales: &[[Register<I>; 2]; 2],
    ) {
        let mut accumulators = [[self.0.zero(); 2]; TOKENS];
        unroll!(STEP in [0, 1, 2, 3, 4, 5, 6, 7] {
            // SAFETY: passed on from the caller.
            if const { !F::RUN_SCALED || STEP / 4 == ONLY } { unsafe {
                let bundle = bundles.add(STEP / 4 * Self::BUNDLE);
                let mut weights = if const { EXPANDED } {
                    let vectors = bundle.cast::<Register<I>>().add(2 * (STEP % 4));
                    let quants = [vectors.read(), vectors.add(1).read()];
                    match Self::WORD_PAIRS {
                        true => [Self::weights(quants[0]), Self::weights(quants[1])],
                        false => [[quants[0]; 2], [quants[1]; 2]],
                    }
                } else {
                    self.unpack::<{ STEP % 4 }>(bundle)
                };
                if const { Self::shares_bytes(TOKENS) } {
                    weights[1][0] = I::Register::read(bundle.add(STEP % 4 * I::Register::BYTES));
                }
                if const { Self::STARTS_CENTRED && (4 * STEP).is_multiple_of(F::SUB_LEN) } {
                    update!(accumulators, |_, token, _| Self::centred_start(groups[token], STEP / 4));
                }
                let into = if const { Self::STEPS == 0 } { &mut *sums } else { &mut accumulators };
                self.steps(into, &weights, &scales[STEP / 4], groups, GROUP_QUANTS + 4 * STEP);
                if const { Self::shares_bytes(TOKENS) && STEP == 7 } {
                    for [first, second] in into { *second = second.sub_i32(*first); }
                }
                if const { Self::STEPS != 0 && (STEP + 1).is_multiple_of(Self::STEPS) } {
                    self.empty(sums, &mut accumulators, &scales[STEP / 4]);
                }
            } }
        });
    }

    /// Adds the accumulators times their sub-block scales to the sums, and zeroes them.
    #[inline(always)]
    fn empty<const TOKENS: usize>(
        &self,
        sums: &mut Grid<I, TOKENS>,
        accumulators: &mut Grid<I, TOKENS>,
        scales: &[Register<I>; 2],
    ) {
        let isa = self.0;
        enter!(isa.shared(), {
            update!(sums, |sum, token, half| Self::add_scaled(
                sum,
                accumulators[token][half],
                scales[half]
            ));
            *accumulators = [[isa.zero(); 2]; TOKENS];
        });
    }

    /// The weights of one of a bundle's four steps, for both halves of the tile. Each piece of a quant costs
    /// a shift, a mask and an `or`, at most.
    #[inline(always)]
    unsafe fn unpack<const STEP: usize>(&self, bundle: *const u8) -> [Weights<I>; 2] {
        let isa = self.0;
        enter!(isa.shared(), {
            let mut quants = [isa.zero(); 2];
            unroll!(AT in [0, 1, 2, 3, 4, 5] {
                let piece = const { pieces(F::BITS, 2 * STEP + AT / 3)[AT % 3] };
                if const { pieces(F::BITS, 2 * STEP + AT / 3)[AT % 3].width != 0 } {
                    // SAFETY: the caller vouches for the bundle.
                    let mut bits = unsafe { I::Register::read(bundle.add(piece.vector * I::Register::BYTES)) };
                    let by = piece.position as i32 - piece.shift as i32;
                    bits = if by > 0 { bits.shift_left(by as u32) } else { bits.shift_right(-by as u32) };
                    quants[AT / 3] = quants[AT / 3].or_bits(bits.and_bits(bits.all_u8(ones(piece.width) << piece.position)));
                }
            });
            [Self::weights(quants[0]), Self::weights(quants[1])]
        })
    }
}
