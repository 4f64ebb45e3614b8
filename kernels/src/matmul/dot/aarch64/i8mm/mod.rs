//! The dot kernels on `i8mm`. One `smmla` makes 32 multiply-adds: two rows by two tokens by eight
//! columns. A pass takes four rows for eight tokens, or more rows for fewer.
//!
//! For 128 multiply-adds of a format without scales, that is 4 `smmla`, an operation to part the
//! sums and 4 on floats. Eight tokens share the unpacking.

mod codes;
pub(crate) mod squares;

use core::mem::{MaybeUninit, offset_of};

use super::sums::{add_block_terms, load_units, times_sums, unpack_sides};
use super::{Grid, PREFETCH_BYTES, add_terms, over_tile, raw, terms};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::Scheme;
use crate::matmul::dot::rounding::aarch64::{pair_groups, pair_long_groups};
use crate::matmul::dot::rounding::{self, Group, LongGroup};
use crate::matmul::dot::tile::{Octets, STRIPS, Tile};
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use codes::{Bundles, Rows, raised_by};
use squares::{Scaled, Squares, offset_bits};

const GROUP: usize = size_of::<Group>();

pub(in crate::matmul::dot) const fn backend<S: Scheme>() -> Backend {
    let tiles = Tile::<S, Octets>::with(
        const {
            // Codes in pieces keep more stored vectors in registers.
            let whole = S::BITS.is_power_of_two();
            &[
                if whole { packed::<S, 4, 1> } else { packed::<S, 2, 1> },
                if whole { packed::<S, 4, 2> } else { packed::<S, 2, 2> },
                packed::<S, 2, 4>,
                packed::<S, 1, 6>,
                packed::<S, 1, 8>,
            ]
        },
    );
    let raw = Raw {
        rows: raw::RAW_ROWS,
        mul: &[raw::dotprod_raw::<1, 2>, rows::<2, 2>, rows::<2, 4>, rows::<1, 6>, rows::<1, 8>],
    };
    let prepare_paired = Some(match (S::SCALED, S::F32_UNIT) {
        (true, _) => pair_long_groups,
        (_, true) => pair_groups::<true>,
        _ => pair_groups::<false>,
    });
    Backend { prepare_paired, ..rounding::backend::<S, Neon>(tiles, raw) }
}

#[target_feature(enable = "dotprod,i8mm")]
unsafe fn packed<S: Scheme, const WIDTH: usize, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for `blocks` blocks of a tile and for as many groups of each token.
    unsafe {
        over_tile::<WIDTH, TOKENS>(
            task,
            #[inline(always)]
            |totals, first, [block], groups| {
                if ahead != 0 {
                    // Each pass asks for its share of a later block.
                    let share = block.wrapping_add(ahead + first * S::BLOCK_BYTES);
                    crate::simd::prefetch(share, 4 * WIDTH * S::BLOCK_BYTES);
                }
                let head = block.add(first * Tile::<S, Octets>::UNIT);
                let bundles =
                    block.add(Tile::<S, Octets>::CODES_AT + first / 4 * Tile::<S, Octets>::BUNDLE);
                if const { S::SCALED } {
                    let sides = block
                        .add(Tile::<S, Octets>::SIDES_AT + first / 8 * Tile::<S, Octets>::SIDE);
                    add_scaled::<S, _, _>(totals, head, (sides, first % 8), bundles, groups);
                } else {
                    add_plain::<S, _, _>(totals, head, bundles, groups);
                }
                *block = block.add(Tile::<S, Octets>::BYTES);
            },
        );
    }
}

/// Adds a block of 32 columns.
#[inline(always)]
unsafe fn add_plain<S: Scheme, const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    head: *const u8,
    bundles: *const u8,
    groups: &mut [*const u8; TOKENS],
) {
    // A lone token's sum is made of two.
    let start = const { &[offset_bits(raised_by::<S>()) / (1 + 1 / TOKENS as u32); 4] };
    let offset = constant(const { offset_bits(raised_by::<S>()) });
    // SAFETY: the caller vouches for the tier, the block and the groups.
    unsafe {
        let squares = Squares::<WIDTH, TOKENS>::multiply(
            &mut Bundles::<S, WIDTH>::new(bundles),
            groups,
            (start, 32),
            |_, _| {},
        );
        let units = load_units::<S, WIDTH>(head);
        let headers = Squares::<WIDTH, TOKENS>::headers(groups);
        Squares::<WIDTH, TOKENS>::advance::<GROUP>(groups);
        let sums = squares.parted();
        add_block_terms::<S, _, _>(totals, sums, |sum| subtract(sum, offset), units, sums, headers);
    }
}

