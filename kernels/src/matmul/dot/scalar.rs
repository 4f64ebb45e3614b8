//! The dot kernels in plain Rust, one row and one token at a time, on the tile that [`widened`] draws.
//!
//! Quants of 3 to 6 bits go in the 16-bit *fields* of a `usize`, and their activations in those of another,
//! in the opposite order. One integer multiply then leaves their dot product in the top field:
//!
//! ```text
//! | q3 | q2 | q1 | q0 |  ×  | a0 | a1 | a2 | a3 |  =  | q0 a0 + q1 a1 + q2 a2 + q3 a3 | sums of no use ... |
//! ```
//!
//! That is a shift, a mask, a multiply and an add for four columns, or for two on a 32-bit CPU. A field
//! holds the products of `256 >> BITS` columns with activations of up to 127. Quants that index a
//! table go two at a time in an `i32`, and signed bytes take a multiply each. Where the compiler has SSE2,
//! blocks of 256 are faster [`widened`].

use core::{array, slice};

use super::rounding::{self, GROUP_LEN, Group, LongGroup, WideGroup};
use super::shape::{Bits, DotFormat, Field, LEAST_E8M0_SCALE, LEAST_F32_SCALE, Place, RUN, ones};
use super::widened::{self, ROWS, Widen};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::lookahead::Lookahead;
use crate::simd::arch::VECTORIZES_WORDS;
use crate::simd::{Scalar, Vector, f16_to_f32, prefetch, unroll};

/// The bytes in a `usize`, which are the quants of as many columns.
const BYTES: usize = size_of::<usize>();
const FIELDS: usize = BYTES / 2;
/// A one in each field.
const EACH_FIELD: usize = usize::MAX / 0xffff;

#[repr(C)]
struct FieldGroup {
    scale: f32,
    minus_sum: i32,
    /// For each [`BYTES`] columns, the even ones and the odd ones. A negative field borrows from the next.
    fields: [[usize; 2]; GROUP_LEN / BYTES],
}

impl From<Group> for FieldGroup {
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        let join = |first: usize| {
            (0..FIELDS).fold(0usize, |all, at| {
                (all << 16).wrapping_add_signed(quants[first + 2 * at].into())
            })
        };
        let fields = array::from_fn(|at| [join(BYTES * at), join(BYTES * at + 1)]);
        Self { scale, minus_sum, fields }
    }
}

/// For quants that index a table. A byte has those of two columns that are `APART`, and so has each pair.
#[repr(C)]
struct PairGroup<const APART: usize = RUN> {
    scale: f32,
    minus_sum: i32,
    pairs: [i32; RUN],
}

impl<const APART: usize> From<Group> for PairGroup<APART> {
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        let pair = |low: usize| (i32::from(quants[low]) << 16) + i32::from(quants[low + APART]);
        Self { scale, minus_sum, pairs: array::from_fn(|at| pair(at + at / APART * APART)) }
    }
}

// The loops step through groups of any kind as if they were the first.
const _: () = assert!(size_of::<FieldGroup>() == size_of::<PairGroup>());
const _: () = assert!(size_of::<FieldGroup>() == size_of::<WideGroup>());

/// A format with loops over raw rows needs no tile.
pub(super) const fn backend<F: DotFormat>() -> Backend {
    if VECTORIZES_WORDS && F::SUB_SCALED && !F::HAS_TABLE {
        return widened::backend::<F>();
    }
    let tiles = if F::RUNS_RAW { None } else { Some(widened::tiles::<F>(&[packed::<F>])) };
    let raw = Raw { rows: ROWS, mul: &[raw::<F>] };
    let (name, mut backend) = match (F::BITS, F::HAS_TABLE) {
        (8, _) => return rounding::backend::<F, Scalar, WideGroup>(tiles, raw),
        _ if F::RUN_SCALED => {
            ("int8 in near pairs", rounding::backend::<F, Scalar, PairGroup<8>>(tiles, raw))
        }
        (_, true) => ("int8 in pairs", rounding::backend::<F, Scalar, PairGroup>(tiles, raw)),
        _ => ("int8 in fields", rounding::backend::<F, Scalar, FieldGroup>(tiles, raw)),
    };
    backend.form.name = if F::WIDE_SCALE { "int8 in pairs, for f32" } else { name };
    backend
}

