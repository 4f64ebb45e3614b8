//! The dot kernels on `i8mm`. One `smmla` makes 32 multiply-adds: two rows by two tokens by eight columns. A
//! pass takes four rows for eight tokens, or more rows for fewer.
//!
//! ```text
//! for each 32 columns:
//!     for each eight of them:
//!         quants = a vector for each two rows                        `unpack`, shared by the tokens
//!         for each pair of tokens: square = smmla(square, quants, the pair's activations)
//!     at the end of a sub-block: sum += square × sub-block scale
//! for each token: total += its lanes of the sums × block scale × activation scale
//! ```
//!
//! Without sub-blocks, 128 multiply-adds cost 4 `smmla`, one operation to part the tokens' sums, and 4 on
//! floats.

pub(crate) mod squares;
mod unpack;

use core::mem::offset_of;

use super::sums::{SubScales, block_terms, load_block_scales, times_sums};
use super::{Grid, PREFETCH_BYTES, add_terms, over_blocks, raw, terms};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::aarch64::rounding::{pair_groups, pair_long_groups};
use crate::matmul::dot::rounding::{self, Group, LongGroup};
use crate::matmul::dot::shape::DotFormat;
use crate::matmul::dot::tile::{Octets, STRIPS, TileMap};
use crate::simd::aarch64::Neon;
use crate::simd::aarch64::in_order::*;
use crate::simd::inlining;
use squares::{Scaled, Squares, offset_bits};
use unpack::{Bundles, Rows, left_shift};

type Map<F> = TileMap<F, Octets>;
const GROUP: usize = size_of::<Group>();

pub(in crate::matmul::dot) const fn backend<F: DotFormat>() -> Backend {
    let tiles = Map::<F>::with(
        const {
            // Quants in pieces keep more stored vectors in registers.
            let whole = F::BITS.is_power_of_two();
            &[
                if whole { packed::<F, 4, 1> } else { packed::<F, 2, 1> },
                if whole { packed::<F, 4, 2> } else { packed::<F, 2, 2> },
                packed::<F, 2, 4>,
                packed::<F, 1, 6>,
                packed::<F, 1, 8>,
            ]
        },
    );
    let raw = Raw {
        rows: raw::RAW_ROWS,
        mul: &[raw::dotprod_raw::<1, 2>, rows::<2, 2>, rows::<2, 4>, rows::<1, 6>, rows::<1, 8>],
    };
    let prepare_paired = Some(match (F::SUB_SCALED, F::WIDE_SCALE) {
        (true, true) => pair_long_groups::<true>,
        (true, false) => pair_long_groups::<false>,
        (_, true) => pair_groups::<true>,
        _ => pair_groups::<false>,
    });
    Backend { prepare_paired, ..rounding::backend::<F, Neon, Group>(tiles, raw) }
}

#[target_feature(enable = "dotprod,i8mm")]
unsafe fn packed<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(task: &Task<*const u8>) {
    let ahead = task.cpu.prefetch_distance(PREFETCH_BYTES);
    // SAFETY: the driver vouches for `blocks` blocks of a tile and for as many groups of each token.
    unsafe {
        inlining!(over_blocks::<F, WIDTH, TOKENS>(task), |totals, first, block, groups| {
            if ahead != 0 {
                // Each pass asks for its share of a later block.
                let row_bytes = Map::<F>::BYTES / Map::<F>::ROWS;
                crate::simd::prefetch(
                    block.wrapping_add(ahead + first * row_bytes),
                    4 * WIDTH * row_bytes,
                );
            }
            let head = block.add(first * Map::<F>::SCALE_BYTES);
            let bundles = block.add(Map::<F>::QUANTS_AT + first / 4 * Map::<F>::BUNDLE);
            if const { F::SUB_SCALED } {
                let mut room = SubScales::new();
                let sub_scales = room.read::<F, WIDTH>(block, first, None).add(first % 8);
                scaled_terms::<F, _, _>(head, sub_scales, bundles, groups)
            } else {
                plain_terms::<F, _, _>(totals, head, bundles, groups)
            }
        });
    }
}

/// The terms of a block of 32 columns. If each run has a scale, it adds the first one's to `totals`.
#[inline(always)]
unsafe fn plain_terms<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    head: *const u8,
    bundles: *const u8,
    groups: &mut [*const u8; TOKENS],
) -> Grid<WIDTH, TOKENS> {
    // A lone token's sum is made of two lanes, each of which starts from half of the offset.
    let start = const { &[offset_bits(left_shift::<F>()) / (1 + 1 / TOKENS as u32); 4] };
    // SAFETY: the caller vouches for the tier, the block and the groups.
    unsafe {
        let source = &mut Bundles::<F, WIDTH>::new(bundles);
        let squares = inlining!(
            Squares::<WIDTH, TOKENS>::multiply(source, groups, (start, F::SUB_LEN)),
            |octet, squares| if F::RUN_SCALED && octet == 1 {
                add_terms(totals, terms_of::<F, _, _>(squares, head, &mut { *groups }));
            }
        );
        let last = if F::RUN_SCALED { head.add(Map::<F>::ROWS) } else { head };
        terms_of::<F, _, _>(squares, last, groups)
    }
}

