//! Unpacking 32 columns of quants to signed bytes on `neon`, a few instructions in each gap between multiplies.
//! The `dotprod` loops take the same [`chain`]s, and schedule them in their own way.
//!
//! A vector of quants is made from its [`pieces`] by a chain of up to four instructions:
//!
//! ```text
//! one piece, at the top of its byte      sshr
//! any other                              shl, then sli for each further piece, then sshr
//! a nibble that indexes a table          ushr or and, then tbl
//! ```
//!
//! [`schedule`] lays the chains out while the crate compiles. Vector `n` of the 16 is finished in gap `n +
//! 3`, well before its multiplies, and each earlier instruction of its chain comes one gap before the next.
//! So no instruction waits for a result.

use core::marker::PhantomData;

use crate::matmul::dot::shape::DotFormat;
use crate::matmul::dot::tile::{STRIPS, pieces};
use crate::simd::aarch64::in_order::*;

/// The gaps that come before the first multiply.
pub(super) const START: usize = 6;

/// Quants for `WIDTH` vectors of rows, which is one strip or two.
pub(super) struct Unpacker<F, const WIDTH: usize> {
    bundles: *const u8,
    stored: [[Register; 16]; STRIPS],
    quants: [[Register; 16]; STRIPS],
    format: PhantomData<F>,
}

/// One instruction for each strip.
#[derive(Clone, Copy)]
pub(super) struct Op {
    pub kind: u8,
    /// The quant vector that it works on.
    quant: usize,
    /// The stored vector that it reads.
    pub vector: usize,
    pub shift: usize,
}

// The kinds of instruction. They are integers because the compiler drops the dead arms of a match on a
// constant integer before it generates any code, but not those of a match on an enum.
const NONE: u8 = 0;
const LOAD: u8 = 1;
/// The stored vector as it is.
pub(super) const WHOLE: u8 = 2;
/// A stored vector's top bits, with their sign.
pub(super) const TOP: u8 = 3;
/// The quant that is now at the top, with its sign.
pub(super) const LOWER: u8 = 4;
/// A quant's first piece, to its place at the top of a byte.
pub(super) const RAISE: u8 = 5;
pub(super) const HIGH_NIBBLE: u8 = 6;
pub(super) const LOW_NIBBLE: u8 = 7;
pub(super) const INSERT: u8 = 8;
pub(super) const LOOK_UP: u8 = 9;

const NOTHING: Op = Op { kind: NONE, quant: 0, vector: 0, shift: 1 };

/// Whether a byte of two 4-bit quants is multiplied whole, which saves a mask. The byte is `16 × high +
/// low`, so the sum for the low quants is the sum for the bytes less 16 times the sum for the high ones.
/// That is exact even where a lane wraps.
pub(super) const fn shares_bytes<F: DotFormat>() -> bool {
    F::BITS == 4 && !F::HAS_TABLE
}

/// The bytes from the first strip's first bundle to one of the stored vectors of a strip's two.
pub(super) const fn offset(bits: usize, strip: usize, vector: usize) -> usize {
    16 * ((vector / bits * STRIPS + strip) * bits + vector % bits)
}

/// The instructions that make one of a strip's 16 vectors of quants, and their number.
pub(super) const fn chain(bits: usize, table: bool, quant: usize) -> ([Op; 4], usize) {
    let pieces = pieces(bits, quant % 8);
    let kinds: &[u8] = match pieces {
        _ if table && quant.is_multiple_of(2) => &[HIGH_NIBBLE, LOOK_UP],
        _ if table => &[LOW_NIBBLE, LOOK_UP],
        _ if bits == 8 || bits == 4 && quant % 2 == 1 => &[WHOLE],
        [_, _, third] if third.width != 0 => &[RAISE, INSERT, INSERT, LOWER],
        [_, second, _] if second.width != 0 => &[RAISE, INSERT, LOWER],
        [only, ..] if only.shift + only.width != 8 => &[RAISE, LOWER],
        _ => &[TOP],
    };
    let (mut ops, mut at) = ([NOTHING; 4], 0);
    while at < kinds.len() {
        let piece = pieces[if matches!(kinds[at], INSERT) { at } else { 0 }];
        let shift = (16 - bits + piece.position as usize - piece.shift as usize) % 8;
        ops[at] = Op { kind: kinds[at], quant, vector: quant / 8 * bits + piece.vector, shift };
        at += 1;
    }
    (ops, kinds.len())
}

