//! What AArch64 does with the accumulators: it takes off the zero point, applies the sub-block scales, and
//! at the end of a block turns the sums into floats.

use core::marker::PhantomData;
use core::mem::{MaybeUninit, offset_of};

use super::{Grid, Headers, byte_scales, load_halves, terms};
use crate::matmul::dot::rounding::{Group, LongGroup};
use crate::matmul::dot::shape::{DotFormat, LEAST_F32_SCALE};
use crate::matmul::dot::tile::{Pairs, STRIPS, TileMap};
use crate::simd::aarch64::in_order::*;

/// The block scales and the block mins, as they are stored. Scales of a byte go through their
/// [stages](byte_scales::stage) in the first vector of each.
pub(super) type StoredScales<const WIDTH: usize> = [[Register; WIDTH]; 2];

/// Room for the sub-block scales and mins of a tile's block, a byte for each.
pub(super) struct SubScales(MaybeUninit<[u8; STRIPS * 8 * 16]>);

impl SubScales {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Those of the strips from row `first` on, unpacked if they have six bits. It prefetches any scales
    /// that lie `ahead`. Every order of a bundle has them in the same place.
    #[inline(always)]
    pub unsafe fn read<F: DotFormat, const WIDTH: usize>(
        &mut self,
        block: *const u8,
        first: usize,
        ahead: Option<usize>,
    ) -> *const u8 {
        let at =
            TileMap::<F, Pairs>::SUB_SCALES_AT + first / 8 * TileMap::<F, Pairs>::SUB_SCALE_BYTES;
        let mut sub_scales = block.wrapping_add(at);
        if const { F::SHAPE.sub_scales.bits() == 6 } {
            // SAFETY: the caller vouches for the block, and this has room for both strips.
            unsafe { unpack_sub_scales::<F, WIDTH>(sub_scales, self.0.as_mut_ptr().cast()) };
            sub_scales = self.0.as_ptr().cast();
        }
        if let (true, Some(ahead)) = (F::SUB_SCALED, ahead) {
            unroll!(LINE in [0, 1, 2, 3, 4] {
                if const { 64 * LINE < TileMap::<F, Pairs>::QUANTS_AT } {
                    prefetch::<{ 64 * LINE }>(block.wrapping_add(ahead));
                }
            });
        }
        sub_scales
    }
}

/// The state of `neon`'s loop in a block. The unsafe methods need the pointers of [`Sums::new`], and a
/// group for each token.
pub(super) struct Sums<F, const WIDTH: usize, const TOKENS: usize> {
    sums: Grid<WIDTH, TOKENS>,
    /// Each token's scale, and minus the sum of its 32 activations.
    headers: [Register; TOKENS],
    block_scales: StoredScales<WIDTH>,
    head: *const u8,
    /// The first strip's scales for the next sub-block. The second strip's lie after all of the first's.
    sub_scales: *const u8,
    scales: [Register; WIDTH],
    format: PhantomData<F>,
}

impl<F: DotFormat, const WIDTH: usize, const TOKENS: usize> Sums<F, WIDTH, TOKENS> {
    /// The zero points of a strip's two vectors of rows, as they are multiplied.
    const ZERO_POINTS: [i32; 2] =
        [TileMap::<F, Pairs>::zero_point(0), TileMap::<F, Pairs>::zero_point(1)];
    const CORRECTED: bool = Self::ZERO_POINTS[0] | Self::ZERO_POINTS[1] != 0;

    /// `head` points to the rows' block scales, and `sub_scales` to their sub-block scales, a byte for each.
    #[inline(always)]
    pub fn new(head: *const u8, sub_scales: *const u8) -> Self {
        let (none, zero) = ([splat(0); WIDTH], splat(0));
        let (sums, headers, format) = ([none; TOKENS], [zero; TOKENS], PhantomData);
        Self { sums, headers, block_scales: [none; 2], head, sub_scales, scales: none, format }
    }

    /// Loads what the first step of 32 columns needs.
    #[inline]
    pub unsafe fn begin(&mut self) {
        if const { F::SUB_SCALED } {
            // SAFETY: passed on from the caller.
            unsafe { self.next_scales() };
        }
    }