/// The terms of squares that began from the offset, whose scales are at `head`. It moves the groups on.
#[inline(always)]
unsafe fn terms_of<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    squares: Squares<WIDTH, TOKENS>,
    head: *const u8,
    groups: &mut [*const u8; TOKENS],
) -> Grid<WIDTH, TOKENS> {
    // SAFETY: the caller vouches for the scales and the groups.
    unsafe {
        let block_scales = load_block_scales::<F, WIDTH>(head);
        // There is no register to keep this in, and a load spares the vector units.
        let [offset] = load_all(const { &[offset_bits(left_shift::<F>()); 4] });
        let headers = Squares::<WIDTH, TOKENS>::headers(groups);
        Squares::<WIDTH, TOKENS>::advance::<GROUP>(groups);
        let (sums, to_float) = (squares.parted(), |sum| subtract(sum, offset));
        block_terms::<F, _, _>(sums, to_float, block_scales, sums, headers)
    }
}

/// The terms of a block of 256 columns. `sub_scales` points to the first scale of the pass's first row.
/// Scaling costs one operation for each square and sub-block. Even with the [`left_shift`] of
/// the quants, a sum is at most 256 × 128 × 127 × 128.
#[inline(always)]
unsafe fn scaled_terms<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    head: *const u8,
    mut sub_scales: *const u8,
    mut bundles: *const u8,
    groups: &mut [*const u8; TOKENS],
) -> Grid<WIDTH, TOKENS> {
    // SAFETY: the caller vouches for the tier, the block and the groups.
    unsafe {
        let mut scaled = Scaled::<WIDTH, TOKENS>::new();
        for _ in 0..8 {
            let (source, start) = (&mut Bundles::<F, WIDTH>::new(bundles), (&[0; 4], F::SUB_LEN));
            inlining!(
                Squares::<WIDTH, TOKENS>::multiply(source, groups, start),
                |octet, squares| {
                    if (8 * octet).is_multiple_of(F::SUB_LEN) {
                        scaled.begin::<F>(sub_scales);
                        sub_scales = sub_scales.add(8);
                    }
                    if (8 * octet + 8).is_multiple_of(F::SUB_LEN) {
                        scaled.add(squares);
                    }
                }
            );
            bundles = bundles.wrapping_add(2 * STRIPS * Map::<F>::BUNDLE);
            Squares::<WIDTH, TOKENS>::advance::<GROUP>(groups);
        }
        const { assert!(offset_of!(LongGroup, sums_of_32) == 8 * GROUP) };
        let sums = scaled.parted();
        let mut mins = sums;
        if const { F::HAS_MIN } {
            mins = times_sums::<F, _, _>(sub_scales, Squares::<WIDTH, TOKENS>::own_vectors(groups));
        }
        let last = groups.map(|group| group.wrapping_sub(squares::place(GROUP, TOKENS)));
        let (headers, block_scales) =
            (Squares::<WIDTH, TOKENS>::headers(&last), load_block_scales::<F, WIDTH>(head));
        Squares::<WIDTH, TOKENS>::advance::<{ size_of::<LongGroup>() - 8 * GROUP }>(groups);
        let to_float = |sum| match const { left_shift::<F>() } {
            0 => from_i32(sum),
            2 => from_fixed::<2>(sum),
            3 => from_fixed::<3>(sum),
            4 => from_fixed::<4>(sum),
            _ => from_fixed::<5>(sum),
        };
        block_terms::<F, _, _>(sums, to_float, block_scales, mins, headers)
    }
}

/// Raw rows of an f16 and 32 signed bytes for each block.
#[target_feature(enable = "dotprod,i8mm")]
unsafe fn rows<const WIDTH: usize, const TOKENS: usize>(task: &Task<RowPointers>) {
    let offset = constant(const { offset_bits(0) });
    // SAFETY: the driver vouches for `blocks` blocks of each row and for as many groups of each token.
    unsafe {
        inlining!(raw::over_rows::<WIDTH, TOKENS>(task), |totals, blocks, groups, next| {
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
            let (block_scales, to_float) = (halves.map(from_f16), |sum| subtract(sum, offset));
            add_terms(totals, terms(squares.parted(), to_float, block_scales, None, headers));
        });
    }
}
