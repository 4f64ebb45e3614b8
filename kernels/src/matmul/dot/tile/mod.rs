//! The packed form of the vector tiers.
//!
//! A vector holds four codes for each of its rows, and two vectors of rows make a *strip*. Four steps
//! take a strip through a run of 16 columns. Their eight vectors of codes are a *bundle*, which is
//! stored in as many vectors as a code has bits. One block of a tile is, in order:
//!
//! 1. every row's unit, then every row's min unit;
//! 2. each strip's scales and mins, its *side*. Of six-bit numbers, the first three quarters have a
//!    byte each, and the last lies in those bytes' top bits;
//! 3. for each run, each strip's bundle.
//!
//! In a [`LONG`](Order::LONG) order, a bundle is instead four rows of two runs, and each two runs have
//! a bundle for each four rows.

#[cfg_attr(target_arch = "aarch64", path = "bytes/aarch64.rs")]
#[cfg_attr(target_arch = "arm", path = "bytes/words.rs")]
#[cfg_attr(target_arch = "x86_64", path = "bytes/x86.rs")]
mod bytes;
mod pack;

use core::marker::PhantomData;

use super::Scheme;
use crate::matmul::backend::{Task, Tiles};
#[cfg(target_arch = "x86_64")]
use bytes::Bytes;
use pack::Plan;

/// ARM multiplies signed bytes, which one shift makes of a byte's top bits. x86 multiplies unsigned
/// ones, which one mask makes of its bottom bits.
const ARM: bool = !cfg!(target_arch = "x86_64");
/// The strips in a tile. One is too little work for an in-order core.
pub(super) const STRIPS: usize = if ARM { 2 } else { 1 };
/// How many of a row's scales lie together. x86 multiplies them in pairs.
const SIDE_RUN: usize = if ARM { 1 } else { 2 };

type Places = [[(u8, u8); 8]; 4];

/// An [`Order`]'s table, from a formula.
macro_rules! places {
    (|$row:ident, $pair:ident| $place:expr) => {{
        let (mut places, mut at) = ([[(0, 0); 8]; 4], 0u8);
        while at < 32 {
            let ($row, $pair) = (at / 8, at % 8);
            places[$row as usize][$pair as usize] = $place;
            at += 1;
        }
        places
    }};
}

/// A tier's arrangement of a bundle.
pub(crate) trait Order {
    /// The rows in a vector.
    const ROWS: usize;
    /// Whether a bundle is the four steps of one run and then those of the next, for the same rows.
    const LONG: bool = false;

    /// For one of four neighbouring rows and one of a run's eight pairs of columns: the step, and
    /// which pair of bytes it is among those rows' eight. By default, as a dot instruction wants it,
    /// each row has a 32-bit lane and each step takes four columns.
    const PLACES: Places = places!(|row, pair| (pair / 2, 2 * row + pair % 2));
}

/// For NEON without a dot instruction.
///
/// Each half of a vector holds two columns for each of its rows, so that two widening multiplies
/// and a pairwise add leave one row per lane. The rows take *different* pairs of columns, and so
/// meet 16 activations just as they lie, with no broadcast. The next three steps bring each row its
/// other pairs: they swap the activations' neighbouring pairs (`rev32.16`), then their neighbouring
/// fours (`rev64.32`), then the pairs again. That visits them in the order of a Gray code.
#[cfg(not(target_arch = "x86_64"))]
pub(super) struct Pairs;

#[cfg(not(target_arch = "x86_64"))]
impl Order for Pairs {
    const ROWS: usize = 4;
    const PLACES: Places = places!(|row, pair| {
        let turned = (pair ^ row) % 4;
        (turned ^ (turned >> 1), pair / 4 * 4 + row)
    });
}

/// For `smmla`: each half of a vector holds eight columns of a row. The even steps have the first two
/// of four rows, and the odd steps the others.
#[cfg(target_arch = "aarch64")]
pub(super) struct Octets;

#[cfg(target_arch = "aarch64")]
impl Order for Octets {
    const ROWS: usize = 4;
    const LONG: bool = true;
    const PLACES: Places = places!(|row, pair| (pair / 4 * 2 + row / 2, row % 2 * 4 + pair % 4));
}

/// Some of a code's bits, in one of the bundle's stored vectors.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub vector: usize,
    pub shift: u8,
    /// Zero if the code has no such piece.
    pub width: u8,
    /// Their place in the code.
    pub position: u8,
}