/// A weight is its quant times its sub-block scale, which is at most 32 × 128.
impl<F: DotFormat> Widen for F {
    const BYTES: usize = F::BLOCK_BYTES;

    #[inline(never)]
    fn widen(block: &[u8], weights: &mut [i16; 256]) {
        let (shape, block) = (const { &F::SHAPE }, &block[..F::BLOCK_BYTES]);
        let (mut quants, mut scales) = ([[[0; 8]; 2]; 16], [0; 16]);
        unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
            let Place(low, high) = shape.quants.places[AT];
            for (half, quants) in quants[AT].iter_mut().enumerate() {
                let word = |bits: Bits| u64::from_le_bytes(block[bits.byte.into()..].as_chunks().0[half]);
                let part = |bits: Bits| word(bits) >> bits.shift & u64::from_le_bytes([ones(bits.width); 8]);
                *quants = (part(low) | part(high) << low.width).to_le_bytes();
            }
            scales[AT] = i16::from(shape.sub_scales.get(AT * RUN / F::SUB_LEN, block));
        });
        // Without this the compiler would merge the two loops, and unpack half as many quants at a time.
        let (quants, scales) = core::hint::black_box((&quants, &scales));
        for (run, weights) in weights.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (weight, &quant) in weights.iter_mut().zip(quants[run].as_flattened()) {
                *weight = (i16::from(quant) - shape.quants.zero_point() as i16) * scales[run];
            }
        }
    }

    #[inline(always)]
    fn term(block: &[u8], sum: i32, activations: &LongGroup<WideGroup>) -> f32 {
        let sums = activations.sums(F::SUB_LEN).iter().take(F::SHAPE.sub_mins.places.len());
        let mins = sums
            .enumerate()
            .map(|(sub, &sum)| i32::from(F::SHAPE.sub_mins.get(sub, block)) * i32::from(sum));
        term::<F>(block, sum, mins.sum())
    }
}

unsafe fn raw<F: DotFormat>(task: &Task<RowPointers>) {
    let mut ahead = Lookahead::new(task, ROWS, ROWS, F::BLOCK_BYTES);
    let fetch = || prefetch(ahead.take(), ROWS * F::BLOCK_BYTES);
    // SAFETY: each of the task's rows has `blocks` blocks.
    unsafe { multiply::<F, _>(task, |row| task.weights[row], F::BLOCK_BYTES, fetch) }
}

unsafe fn packed<F: DotFormat>(task: &Task<*const u8>) {
    let start = |row| task.weights.wrapping_add(row * F::BLOCK_BYTES);
    // SAFETY: the tile has `blocks` blocks of each row, that far apart.
    unsafe { multiply::<F, _>(task, start, ROWS * F::BLOCK_BYTES, || ()) }
}

/// The rows take turns, so that none waits for its own last addition.
///
/// # Safety
///
/// The task is valid for one token, and each row's blocks lie `stride` apart from its `start` on.
#[inline(always)]
unsafe fn multiply<F: DotFormat, W>(
    task: &Task<W>,
    start: impl Fn(usize) -> *const u8,
    stride: usize,
    mut before_each_block: impl FnMut(),
) {
    let output = task.output.cast::<[f32; ROWS]>();
    // SAFETY: the caller vouches for the blocks and the output, and `prepare` wrote a group for each block.
    unsafe {
        let mut totals = if task.resume { output.read() } else { [0.0; ROWS] };
        for index in 0..task.blocks {
            before_each_block();
            let block = |row| slice::from_raw_parts(start(row).add(index * stride), F::BLOCK_BYTES);
            let of_all_rows = const { VECTORIZES_WORDS && F::BITS == 8 }.then(|| {
                let quants = |row| &block(row)[F::BLOCK_BYTES - GROUP_LEN..].as_chunks().0[0];
                dots::<ROWS>(array::from_fn(quants), &*task.token::<WideGroup>(0).add(index))
            });
            for (row, total) in totals.iter_mut().enumerate() {
                let block = block(row);
                if const { F::RUN_SCALED } {
                    add_runs::<F>(total, block, &*task.token::<[PairGroup<8>; 2]>(0).add(index));
                    continue;
                }
                *total += if F::SUB_SCALED {
                    let long = &*task.token::<LongGroup<FieldGroup>>(0).add(index);
                    let (sum, mins) = sub_block_sums::<F>(block, long);
                    term::<F>(block, sum, mins) * long.groups[0].scale
                } else {
                    let group = &*task.token::<FieldGroup>(0).add(index);
                    let sum = F::SHAPE.quants.zero_point() * group.minus_sum
                        + of_all_rows
                            .map_or_else(|| products::<F, 0>(block, group), |all| all[row]);
                    term::<F>(block, sum, group.minus_sum) * group.scale
                };
            }
        }
        output.write(totals);
    }
}