/// What is done in each gap.
const fn schedule(bits: usize, table: bool, width: usize) -> [[Op; 9]; START + 16] {
    let mut gaps = [[NOTHING; 9]; START + 16];
    let (mut filled, mut loaded, mut quant) = ([0; START + 16], 0, 0);
    while quant < 16 {
        let (chain, len) = chain(bits, table, quant);
        let mut at = 0;
        while at < len {
            // A byte's two nibbles are parted in the same gap, because a quick `and` would wait behind a
            // slow `tbl`.
            let op = chain[at];
            let time = quant + 4 + at - len - (op.kind == LOW_NIBBLE) as usize;
            // A load among arithmetic stalls an in-order core. So where the registers allow, all the loads
            // of a bundle come together, one gap before the first of them is needed.
            let together =
                if !table && matches!((bits, width), (3, 4) | (4, 2) | (5, _)) { bits } else { 1 };
            while loaded < (op.vector + 1).next_multiple_of(together) {
                let time = time - (bits != 8) as usize;
                gaps[time][filled[time]] = Op { kind: LOAD, vector: loaded, ..op };
                (filled[time], loaded) = (filled[time] + 1, loaded + 1);
            }
            gaps[time][filled[time]] = op;
            (filled[time], at) = (filled[time] + 1, at + 1);
        }
        quant += 1;
    }
    gaps
}

impl<F: DotFormat, const WIDTH: usize> Unpacker<F, WIDTH> {
    const GAPS: &[[Op; 9]; START + 16] = &schedule(F::BITS, F::HAS_TABLE, WIDTH);

    /// Does all that comes before the first multiplies.
    ///
    /// # Safety
    ///
    /// `bundles` is the first strip's bundle of the first of two runs in a tile.
    #[inline(always)]
    pub unsafe fn start(bundles: *const u8) -> Self {
        let empty = [[splat(0); 16]; STRIPS];
        let mut quants = Self { bundles, stored: empty, quants: empty, format: PhantomData };
        unroll!(TIME in [0, 1, 2, 3, 4, 5] { quants.gap::<TIME>() });
        quants
    }

    /// The quants of a vector of rows. For the second of a strip, four-bit quants are the whole byte:
    /// 16 times the first's, plus its own.
    #[inline(always)]
    pub fn get(&self, step: usize, vector: usize) -> Register {
        self.quants[vector / 2][2 * step + vector % 2]
    }

    /// Not `inline(always)`: simplifying each gap by itself halves the time to compile.
    #[inline]
    pub fn gap<const TIME: usize>(&mut self) {
        unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
            if const { Self::GAPS[TIME][AT].kind != NONE } {
                self.issue::<TIME, AT>();
            }
        });
    }

    #[inline(always)]
    fn issue<const TIME: usize, const AT: usize>(&mut self) {
        let op = const { Self::GAPS[TIME][AT] };
        unroll!(STRIP in [0, 1] {
            if const { 2 * STRIP < WIDTH } {
                let (stored, quant) = (&mut self.stored[STRIP][op.vector], &mut self.quants[STRIP][op.quant]);
                // SAFETY: ARMv8.0 instructions that touch only these registers, and loads of the
                // table and of the bundles that the caller of `start` vouched for.
                unsafe {
                    match const { Self::GAPS[TIME][AT].kind } {
                        LOAD => *stored = load!(q, self.bundles, offset(F::BITS, STRIP, Self::GAPS[TIME][AT].vector)),
                        WHOLE => *quant = *stored,
                        TOP => *quant = shift!(sshr, *stored, 8 - F::BITS % 8),
                        RAISE => *quant = shift!(shl, *stored, Self::GAPS[TIME][AT].shift),
                        INSERT => *quant = shift!(sli, *quant, *stored, Self::GAPS[TIME][AT].shift),
                        LOWER => *quant = shift!(sshr, *quant, 8 - F::BITS % 8),
                        HIGH_NIBBLE => *quant = shift!(ushr, *stored, 4),
                        LOW_NIBBLE => *quant = and(*stored, splat(15)),
                        _ => *quant = look_up(const { &F::TABLE }.as_ptr().cast::<Register>().read_unaligned(), *quant),
                    }
                }
            }
        });
    }
}