    /// The work for the gap in the middle of a step. Over the last three steps of a sub-block, its scales
    /// are widened from 8 bits to 32. Without sub-blocks, those steps ready what [`Sums::terms`] needs.
    #[inline]
    pub unsafe fn fetch<const STEP: usize>(&mut self, groups: &[*const u8; TOKENS]) {
        let left = (F::SUB_LEN - 4 - STEP * 4 % F::SUB_LEN) / 4;
        if const { F::SUB_SCALED } {
            let before = self.scales;
            self.scales = each(|v| match (left, v % 2) {
                (2, 0) => widen_i8(before[v]),
                (1, 1) => widen_high_i16(before[v - 1]),
                (0, 0) => widen_low_i16(before[v]),
                _ => before[v],
            });
        }
        // SAFETY: passed on from the caller.
        unsafe {
            if const { F::SUB_SCALED && F::SUB_LEN == 16 && STEP == 4 } {
                self.next_scales();
            }
            if STEP == 7 && Self::CORRECTED || left == 0 && !F::SUB_SCALED {
                self.headers = each(|token| load!(d, groups[token], 0));
            }
            if const { F::BYTE_SCALE } {
                let [a, b] = self.block_scales.each_mut().map(|vectors| &mut vectors[0]);
                [*a, *b] = match byte_scales::STAGES.checked_sub(left) {
                    Some(0) => byte_scales::load::<WIDTH>(
                        self.head.add(4 * STEP / F::SUB_LEN * 8 * STRIPS),
                    ),
                    Some(done) => byte_scales::stage::<F, WIDTH>(done - 1, [*a, *b]),
                    None => return,
                };
            } else if const { STEP == 7 && !F::SUB_SCALED } {
                self.block_scales = load_block_scales::<F, WIDTH>(self.head);
            }
        }
    }

    #[inline(always)]
    unsafe fn next_scales(&mut self) {
        // SAFETY: passed on from the caller.
        self.scales = unsafe { sub_scales_bytes::<F, 0, WIDTH>(self.sub_scales) };
        self.sub_scales = self.sub_scales.wrapping_add(8);
    }

    /// Adds a sub-block's accumulators times its scales, after taking off the zero point.
    #[inline]
    pub fn add(&mut self, mut sub: Grid<WIDTH, TOKENS>) {
        update(&mut sub, |sum, token, v| match Self::ZERO_POINTS[v % 2].cast_unsigned() {
            0 => sum,
            zero_point => multiply_add_by_second(sum, constant(zero_point), self.headers[token]),
        });
        update(&mut self.sums, |sum, token, v| match F::SUB_SCALED {
            true => multiply_add_i32(sum, sub[token][v], self.scales[v]),
            false => sub[token][v],
        });
    }

    /// The terms of the columns that have just been added, in a format without sub-blocks.
    #[inline(always)]
    pub fn terms(&self) -> Grid<WIDTH, TOKENS> {
        let headers = Headers::apart(self.headers);
        block_terms::<F, _, _>(self.sums, from_i32, self.block_scales, self.sums, headers)
    }

    /// The block's last terms. Each token's pointer is just past the last group of 32, and moves on to the
    /// next block.
    #[inline(always)]
    pub unsafe fn end(self, groups: &mut [*const u8; TOKENS]) -> Grid<WIDTH, TOKENS> {
        let Self { sums, head, sub_scales, .. } = self;
        if const { F::SUB_SCALED } {
            // SAFETY: passed on from the caller. The mins follow the scales.
            unsafe { long_block_terms::<F, _, _>(sums, head, sub_scales, groups) }
        } else {
            self.terms()
        }
    }
}