/// Adds a term for each run of a block whose runs have scales of their own.
#[inline(always)]
fn add_runs<F: DotFormat>(total: &mut f32, block: &[u8], groups: &[PairGroup<8>; 2]) {
    for (run, Place(bits, _)) in F::SHAPE.quants.places.iter().enumerate() {
        let (bytes, group) = (&block[bits.byte.into()..].as_chunks().0[0], &groups[run / 2]);
        let sum = in_pairs::<F, 8>(bytes, &group.pairs.as_chunks().0[run % 2]);
        *total += sum as f32 * block_float::<F>(block, run) * group.scale;
    }
}

#[inline(always)]
fn term<F: DotFormat>(block: &[u8], sum: i32, mins: i32) -> f32 {
    let term = sum as f32 * block_float::<F>(block, 0);
    if F::HAS_MIN { term - mins as f32 * block_float::<F>(block, 1) } else { term }
}

/// The block scale if `which` is 0, and the block min if it is 1; or the scale of that run.
#[inline(always)]
fn block_float<F: DotFormat>(block: &[u8], which: usize) -> f32 {
    let bytes = &block[F::SHAPE.scale.range(which).start..];
    if F::BYTE_SCALE {
        return match u32::from(bytes[0]) {
            byte if F::E8M0_SCALE && byte < LEAST_E8M0_SCALE.into() => 0.0,
            byte if F::E8M0_SCALE => f32::from_bits((byte - 1) << 23),
            0x7f => 0.0,
            byte if byte & 0x78 == 0 => (byte & 7) as f32 / 1024.0,
            byte => f32::from_bits(((byte & 0x7f) << 20) + ((127 - 8) << 23)),
        };
    }
    if F::F32_SCALE {
        let scale = f32::from_le_bytes(bytes.as_chunks().0[0]);
        return scale.abs().if_less(LEAST_F32_SCALE, 0.0, scale);
    }
    match i16::from_le_bytes(bytes.as_chunks().0[0]) {
        // A normal number only has its exponent widened.
        half if (0x0400..0x7c00).contains(&(half & 0x7c00)) => {
            f32::from_bits(((half as u32) << 13 & 0x8fff_ffff) + ((127 - 15) << 23))
        }
        half => f16_to_f32(half.cast_unsigned()),
    }
}

/// The sums over the sub-blocks of their products times their scales, and of their activations times their mins.
#[inline(always)]
fn sub_block_sums<F: DotFormat>(block: &[u8], long: &LongGroup<FieldGroup>) -> (i32, i32) {
    let (shape, mut sum, mut mins) = (const { &F::SHAPE }, 0, 0);
    unroll!(SUB in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
        if const { SUB < F::SHAPE.sub_scales.places.len() } {
            let value = |field: Field| i32::from(field.get(SUB, block));
            let activations = i32::from(long.sums(F::SUB_LEN)[SUB]);
            let products = products::<F, SUB>(block, &long.groups[SUB * F::SUB_LEN / GROUP_LEN]);
            sum += value(shape.sub_scales) * (products - shape.quants.zero_point() * activations);
            mins += if F::HAS_MIN { value(shape.sub_mins) * activations } else { 0 };
        }
    });
    (sum, mins)
}

