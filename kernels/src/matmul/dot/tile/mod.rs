//! The packed form of the vector tiers.
//!
//! A vector holds four quants for each of its rows, and two vectors of rows make a *strip*. A tile is one
//! strip, or two on ARM. One block of a tile, here of Q4_K with one strip:
//!
//! ```text
//! | block scales | block mins | sub-block scales and mins | bundle of run 0 | of run 1 | ... | of run 15 |
//!   an f16 a row   an f16 a row  6 bits each; see `split_quarters`
//! ```
//!
//! With two strips, each has its own sub-block scales, and their bundles alternate. A block of NVFP4 is two
//! such, each with the scales of its first run in place of block scales, and those of its second in place of mins.
//!
//! A *bundle* is a strip's quants for a run of 16 columns. Those are eight vectors, one for each step of
//! four columns and each vector of rows, stored in as many vectors as a quant has bits. [`pieces`] says
//! where. For 4 bits, on the portable tiers:
//!
//! ```text
//! stored vector 0   | row 0: columns 0 1 2 3 | row 1: 0 1 2 3 | ...     in the low nibbles, and the same
//! stored vector 1   | row 0: columns 4 5 6 7 | row 1: 4 5 6 7 | ...     columns of the strip's second
//! ...                                                                   vector of rows in the high ones
//! ```
//!
//! In a [`LONG`](Order::LONG) order, a bundle is instead four rows of two runs, and each two runs have a
//! bundle for each four rows.

pub(super) mod arrange;
mod pack;

use core::marker::PhantomData;

use super::shape::{DotFormat, ones};
use crate::matmul::backend::{Task, Tiles};
use crate::simd::Integers;
use crate::simd::arch::{IS_ARM, on_aarch64, on_arm};
use pack::Plan;
pub(super) use pack::copy_sub_scales;

/// The strips in a tile. One is too little work for an in-order core.
pub(super) const STRIPS: usize = if IS_ARM { 2 } else { 1 };
/// How many of a row's sub-block scales lie together, before the next row's. The portable body
/// multiplies them in pairs.
pub(super) const SUB_SCALES_TOGETHER: usize = if IS_ARM { 1 } else { 2 };

/// For each of four neighbouring rows and each of a run's eight pairs of columns: the step that
/// multiplies the pair, and which of the eight pairs of bytes of those rows' quad it is in that step.
pub(crate) type Places = [[(u8, u8); 8]; 4];

/// [`Places`] from a formula.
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
    /// By default, as a dot instruction wants it, each row has a lane and each step takes four columns.
    const PLACES: Places = places!(|row, pair| (pair / 2, 2 * row + pair % 2));
}

on_arm! {
    /// For NEON without a dot instruction. Each half of a vector holds a pair of columns for each of its
    /// rows, so that two widening multiplies and a pairwise add leave one row in each lane.
    ///
    /// The rows take *different* pairs, and so meet 16 activations just as they lie, with no broadcast.
    /// Between steps, one shuffle of the activations brings each row its next pair:
    ///
    /// ```text
    ///                        row 0 1 2 3 | row 0 1 2 3
    /// step 0                pair 0 1 2 3 |     4 5 6 7
    /// step 1, rev32.16           1 0 3 2 |     5 4 7 6
    /// step 2, rev64.32           3 2 1 0 |     7 6 5 4
    /// step 3, rev32.16           2 3 0 1 |     6 7 4 5
    /// ```
    pub(super) struct Pairs;

    impl Order for Pairs {
        const ROWS: usize = 4;
        const PLACES: Places = places!(|row, pair| {
            let turned = (pair ^ row) % 4;
            (turned ^ (turned >> 1), pair / 4 * 4 + row)
        });
    }
}

on_aarch64! {
    /// For `smmla`: each half of a vector holds eight columns of a row.
    ///
    /// ```text
    /// step 0   | row 0: columns 0-7 | row 1: 0-7 |        step 2   | row 0: 8-15 | row 1: 8-15 |
    /// step 1   | row 2: columns 0-7 | row 3: 0-7 |        step 3   | row 2: 8-15 | row 3: 8-15 |
    /// ```
    pub(super) struct Octets;

    impl Order for Octets {
        const ROWS: usize = 4;
        const LONG: bool = true;
        const PLACES: Places = places!(|row, pair| (pair / 4 * 2 + row / 2, row % 2 * 4 + pair % 4));
    }
}

/// Some of a quant's bits, in each byte of one of the bundle's stored vectors.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub vector: usize,
    /// The lowest bit in the byte.
    pub shift: u8,
    /// Zero if the quant has no such piece.
    pub width: u8,
    /// The lowest bit in the quant.
    pub position: u8,
}