/// The pieces of a code vector, the least significant first. In a bundle that is not long, it is
/// number `2 × step + v`, where `v` is its vector of rows. The later codes are made of what the earlier leave over, in such a way that
/// NEON joins them with one `sli` for each piece. On x86 each byte is laid out in mirror image.
pub(super) const fn pieces(bits: usize, code: usize) -> [Piece; 3] {
    const NONE: (usize, usize, usize) = (0, 0, 0);
    let parts = match (bits, code) {
        (4, _) => [(code / 2, 4 - code % 2 * 4, 4), NONE, NONE],
        (3, 3..6) => [(code - 3, 2, 3), NONE, NONE],
        (3, 6..) => [(0, 7 - code, 1), (code - 5, 0, 2), NONE],
        (5, 5..7) => [(2 * code - 10, 1, 2), (2 * code - 9, 0, 3), NONE],
        (5, 7) => [(0, 0, 1), (2, 0, 1), (4, 0, 3)],
        (6, 6..) => [(3 * code - 18, 0, 2), (3 * code - 17, 0, 2), (3 * code - 16, 0, 2)],
        _ => [(code, 8 - bits, bits), NONE, NONE],
    };
    let mut pieces = [Piece { vector: 0, shift: 0, width: 0, position: 0 }; 3];
    let (mut at, mut position) = (0, 0);
    while at < 3 && parts[at].2 != 0 {
        let (vector, shift, width) = parts[at];
        let shift = if ARM { shift } else { 8 - shift - width } as u8;
        pieces[at] = Piece { vector, shift, width: width as u8, position };
        (at, position) = (at + 1, position + width as u8);
    }
    pieces
}

/// Where things lie in one block of a tile.
pub(super) struct Tile<S, O>(PhantomData<(S, O)>);

impl<S: Scheme, O: Order> Tile<S, O> {
    pub const STRIP_ROWS: usize = 2 * O::ROWS;
    pub const ROWS: usize = STRIPS * Self::STRIP_ROWS;
    pub const BYTES: usize = Self::ROWS * S::BLOCK_BYTES;
    /// The bytes of one row's unit.
    pub const UNIT: usize = if S::F32_UNIT { 4 } else { 2 };
    pub const SIDES_AT: usize = Self::ROWS * S::SHAPE.units.span().1;
    /// The bytes of one strip's side.
    pub const SIDE: usize = Self::STRIP_ROWS * S::SHAPE.side_bytes();
    /// The numbers in it.
    #[cfg(target_arch = "x86_64")]
    pub const SIDE_LEN: usize = Self::STRIP_ROWS * S::SHAPE.side_len();
    pub const CODES_AT: usize = Self::SIDES_AT + STRIPS * Self::SIDE;
    pub const VECTOR: usize = 4 * O::ROWS;
    pub const BUNDLE: usize = S::BITS * Self::VECTOR;

    const PLAN: Plan = Plan {
        shape: &S::SHAPE,
        places: &O::PLACES,
        lanes: O::ROWS,
        long: O::LONG,
        bytes: S::BLOCK_BYTES,
        flips: [Self::flip(0), Self::flip(1)],
        add_to_side: pack::add_to_side::<S>,
    };

    pub const fn with(mul: &'static [unsafe fn(&Task<*const u8>)]) -> Option<Tiles> {
        Some(Tiles {
            rows: Self::ROWS,
            write_row: |blocks, row, tile| const { &Self::PLAN }.write_row(blocks, row, tile),
            read_row: |tile, row, blocks| const { &Self::PLAN }.read_row(tile, row, blocks),
            write_tile: Some(|_, raw, tile| {
                let write = const {
                    match S::BITS {
                        3 => Plan::write_tile::<3>,
                        4 => Plan::write_tile::<4>,
                        5 => Plan::write_tile::<5>,
                        6 => Plan::write_tile::<6>,
                        _ => Plan::write_tile::<8>,
                    }
                };
                write(const { &Self::PLAN }, raw, tile);
            }),
            mul,
        })
    }

    /// What is added to the codes of a strip's `v`th vector of rows, modulo their range. On ARM it
    /// centres them, as a shift extends their sign. The low nibble of a byte is never shifted out.
    /// A long bundle's codes become their levels, whatever those are.
    const fn flip(v: usize) -> u8 {
        if O::LONG {
            return S::SHAPE.codes.offset() as u8;
        }
        let centred = ARM && !S::WIDE && (S::BITS != 4 || v == 0);
        if centred { 1 << (S::BITS - 1) } else { 0 }
    }

    /// By how much what ARM multiplies exceeds a weight's level. If it is not zero for both vectors
    /// of rows, it is the same.
    #[cfg(not(target_arch = "x86_64"))]
    pub const fn excess(v: usize) -> i32 {
        S::SHAPE.codes.offset() - Self::flip(v) as i32
    }

    /// Makes signed bytes of a strip's side of six-bit numbers.
    ///
    /// # Safety
    ///
    /// `stored` is such a side, and `side` has room for its numbers.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn unpack_side(stored: *const u8, side: *mut u8) {
        let quarter = Self::SIDE_LEN / 4;
        for at in (0..quarter).step_by(16) {
            // SAFETY: the caller vouches for three quarters there, and for four here.
            unsafe {
                let load = |part: usize| {
                    Bytes::load(core::slice::from_raw_parts(stored.add(part * quarter + at), 16))
                };
                let numbers = Bytes::unpack_quarters([load(0), load(1), load(2)]);
                for (part, numbers) in numbers.into_iter().enumerate() {
                    let levels = numbers.subtract(Bytes::splat(S::SHAPE.scales.offset() as u8));
                    side.add(part * quarter + at).cast::<[u8; 16]>().write(levels.to_array());
                }
            }
        }
    }
}
