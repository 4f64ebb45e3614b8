//! Where the `i8mm` loops find their codes: in a tile's bundles, or in raw rows.

use core::marker::PhantomData;

use super::squares::{Codes, Stage};
use crate::matmul::dot::Scheme;
use crate::matmul::dot::shape::TABLE;
use crate::matmul::dot::tile::{Octets, Piece, Tile, pieces};
use crate::simd::aarch64::in_order::*;

/// A signed code stays at the top of its byte, which saves a shift. Sums are then 2^this too large.
pub(super) const fn raised_by<S: Scheme>() -> usize {
    if S::SHAPE.codes.offset() == 0 { 0 } else { 8 - S::BITS }
}

pub(super) struct Bundles<S, const WIDTH: usize> {
    start: *const u8,
    stored: [Stage; WIDTH],
    scheme: PhantomData<S>,
}

impl<S: Scheme, const WIDTH: usize> Bundles<S, WIDTH> {
    /// The code vectors that a stage takes from each bundle.
    const EACH: usize = 8 / WIDTH;

    /// To load from it, `start` has to be at `WIDTH` bundles.
    #[inline(always)]
    pub fn new(start: *const u8) -> Self {
        Self { start, stored: [[splat(0); 8]; WIDTH], scheme: PhantomData }
    }

    /// The stored vectors that the codes before this one need.
    const fn needed(code: usize) -> usize {
        let (mut count, mut at) = (0, 0);
        while at < 3 * code {
            let piece = pieces(S::BITS, at / 3)[at % 3];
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
        pieces(S::BITS, 2 * ((first + at / (2 * WIDTH) % (4 / WIDTH)) % 4) + at % 2)
    }

    /// How far left a piece moves, to its place in a code at the top of a byte.
    const fn lift(piece: Piece) -> usize {
        (16 - S::BITS + piece.position as usize - piece.shift as usize) % 8
    }

    /// Step `STEP` of making vector `AT` of a stage: up to three for the pieces, then the finish.
    #[inline(always)]
    fn step<const FIRST: usize, const STEP: usize, const AT: usize>(
        &self,
        code: Register,
    ) -> Register {
        let stored =
            self.stored[AT / 2 % WIDTH][const { Self::pieces(FIRST, AT)[STEP % 3].vector }];
        // SAFETY: ARMv8.0 instructions that touch only these registers, and a load of the table.
        unsafe {
            match const { Self::kind(Self::pieces(FIRST, AT), STEP) } {
                NONE => code,
                WHOLE => stored,
                LOW_BITS => and(stored, splat(const { 0xff >> (8 - S::BITS) })),
                RAISE => shift!(shl, stored, Self::lift(Self::pieces(FIRST, AT)[0])),
                INSERT => shift!(sli, code, stored, Self::lift(Self::pieces(FIRST, AT)[STEP % 3])),
                MASK => and(code, splat(const { 0xff << (8 - S::BITS) })),
                LOWER => shift!(ushr, code, 8 - S::BITS % 8),
                TOP => shift!(ushr, stored, 8 - S::BITS % 8),
                _ => look_up(TABLE.as_ptr().cast::<Register>().read_unaligned(), code),
            }
        }
    }

    const fn kind(pieces: [Piece; 3], step: usize) -> u8 {
        let (first, signed) = (pieces[0], raised_by::<S>() != 0);
        let (on_top, at_bottom) = (Self::lift(first) == 0, first.shift == 0);
        let direct = !signed && pieces[1].width == 0 && (on_top || at_bottom);
        match step {
            0 if S::BITS == 8 || signed && on_top => WHOLE,
            0 if direct && on_top => TOP,
            0 if direct => LOW_BITS,
            0 => RAISE,
            1 | 2 if pieces[step].width != 0 => INSERT,
            3 if S::TABLE => LOOK_UP,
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
/// A code's first piece, to its place at the top of a byte.
const RAISE: u8 = 4;
const INSERT: u8 = 5;
/// Clears what lies below the code.
const MASK: u8 = 6;
const LOWER: u8 = 7;
const LOOK_UP: u8 = 8;

impl<S: Scheme, const WIDTH: usize> Codes<WIDTH> for Bundles<S, WIDTH> {
    #[inline(always)]
    unsafe fn load<const FIRST: usize>(&mut self) {
        unroll!(VECTOR in [0, 1, 2, 3, 4, 5, 6, 7] {
            if const { Self::first_needs(FIRST, VECTOR) } {
                unroll!(V in [0, 1, 2, 3] {
                    if const { V < WIDTH } {
                        // SAFETY: the caller vouches for the bundles.
                        self.stored[V % WIDTH][VECTOR] = unsafe { load!(q, self.start, V * Tile::<S, Octets>::BUNDLE + 16 * VECTOR) };
                    }
                });
            }
        });
    }

    #[inline]
    fn unpack<const FIRST: usize>(&self) -> Stage {
        let mut codes = [splat(0); 8];
        unroll!(STEP in [0, 1, 2, 3] {
            unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7] {
                if const { Self::kind(Self::pieces(FIRST, AT), STEP) != NONE } {
                    codes[AT] = self.step::<FIRST, STEP, AT>(codes[AT]);
                }
            });
        });
        codes
    }
}

/// Raw blocks of an f16 and 32 signed bytes. Pairing two rows takes an operation for each vector.
pub(super) struct Rows<const WIDTH: usize> {
    pub blocks: [[*const u8; 4]; WIDTH],
    pub loaded: Stage,
}

impl<const WIDTH: usize> Codes<WIDTH> for Rows<WIDTH> {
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
        let mut codes = self.loaded;
        for (at, &[first, second]) in self.loaded.as_chunks().0.iter().enumerate() {
            let even = at / (2 * WIDTH) * 4 * WIDTH + at % (2 * WIDTH);
            codes[even] = low_halves(first, second);
            codes[even + 2 * WIDTH] = high_halves(first, second);
        }
        codes
    }
}