/// The sum of a sub-block's quants times their activations, with the zero point still in it.
#[inline(always)]
fn products<F: DotFormat, const SUB: usize>(block: &[u8], group: &FieldGroup) -> i32 {
    let (first, places) = (SUB * F::SUB_LEN / RUN, F::SHAPE.quants.places);
    if const { F::FULL_BYTE } {
        let (bytes, group) = (&block[places[first].0.byte.into()..], core::ptr::from_ref(group));
        return match F::HAS_TABLE {
            // SAFETY: this is the kind of group that `backend` gives to such a format.
            true => in_pairs::<F, RUN>(&bytes.as_chunks().0[0], unsafe {
                &(*group.cast::<PairGroup>()).pairs
            }),
            // SAFETY: as above.
            false => dots([&bytes.as_chunks().0[0]], unsafe { &*group.cast() })[0],
        };
    }
    let sum = in_fields::<F>(block, places[first], &group.fields[first % 2 * RUN / BYTES..]);
    let second = || in_fields::<F>(block, places[first + 1], &group.fields[RUN / BYTES..]);
    if F::SUB_LEN == RUN { sum } else { sum + second() }
}

#[inline(always)]
fn in_fields<F: DotFormat>(
    block: &[u8],
    Place(low, high): Place,
    activations: &[[usize; 2]],
) -> i32 {
    /// A multiply by this puts bits 0, 2, 4 and 6 of a byte in bit 4 of a field each.
    const SPREAD: usize = (1u64 << 4 | 1 << 18 | 1 << 32 | 1 << 46) as usize;
    /// Half a unit of the top field. With it, the fields below can never borrow from that one.
    const HALF: usize = 1 << (usize::BITS - 17);
    let (mut sum, mut accumulator) = (0, HALF);
    for step in 0..RUN / FIELDS {
        let (column, odd) = (step / 2 * BYTES, step % 2);
        let fields = |bits: Bits| {
            let bytes =
                usize::from_le_bytes(block[usize::from(bits.byte) + column..].as_chunks().0[0]);
            bytes >> (8 * odd + usize::from(bits.shift))
                & (EACH_FIELD * usize::from(ones(bits.width)))
        };
        let quants = match (high.width, high.stride) {
            (0, _) => fields(low),
            (_, 1) => {
                let fifth = block[usize::from(high.byte) + column / 8] >> (column % 8 + odd) & 0x55;
                fields(low) | usize::from(fifth).wrapping_mul(SPREAD) & (16 * EACH_FIELD)
            }
            _ => fields(low) | fields(high) << low.width,
        };
        accumulator = accumulator.wrapping_add(quants.wrapping_mul(activations[step / 2][odd]));
        if ((step + 1) * FIELDS).is_multiple_of(RUN.min(256 >> F::BITS)) {
            sum += (accumulator.cast_signed() >> (usize::BITS - 16)) as i32;
            accumulator = HALF;
        }
    }
    sum
}

/// The function stands alone, so that the compiler finds whatever multiply-add of pairs the target has.
/// With vector registers to hold the activations, it takes all the rows at once.
#[inline(never)]
fn dots<const N: usize>(rows: [&[u8; GROUP_LEN]; N], group: &WideGroup) -> [i32; N] {
    // SSE2 widens unsigned bytes in half the operations, so there each weight gains 128.
    let widen =
        |byte: u8| if VECTORIZES_WORDS { i32::from(byte ^ 128) } else { byte.cast_signed().into() };
    let product = |(&weight, &quant): (&u8, &i16)| widen(weight) * i32::from(quant);
    let dot = |row: usize| rows[row].iter().zip(&group.quants).map(product).sum::<i32>();
    array::from_fn(|row| dot(row) + widen(0) * group.minus_sum)
}

/// One lookup gives the values of a byte's two nibbles, in two fields.
#[inline(never)]
fn in_pairs<F: DotFormat, const N: usize>(bytes: &[u8; N], activations: &[i32; N]) -> i32 {
    let values = &const {
        let (mut values, mut byte) = ([0; 256], 0);
        while byte < 256 {
            values[byte] = F::TABLE[byte % 16] as i32 + ((F::TABLE[byte / 16] as i32) << 16);
            byte += 1;
        }
        values
    };
    let product = |at: usize| values[usize::from(bytes[at])].wrapping_mul(activations[at]);
    (0..N).map(|at| product(at).wrapping_add(1 << 15) >> 16).sum()
}