/// The terms of a block with sub-blocks. It moves each token on to its next block.
///
/// # Safety
///
/// `head` points to the rows' block scales, and `sub_mins` to any sub-block mins. Each token's pointer is just
/// past the block's last group of 32.
#[inline(always)]
pub(super) unsafe fn long_block_terms<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    sums: Grid<WIDTH, TOKENS>,
    head: *const u8,
    sub_mins: *const u8,
    groups: &mut [*const u8; TOKENS],
) -> Grid<WIDTH, TOKENS> {
    const { assert!(offset_of!(LongGroup, sums_of_32) == 8 * size_of::<Group>()) };
    let mut mins = sums;
    // SAFETY: passed on from the caller.
    unsafe {
        if const { F::HAS_MIN } {
            mins =
                times_sums::<F, WIDTH, TOKENS>(sub_mins, each(|token| load!(q, groups[token], 0)));
        }
        let headers = each(|token| load!(d, groups[token], -(size_of::<Group>() as isize)));
        let block_scales = load_block_scales::<F, WIDTH>(head);
        *groups = groups.map(|group| group.add(size_of::<LongGroup<()>>()));
        block_terms::<F, _, _>(sums, from_i32, block_scales, mins, Headers::apart(headers))
    }
}

/// The scales at `head`, ready for [`block_terms`].
#[inline(always)]
pub(super) unsafe fn load_block_scales<F: DotFormat, const WIDTH: usize>(
    head: *const u8,
) -> StoredScales<WIDTH> {
    let mut block_scales = [[splat(0); WIDTH]; 2];
    // SAFETY: the caller vouches for the rows' block scales.
    unsafe {
        if F::BYTE_SCALE {
            let stages = 0..byte_scales::STAGES;
            let bytes = byte_scales::load::<WIDTH>(head);
            return stages
                .fold(bytes, |now, at| byte_scales::stage::<F, WIDTH>(at, now))
                .map(|words| [words; WIDTH]);
        }
        block_scales[0] = match F::F32_SCALE {
            true => each(|v| load!(q, head.add(16 * v), 0)),
            false => load_halves::<0, WIDTH>(head),
        };
        if F::HAS_MIN {
            block_scales[1] = load_halves::<32, WIDTH>(head);
        }
    }
    block_scales
}

/// A block's [`terms`]. `mins` comes from [`times_sums`], and is read only if the format has
/// sub-block mins.
#[inline(always)]
pub(super) fn block_terms<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    sums: Grid<WIDTH, TOKENS>,
    to_float: impl Fn(Register) -> Register,
    block_scales: StoredScales<WIDTH>,
    mut mins: Grid<WIDTH, TOKENS>,
    headers: Headers<TOKENS>,
) -> Grid<WIDTH, TOKENS> {
    let [mut block_scales, block_mins] = block_scales;
    if F::F32_SCALE {
        let tiny = each::<WIDTH>(|v| exceeds(constant(LEAST_F32_SCALE.to_bits()), block_scales[v]));
        block_scales = each(|v| and_not(block_scales[v], tiny[v]));
    } else if F::BYTE_SCALE {
        block_scales = byte_scales::floats::<F, WIDTH>([block_scales[0], block_mins[0]]);
    } else {
        block_scales = each(|v| from_f16(block_scales[v]));
    }
    if const { F::HAS_MIN } {
        let block_mins = each::<WIDTH>(|v| from_f16(block_mins[v]));
        if F::SUB_SCALED {
            update(&mut mins, |mins, _, _| from_i32(mins));
            update(&mut mins, |mins, _, v| multiply(mins, block_mins[v]));
        } else {
            let minus_sums = headers.into_floats();
            update(&mut mins, |_, token, v| minus_sums.times(block_mins[v], token, 1));
        }
    }
    terms(sums, to_float, block_scales, F::HAS_MIN.then_some(mins), headers)
}

/// The eight scales or mins that each strip has for a sub-block, as bytes, at the index of the strip's first
/// vector of rows.
#[inline(always)]
unsafe fn sub_scales_bytes<F: DotFormat, const SUB: usize, const WIDTH: usize>(
    sub_scales: *const u8,
) -> [Register; WIDTH] {
    let mut bytes = [splat(0); WIDTH];
    // SAFETY: the caller vouches for the sub-block scales.
    unsafe {
        bytes[0] = load!(d, sub_scales, 8 * SUB);
        if let Some(second) = bytes.get_mut(2) {
            *second = load!(d, sub_scales, 8 * (SUB + F::SHAPE.sub_scale_count()));
        }
    }
    bytes
}