/// The pieces of one of a bundle's eight vectors of quants, the least significant first. Unless the
/// order is long, `index` is `2 × step + v`, where `v` is the vector of rows.
///
/// The first vectors lie whole in a stored vector each, and the later ones are made of the bits that those
/// leave over. A byte of each stored vector on ARM, from bit 7 down, with the index that each bit serves:
///
/// ```text
/// 3 bits   00033376  11144466  22255577
/// 4 bits   00001111  22223333  44445555  66667777
/// 5 bits   00000557  11111555  22222667  33333666  44444777
/// 6 bits   00000066  11111166  22222266  33333377  44444477  55555577
/// ```
///
/// ARM multiplies signed bytes, which one shift makes of a byte's top bits, and joins a further piece with
/// one `sli`. The portable tiers multiply unsigned ones, which one mask makes of a byte's bottom bits, so
/// for them each byte's pieces lie in the opposite order.
pub(super) const fn pieces(bits: usize, index: usize) -> [Piece; 3] {
    const NONE: (usize, usize, usize) = (0, 0, 0);
    // Each is a stored vector, a shift and a width.
    let parts = match (bits, index) {
        (4, _) => [(index / 2, 4 - index % 2 * 4, 4), NONE, NONE],
        (3, 3..6) => [(index - 3, 2, 3), NONE, NONE],
        (3, 6..) => [(0, 7 - index, 1), (index - 5, 0, 2), NONE],
        (5, 5..7) => [(2 * index - 10, 1, 2), (2 * index - 9, 0, 3), NONE],
        (5, 7) => [(0, 0, 1), (2, 0, 1), (4, 0, 3)],
        (6, 6..) => [(3 * index - 18, 0, 2), (3 * index - 17, 0, 2), (3 * index - 16, 0, 2)],
        _ => [(index, 8 - bits, bits), NONE, NONE],
    };
    let mut pieces = [Piece { vector: 0, shift: 0, width: 0, position: 0 }; 3];
    let (mut at, mut position) = (0, 0);
    while at < 3 && parts[at].2 != 0 {
        let (vector, shift, width) = parts[at];
        let shift = if IS_ARM { shift } else { 8 - shift - width } as u8;
        pieces[at] = Piece { vector, shift, width: width as u8, position };
        (at, position) = (at + 1, position + width as u8);
    }
    pieces
}

/// Takes apart a strip's sub-block scales and mins, where those have six bits. Their list is cut in four
/// quarters. The first three have a byte for each number, and the last lies in those bytes' top bits:
///
/// ```text
/// | d1 d0 : a5 ... a0 |   | d3 d2 : b5 ... b0 |   | d5 d4 : c5 ... c0 |
/// ```
#[inline(always)]
pub(super) fn split_quarters<V: Integers>([a, b, c]: [V; 3]) -> [V; 4] {
    let (top, low) = (a.all_u8(0xc0), a.all_u8(ones(6)));
    let d = a.and_bits(top).shift_right(6).or_bits(b.and_bits(top).shift_right(4));
    [a.and_bits(low), b.and_bits(low), c.and_bits(low), d.or_bits(c.and_bits(top).shift_right(2))]
}

/// Where things lie in one block of a tile, or in one [part](super::shape::Shape::parts) of that.
pub(super) struct TileMap<F, O>(PhantomData<(F, O)>);

impl<F: DotFormat, O: Order> TileMap<F, O> {
    pub const ROWS: usize = STRIPS * 2 * O::ROWS;
    pub const BYTES: usize = Self::ROWS * F::BLOCK_BYTES / F::SHAPE.parts();
    /// The bytes of one row's block scale.
    pub const SCALE_BYTES: usize = F::SHAPE.scale.encoding.bytes();
    pub const SUB_SCALES_AT: usize = Self::ROWS * F::SHAPE.scale.bytes();
    /// The bytes of one strip's sub-block scales and mins.
    pub const SUB_SCALE_BYTES: usize = 2 * O::ROWS * F::SHAPE.sub_scale_bytes();
    pub const QUANTS_AT: usize = Self::SUB_SCALES_AT + STRIPS * Self::SUB_SCALE_BYTES;
    pub const BUNDLE: usize = F::BITS * 4 * O::ROWS;

    const PLAN: &Plan = &Plan {
        shape: &F::SHAPE,
        places: &O::PLACES,
        lanes: O::ROWS,
        long: O::LONG,
        block_bytes: F::BLOCK_BYTES,
        flips: [Self::flip(0), Self::flip(1)],
        copy_sub_scales: copy_sub_scales::<F>,
        write_tile: match F::BITS {
            3 => Plan::write_tile::<3>,
            4 => Plan::write_tile::<4>,
            5 => Plan::write_tile::<5>,
            6 => Plan::write_tile::<6>,
            _ => Plan::write_tile::<8>,
        },
    };

    pub const fn with(mul: &'static [unsafe fn(&Task<*const u8>)]) -> Option<Tiles> {
        Some(Tiles {
            rows: Self::ROWS,
            write_row: |blocks, row, tile| Self::PLAN.write_row(blocks, row, tile),
            read_row: |tile, row, blocks| Self::PLAN.read_row(tile, row, blocks),
            // SAFETY: whoever calls this vouches for a vector tier.
            write_tile: Some(|cpu, raw, tile| unsafe {
                (Self::PLAN.write_tile)(Self::PLAN, cpu, raw, tile)
            }),
            mul,
            parts: F::SHAPE.parts(),
            expanded: None,
        })
    }

    /// The bit that packing flips in the quants of a strip's `v`th vector of rows.
    ///
    /// On ARM, the shift that unpacks a quant extends its sign, and flipping the top bit makes that the
    /// quant less half its range. The low nibble of a byte is never shifted, so it stays as it is. A long
    /// order flips just those quants that have a zero point, and so is left with none.
    const fn flip(v: usize) -> u8 {
        match (O::LONG, IS_ARM && !F::FULL_BYTE && (F::BITS != 4 || v == 0)) {
            (true, _) => F::SHAPE.quants.zero_point() as u8,
            (_, true) => 1 << (F::BITS - 1),
            _ => 0,
        }
    }

    on_arm! {
        /// The zero point of what ARM multiplies for a strip's `v`th vector of rows. It is negative for
        /// a format that has none, and the same for both vectors unless it is zero for one.
        pub const fn zero_point(v: usize) -> i32 {
            F::SHAPE.quants.zero_point() - Self::flip(v) as i32
        }
    }
}