/// Adds a block of 256 columns, whose rows start at place `lane` of the first of `sides`. A square
/// takes one more operation for each sub-block. Raised sums are at most 256 × 128 × 127 × 128.
#[inline(always)]
unsafe fn add_scaled<S: Scheme, const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    head: *const u8,
    (mut sides, lane): (*const u8, usize),
    mut bundles: *const u8,
    groups: &mut [*const u8; TOKENS],
) {
    let mut unpacked = MaybeUninit::<[u8; STRIPS * 8 * 16]>::uninit();
    // SAFETY: the caller vouches for the tier, the block and the groups. `unpack_sides` writes all of
    // the sides that are then used.
    unsafe {
        if const { S::SHAPE.scales.bits() == 6 } {
            unpack_sides::<S, WIDTH>(sides, unpacked.as_mut_ptr().cast());
            sides = unpacked.as_ptr().cast();
        }
        let mut side = sides.add(lane);
        let mut scaled = Scaled::<WIDTH, TOKENS>::new();
        for _ in 0..8 {
            Squares::<WIDTH, TOKENS>::multiply(
                &mut Bundles::<S, WIDTH>::new(bundles),
                groups,
                (&[0; 4], S::SUB_LEN),
                #[inline(always)]
                |octet, squares| {
                    if (8 * octet).is_multiple_of(S::SUB_LEN) {
                        scaled.begin::<S>(side);
                        side = side.add(8);
                    }
                    if (8 * octet + 8).is_multiple_of(S::SUB_LEN) {
                        scaled.add(squares);
                    }
                },
            );
            bundles = bundles.wrapping_add(2 * STRIPS * Tile::<S, Octets>::BUNDLE);
            Squares::<WIDTH, TOKENS>::advance::<GROUP>(groups);
        }
        const { assert!(offset_of!(LongGroup, sums_of_32) == 8 * GROUP) };
        let sums = scaled.parted();
        let mut mins = sums;
        if const { S::MIN } {
            mins = times_sums::<S, _, _>(side, Squares::<WIDTH, TOKENS>::own_vectors(groups));
        }
        let last = groups.map(|group| group.wrapping_sub(squares::place(GROUP, TOKENS)));
        let (headers, units) =
            (Squares::<WIDTH, TOKENS>::headers(&last), load_units::<S, WIDTH>(head));
        Squares::<WIDTH, TOKENS>::advance::<{ size_of::<LongGroup>() - 8 * GROUP }>(groups);
        let to_float = |sum| match const { raised_by::<S>() } {
            0 => from_i32(sum),
            2 => from_fixed::<2>(sum),
            3 => from_fixed::<3>(sum),
            4 => from_fixed::<4>(sum),
            _ => from_fixed::<5>(sum),
        };
        add_block_terms::<S, _, _>(totals, sums, to_float, units, mins, headers);
    }
}

/// Raw rows of an f16 and 32 signed bytes for each block.
#[target_feature(enable = "dotprod,i8mm")]
unsafe fn rows<const WIDTH: usize, const TOKENS: usize>(task: &Task<RowPointers>) {
    let offset = constant(const { offset_bits(0) });
    // SAFETY: the driver vouches for `blocks` blocks of each row and for as many groups of each token.
    unsafe {
        raw::over_rows::<WIDTH, TOKENS>(
            task,
            #[inline(always)]
            |totals, blocks, groups, next| {
                let source = &mut Rows { blocks: *blocks, loaded: [splat(0); 8] };
                let mut halves = [splat(0); WIDTH];
                let start = const { &[offset_bits(0); 4] };
                let squares =
                    Squares::<WIDTH, TOKENS>::multiply(source, groups, (start, 32), |octet, _| {
                        halves = each(|v| load_lane_16(halves[v], octet, blocks[v][octet]));
                    });
                let headers = Squares::<WIDTH, TOKENS>::headers(groups);
                crate::simd::prefetch(next, 4 * WIDTH * 32);
                Squares::<WIDTH, TOKENS>::advance::<GROUP>(groups);
                advance::<{ raw::BLOCK_BYTES }>(blocks.as_flattened_mut());
                let (units, sums) = (halves.map(from_f16), squares.parted());
                add_terms(totals, terms(sums, |sum| subtract(sum, offset), units, None, headers));
            },
        );
    }
}