/// The sum over eight sub-blocks of a min times the sum of its activations.
#[inline]
pub(super) unsafe fn times_sums<F: DotFormat, const WIDTH: usize, const TOKENS: usize>(
    sub_scales: *const u8,
    sums: [Register; TOKENS],
) -> Grid<WIDTH, TOKENS> {
    let (mut totals, mut mins) = ([[splat(0); WIDTH]; TOKENS], [[splat(0); WIDTH]; 8]);
    // Each load issues beside the widening of an earlier one.
    unroll!(SUB in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] {
        if let Some(bytes) = SUB.checked_sub(4).map(|sub| &mut mins[sub]) {
            *bytes = each(|v| if v % 2 == 0 { widen_i8(bytes[v]) } else { bytes[v] });
        }
        if let Some(bytes) = mins.get_mut(SUB) {
            // SAFETY: the caller vouches for the sub-block scales.
            *bytes = unsafe { sub_scales_bytes::<F, SUB, WIDTH>(sub_scales) };
        }
    });
    unroll!(SUB in [0, 1, 2, 3, 4, 5, 6, 7] {
        update(&mut totals, |mut total, token, v| {
            let four = mins[SUB][v & !1];
            // SAFETY: ARMv8.0 instructions that touch only these registers.
            unsafe {
                match (SUB, v % 2) {
                    (0, 0) => by_word!("smull {:v}.4s, {:v}.4h", lateout(vreg) total, in(vreg) four; sums[token], SUB),
                    (0, _) => by_word!("smull2 {:v}.4s, {:v}.8h", lateout(vreg) total, in(vreg) four; sums[token], SUB),
                    (_, 0) => by_word!("smlal {:v}.4s, {:v}.4h", inlateout(vreg) total, in(vreg) four; sums[token], SUB),
                    _ => by_word!("smlal2 {:v}.4s, {:v}.8h", inlateout(vreg) total, in(vreg) four; sums[token], SUB),
                }
            }
            total
        });
    });
    totals
}

/// `tile::split_quarters` for the strips of `WIDTH` vectors of rows: their 6-bit scales and mins become
/// signed bytes. That takes six operations for four vectors, and four more with a zero point.
#[inline]
unsafe fn unpack_sub_scales<F: DotFormat, const WIDTH: usize>(
    stored: *const u8,
    sub_scales: *mut Register,
) {
    // The vectors in one quarter of a strip's scales and mins.
    let quarter = F::SHAPE.sub_scale_count() / 8;
    let (mut parts, count) = ([[splat(0); 4]; 4], quarter * WIDTH.div_ceil(2));
    unroll!(AT in [0, 1, 2, 3] {
        unroll!(PART in [0, 1, 2] {
            if AT < count {
                // SAFETY: the caller vouches for the sub-block scales.
                parts[PART][AT] = unsafe {
                    load!(q, stored, {
                        let quarter = if F::SHAPE.sub_scale_count() == 16 { 2 } else { 1 };
                        16 * ((AT / quarter * 3 + PART) * quarter + AT % quarter)
                    })
                };
            }
        });
    });
    macro_rules! stage {
        (|$at:ident| $value:expr) => {
            each::<4>(|$at| if $at < count { $value } else { splat(0) })
        };
    }
    let [a, b, c, _] = parts;
    parts[1] = stage!(|at| and(b[at], splat(63)));
    let two = stage!(|at| join_tops(b[at], a[at]));
    parts[2] = stage!(|at| and(c[at], splat(63)));
    let three = stage!(|at| join_tops(c[at], two[at]));
    parts[0] = stage!(|at| and(a[at], splat(63)));
    // SAFETY: an ARMv8.0 instruction that touches only these registers.
    parts[3] = stage!(|at| unsafe { shift!(ushr, three[at], 2) });
    if F::SHAPE.sub_scales.zero_point() != 0 {
        for part in &mut parts {
            *part = stage!(|at| subtract_i8(part[at], splat(32)));
        }
    }
    for (part, vectors) in parts.iter().enumerate() {
        for (at, &vector) in vectors[..count].iter().enumerate() {
            let place = (at / quarter * 4 + part) * quarter + at % quarter;
            // SAFETY: the caller vouches for room for them.
            unsafe { sub_scales.add(place).write_unaligned(vector) };
        }
    }
}
