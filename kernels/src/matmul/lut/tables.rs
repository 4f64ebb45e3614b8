//! Preparing activations: rounding a block to 16-bit integers, then expanding those to tables.
//!
//! ```text
//! width   = the largest sum of the magnitudes of the activations that share a table
//! rounded = activation × units × fraction / width             so that every entry fits in a byte
//! entry   = (Σ weight × rounded + the table's constant term) >> 8
//! ```
//!
//! The rounding steps are plain loops over fixed-size arrays, which the compiler vectorizes inside each
//! tier's entry point. A tier replaces those that it can do better.

use core::{array, mem::MaybeUninit, slice};

use super::{Kind, Scheme, Summary};
use crate::Cpu;
use crate::simd::{Isa, ROUNDER, enter};

/// The least width of a block, 2^-64. It keeps later products clear of the subnormals.
const FLOOR: f32 = f32::from_bits((127 - 64) << 23);

/// The steps of preparing one block on a tier. Each needs a CPU that runs that tier.
pub(super) trait Builder: Isa {
    /// What is added to the stored entries of a sub-scaled format: 0 if the tier adds them as signed
    /// bytes.
    const SUB_SCALED_ZERO: i16 = 128;

    /// The bits of the largest sum of a group's magnitudes. As integers, NaNs are the largest.
    #[inline(always)]
    unsafe fn widest<S: Scheme>(block: &[f32]) -> u32 {
        let width = |two: &[f32]| two[0].abs() + two[1].abs();
        let bits = |width: f32| width.to_bits() & !(1 << 31);
        if S::SIGNS {
            block.chunks_exact(4).map(|x| bits(width(x) + width(&x[2..]))).fold(0, u32::max)
        } else {
            block.chunks_exact(2).map(|x| bits(width(x))).fold(0, u32::max)
        }
    }

    /// Writes each value of `block` times `factor`, rounded.
    #[inline(always)]
    unsafe fn round(block: &[f32], factor: f32, rounded: &mut [MaybeUninit<i16>]) {
        for (rounded, value) in rounded.iter_mut().zip(block) {
            rounded.write((value * factor + ROUNDER).to_bits() as i16);
        }
    }

    /// For ternary tables: writes the constant term of each, and returns the sum of their centres.
    /// A table's entries lie within 126 of its centre, which is half the sum of its pair.
    #[inline(always)]
    unsafe fn centre(rounded: &[i16], starts: &mut [MaybeUninit<i16>]) -> i32 {
        let mut total = 0i16;
        for (table, (start, pair)) in starts.iter_mut().zip(rounded.chunks_exact(2)).enumerate() {
            let centre = pair[0].wrapping_add(pair[1]) >> 9;
            start.write(self::start(table, 128 - centre));
            total = total.wrapping_add(centre);
        }
        total.into()
    }

    /// For sub-scaled tables: the sum of each sub-block.
    #[inline(always)]
    unsafe fn sub_sums(rounded: &[i16]) -> [i32; 16] {
        array::from_fn(|sub| rounded[16 * sub..][..16].iter().map(|&value| i32::from(value)).sum())
    }

    /// Writes the block's tables. `starts` is empty unless they are ternary.
    unsafe fn expand<S: Scheme>(rounded: &[i16], starts: &[i16], tables: *mut u8);
}

/// The constant term of a table whose entries are stored plus `zero`. An entry is the high byte of
/// this plus its dot product, so the low byte is what rounds it.
#[inline(always)]
pub(super) const fn start(table: usize, zero: i16) -> i16 {
    (zero << 8) + 127 + (table % 2) as i16
}

/// Prepares one token.
///
/// # Safety
///
/// The conditions of `Backend::prepare`, on `B`'s tier.
pub(super) unsafe fn prepare<S: Scheme, B: Builder>(cpu: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: the caller vouches for the tier, and `prepared` has room for every block.
    unsafe {
        enter!(*B::of(cpu), {
            for (index, block) in input.chunks_exact(S::BLOCK_LEN).enumerate() {
                prepare_block::<S, B>(block, prepared.add(index * S::PREPARED_BYTES));
            }
        });
    }
}

#[inline(always)]
unsafe fn prepare_block<S: Scheme, B: Builder>(block: &[f32], prepared: *mut u8) {
    let (units, fraction) = match S::KIND {
        Kind::Signs => (127.0, 256.0),
        Kind::Ternary => (84.0, 256.0),
        Kind::SubScaled => (84.0, 128.0),
    };
    let (mut rounded, mut starts) = ([MaybeUninit::uninit(); 256], [MaybeUninit::uninit(); 128]);
    let rounded = &mut rounded[..S::BLOCK_LEN];
    let starts = &mut starts[..if matches!(S::KIND, Kind::Ternary) { S::TABLES } else { 0 }];

    // SAFETY: the caller vouches for the tier and for one block's room at `prepared`. `round` and
    // `centre` write the whole of the slices that are then read.
    unsafe {
        let widest = f32::from_bits(B::widest::<S>(block).max(FLOOR.to_bits()));
        B::round(block, units * fraction / widest, rounded);
        // A scale that is not finite makes every sum infinite or NaN, and those all end as NaN.
        let scale = widest / units;
        let rounded = assume_init(rounded);

        let zeros = -128 * S::TABLES as i32;
        let summary = match S::KIND {
            Kind::Signs => Summary { scale, bias: zeros, ..Summary::default() },
            Kind::Ternary => {
                Summary { scale, bias: zeros + B::centre(rounded, starts), ..Summary::default() }
            }
            Kind::SubScaled => sub_scaled_summary(scale, B::sub_sums(rounded), B::SUB_SCALED_ZERO),
        };
        prepared.add(S::SUMMARY_AT).cast::<Summary>().write(summary);
        B::expand::<S>(rounded, assume_init(starts), prepared);
    }
}

#[inline(always)]
unsafe fn assume_init(values: &[MaybeUninit<i16>]) -> &[i16] {
    // SAFETY: the caller has written every element.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), values.len()) }
}

#[inline(always)]
fn sub_scaled_summary(scale: f32, sums: [i32; 16], zero: i16) -> Summary {
    let largest = sums.iter().fold(0, |largest, sum| sum.abs().max(largest));
    let shift = u32::from(largest > 127 * 256) + u32::from(largest > 127 * 512);
    let mut summary = Summary { scale, step: 1 << shift, ..Summary::default() };
    for (sub, sum) in sums.into_iter().enumerate() {
        let half_sum = ((sum + (128 << shift)) >> (8 + shift)) as i16;
        summary.half_sums[sub] = half_sum as i8;
        summary.sub_biases[sub] = (3 << shift) * half_sum - 8 * zero;
    }
    summary
}

/// The weight that each nibble from `first`, in steps of two, gives to activation `column` of its group.
pub(super) const fn weights<S: Scheme>(first: usize, column: usize) -> [i16; 8] {
    let (mut weights, mut index) = ([0; 8], 0);
    while index < 8 {
        let nibble = (first + 2 * index) as i16;
        weights[index] = match S::KIND {
            Kind::Signs => 2 * (nibble >> column & 1) - 1,
            Kind::Ternary => (nibble >> (2 * column) & 3) - 1,
            Kind::SubScaled => 2 * (nibble >> (2 * column) & 3) - 3,
        };
        index += 1;
    }
    weights
}
