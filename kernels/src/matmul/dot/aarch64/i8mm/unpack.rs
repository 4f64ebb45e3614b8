//! Where the `i8mm` loops find their quants: in a tile's bundles, or in raw rows.

use core::marker::PhantomData;

use super::squares::{QuantSource, Stage};
use crate::matmul::dot::shape::DotFormat;
use crate::matmul::dot::tile::{Octets, Piece, TileMap, pieces};
use crate::simd::aarch64::in_order::*;

/// A signed quant stays at the top of its byte, which saves a shift. Sums are then 2^this too large.
pub(super) const fn left_shift<F: DotFormat>() -> usize {
    if F::SHAPE.quants.zero_point() == 0 { 0 } else { 8 - F::BITS }
}

pub(super) struct Bundles<F, const WIDTH: usize> {
    start: *const u8,
    stored: [Stage; WIDTH],
    format: PhantomData<F>,
}

impl<F: DotFormat, const WIDTH: usize> Bundles<F, WIDTH> {
    /// The quant vectors that a stage takes from each bundle.
    const EACH: usize = 8 / WIDTH;

    /// To load from it, `start` has to be at `WIDTH` bundles.
    #[inline(always)]
    pub fn new(start: *const u8) -> Self {
        Self { start, stored: [[splat(0); 8]; WIDTH], format: PhantomData }
    }

    /// The stored vectors that the quants before this one need.
    const fn needed(quant: usize) -> usize {
        let (mut count, mut at) = (0, 0);
        while at < 3 * quant {
            let piece = pieces(F::BITS, at / 3)[at % 3];
            if piece.width != 0 && piece.vector >= count {
                count = piece.vector + 1;
            }
            at += 1;
        }
        count
    }

    /// Whether the stage from octet `first` on is the first to need a stored vector.
    const fn first_needs(first: usize, vector: usize) -> bool {
        let end = (2 * first + Self::EACH - 1) % 8 + 1;
        Self::needed(2 * first) <= vector && vector < Self::needed(end)
    }

    /// The pieces of vector `at` of the stage from octet `first` on. The octet wraps, because
    /// stages that never run are compiled too.
    const fn pieces(first: usize, at: usize) -> [Piece; 3] {
        pieces(F::BITS, 2 * ((first + at / (2 * WIDTH) % (4 / WIDTH)) % 4) + at % 2)
    }

    /// How far left a piece moves, to its place in a quant at the top of a byte.
    const fn lift(piece: Piece) -> usize {
        (16 - F::BITS + piece.position as usize - piece.shift as usize) % 8
    }

    /// Step `STEP` of making vector `AT` of a stage: up to three for the pieces, then the finish.
    #[inline(always)]
    fn step<const FIRST: usize, const STEP: usize, const AT: usize>(
        &self,
        quant: Register,
    ) -> Register {
        let stored =
            self.stored[AT / 2 % WIDTH][const { Self::pieces(FIRST, AT)[STEP % 3].vector }];
        // SAFETY: ARMv8.0 instructions that touch only these registers, and a load of the table.
        unsafe {
            match const { Self::kind(Self::pieces(FIRST, AT), STEP) } {
                NONE => quant,
                WHOLE => stored,
                LOW_BITS => and(stored, splat(const { 0xff >> (8 - F::BITS) })),
                RAISE => shift!(shl, stored, Self::lift(Self::pieces(FIRST, AT)[0])),
                INSERT => shift!(sli, quant, stored, Self::lift(Self::pieces(FIRST, AT)[STEP % 3])),
                MASK => and(quant, splat(const { 0xff << (8 - F::BITS) })),
                LOWER => shift!(ushr, quant, 8 - F::BITS % 8),
                TOP => shift!(ushr, stored, 8 - F::BITS % 8),
                _ => {
                    look_up(const { &F::TABLE }.as_ptr().cast::<Register>().read_unaligned(), quant)
                }
            }
        }
    }

    const fn kind(pieces: [Piece; 3], step: usize) -> u8 {
        let (first, signed) = (pieces[0], left_shift::<F>() != 0);
        let (on_top, at_bottom) = (Self::lift(first) == 0, first.shift == 0);
        let direct = !signed && pieces[1].width == 0 && (on_top || at_bottom);
        match step {
            0 if F::BITS == 8 || signed && on_top => WHOLE,
            0 if direct && on_top => TOP,
            0 if direct => LOW_BITS,
            0 => RAISE,
            1 | 2 if pieces[step].width != 0 => INSERT,
            3 if F::HAS_TABLE => LOOK_UP,
            3 if signed && !at_bottom => MASK,
            3 if !signed && !direct => LOWER,
            _ => NONE,
        }
    }
}

// The kinds of instruction. They are integers so that the compiler drops the other arms early.
const NONE: u8 = 0;
/// The stored vector as it is.
const WHOLE: u8 = 1;
const LOW_BITS: u8 = 2;
/// A stored vector's top bits, moved to the bottom.
const TOP: u8 = 3;
/// A quant's first piece, to its place at the top of a byte.
const RAISE: u8 = 4;
const INSERT: u8 = 5;
/// Clears what lies below the quant.
const MASK: u8 = 6;
const LOWER: u8 = 7;
const LOOK_UP: u8 = 8;

impl<F: DotFormat, const WIDTH: usize> QuantSource<WIDTH> for Bundles<F, WIDTH> {
    #[inline(always)]
    unsafe fn load<const FIRST: usize>(&mut self) {
        unroll!(VECTOR in [0, 1, 2, 3, 4, 5, 6, 7] {
            if const { Self::first_needs(FIRST, VECTOR) } {
                unroll!(V in [0, 1, 2, 3] {
                    if const { V < WIDTH } {
                        // SAFETY: the caller vouches for the bundles.
                        self.stored[V % WIDTH][VECTOR] = unsafe { load!(q, self.start, V * TileMap::<F, Octets>::BUNDLE + 16 * VECTOR) };
                    }
                });
            }
        });
    }

    #[inline]
    fn unpack<const FIRST: usize>(&self) -> Stage {
        let mut quants = [splat(0); 8];
        unroll!(STEP in [0, 1, 2, 3] {
            unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7] {
                if const { Self::kind(Self::pieces(FIRST, AT), STEP) != NONE } {
                    quants[AT] = self.step::<FIRST, STEP, AT>(quants[AT]);
                }
            });
        });
        quants
    }
}

/// Raw blocks of an f16 and 32 signed bytes. Pairing two rows takes an operation for each vector.
pub(super) struct Rows<const WIDTH: usize> {
    pub blocks: [[*const u8; 4]; WIDTH],
    pub loaded: Stage,
}

impl<const WIDTH: usize> QuantSource<WIDTH> for Rows<WIDTH> {
    #[inline(always)]
    unsafe fn load<const FIRST: usize>(&mut self) {
        let rows = self.blocks.as_flattened();
        // SAFETY: the caller vouches for the blocks.
        self.loaded = each(|at| unsafe {
            match at / rows.len() {
                0 => load!(q, rows[at], 2 + 8 * FIRST),
                _ => load!(q, rows[at % rows.len()], 18),
            }
        });
    }

    #[inline(always)]
    fn unpack<const FIRST: usize>(&self) -> Stage {
        let mut quants = self.loaded;
        for (at, &[first, second]) in self.loaded.as_chunks().0.iter().enumerate() {
            let even = at / (2 * WIDTH) * 4 * WIDTH + at % (2 * WIDTH);
            quants[even] = low_halves(first, second);
            quants[even + 2 * WIDTH] = high_halves(first, second);
        }
        quants
    }
}
