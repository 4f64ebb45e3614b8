//! A block's sums as its sub-blocks come in, and the floats that they end as.

use core::marker::PhantomData;
use core::mem::offset_of;

use super::{Grid, Headers, add_terms, load_halves, terms};
use crate::matmul::dot::Scheme;
use crate::matmul::dot::rounding::{Group, LEAST_F32_UNIT, LongGroup};
use crate::matmul::dot::tile::{Pairs, Tile};
use crate::simd::aarch64::in_order::*;

/// The unsafe methods need the pointers of [`Sums::new`], and a group for each token.
pub(super) struct Sums<S, const WIDTH: usize, const TOKENS: usize> {
    sums: Grid<WIDTH, TOKENS>,
    /// Each token's scale, and minus the sum of its 32 levels.
    headers: [Register; TOKENS],
    /// The units and the min units, as they are stored.
    units: [[Register; WIDTH]; 2],
    head: *const u8,
    /// The first strip's scales for the next sub-block. The second's are a side further on.
    side: *const u8,
    scales: [Register; WIDTH],
    scheme: PhantomData<S>,
}

impl<S: Scheme, const WIDTH: usize, const TOKENS: usize> Sums<S, WIDTH, TOKENS> {
    /// For each vector of a strip, what its codes exceed their levels by. Every order agrees.
    const EXCESS: [i32; 2] = [Tile::<S, Pairs>::excess(0), Tile::<S, Pairs>::excess(1)];
    pub const CORRECTED: bool = Self::EXCESS[0] | Self::EXCESS[1] != 0;

    /// `head` is at the rows' units, and `side` at their unpacked side.
    #[inline(always)]
    pub fn new(head: *const u8, side: *const u8) -> Self {
        let (none, zero) = ([splat(0); WIDTH], splat(0));
        let (sums, headers, scheme) = ([none; TOKENS], [zero; TOKENS], PhantomData);
        Self { sums, headers, units: [none; 2], head, side, scales: none, scheme }
    }

    /// Loads what 32 columns need first. If `early`, the sums are to come from [`Sums::start`].
    #[inline]
    pub unsafe fn begin(&mut self, groups: &[*const u8; TOKENS], early: bool) {
        // SAFETY: passed on from the caller.
        unsafe {
            if early && Self::CORRECTED {
                self.headers = each(|token| load!(d, groups[token], 0));
            }
            if const { S::SCALED } {
                self.next_scales();
            }
        }
    }

    /// What 32-bit sums start from, so that they end without the excess. Where two codes share a
    /// byte, 16 times the first's sum is taken from the second's.
    #[inline]
    pub fn start(&self, token: usize, v: usize) -> Register {
        let [first, second] = Self::EXCESS;
        match if v.is_multiple_of(2) {
            first
        } else {
            second + 16 * first * i32::from(S::BITS == 4)
        } {
            0 if v % 2 == 1 => load_zero(),
            0 => zero(),
            excess => multiply_by_second(constant(excess.cast_unsigned()), self.headers[token]),
        }
    }

    /// Work for the gap in the middle of a step: widening the sub-block's scales, and the last loads.
    #[inline]
    pub unsafe fn fetch<const STEP: usize>(&mut self, groups: &[*const u8; TOKENS], early: bool) {
        if const { S::SCALED } {
            let (left, before) = ((S::SUB_LEN - 4 - STEP * 4 % S::SUB_LEN) / 4, self.scales);
            self.scales = each(|v| match (left, v % 2) {
                (2, 0) => widen_i8(before[v]),
                (1, 1) => widen_high_i16(before[v - 1]),
                (0, 0) => widen_low_i16(before[v]),
                _ => before[v],
            });
        }
        // SAFETY: passed on from the caller.
        unsafe {
            if const { S::SUB_LEN == 16 && STEP == 4 } {
                self.next_scales();
            }
            if STEP == 7 && (if Self::CORRECTED { !early } else { !S::SCALED }) {
                self.headers = each(|token| load!(d, groups[token], 0));
            }
            if const { STEP == 7 && !S::SCALED } {
                self.units = load_units::<S, WIDTH>(self.head);
            }
        }
    }

    #[inline(always)]
    unsafe fn next_scales(&mut self) {
        // SAFETY: passed on from the caller.
        unsafe {
            (self.scales, self.side) = (side_bytes::<S, 0, WIDTH>(self.side), self.side.add(8))
        };
    }

    /// Takes a sub-block's sums, which still have the excess unless they started `early`.
    #[inline]
    pub fn add(&mut self, mut sub: Grid<WIDTH, TOKENS>, early: bool) {
        update(&mut sub, |sum, token, v| match Self::EXCESS[v % 2] {
            excess if excess == 0 || early => sum,
            excess => {
                multiply_add_by_second(sum, constant(excess.cast_unsigned()), self.headers[token])
            }
        });
        update(&mut self.sums, |sum, token, v| match S::SCALED {
            true => multiply_add_i32(sum, sub[token][v], self.scales[v]),
            false => sub[token][v],
        });
    }

    /// Adds the block's terms. Each token's pointer is just past the last group of 32.
    #[inline(always)]
    pub unsafe fn end(mut self, totals: &mut Grid<WIDTH, TOKENS>, groups: &[*const u8; TOKENS]) {
        const { assert!(offset_of!(LongGroup, sums_of_32) == 8 * size_of::<Group>()) };
        let mut mins = self.sums;
        // SAFETY: passed on from the caller. The mins follow the scales.
        unsafe {
            if const { S::SCALED && S::MIN } {
                mins = times_sums::<S, WIDTH, TOKENS>(
                    self.side,
                    each(|token| load!(q, groups[token], 0)),
                );
            }
            if const { S::SCALED } {
                self.headers =
                    each(|token| load!(d, groups[token], -(size_of::<Group>() as isize)));
                self.units = load_units::<S, WIDTH>(self.head);
            }
        }
        add_block_terms::<S, _, _>(
            totals,
            self.sums,
            from_i32,
            self.units,
            mins,
            Headers::apart(self.headers),
        );
    }
}

/// The units and the min units at `head`, as they are stored.
#[inline(always)]
pub(super) unsafe fn load_units<S: Scheme, const WIDTH: usize>(head: *const u8) -> Grid<WIDTH, 2> {
    let mut units = [[splat(0); WIDTH]; 2];
    // SAFETY: the caller vouches for the rows' units.
    unsafe {
        units[0] = match S::F32_UNIT {
            true => each(|v| load!(q, head.add(16 * v), 0)),
            false => load_halves::<0, WIDTH>(head),
        };
        if S::MIN {
            units[1] = load_halves::<32, WIDTH>(head);
        }
    }
    units
}

/// Ends a block. `mins` are from [`times_sums`], if there are scales and mins.
#[inline(always)]
pub(super) fn add_block_terms<S: Scheme, const WIDTH: usize, const TOKENS: usize>(
    totals: &mut Grid<WIDTH, TOKENS>,
    sums: Grid<WIDTH, TOKENS>,
    to_float: impl Fn(Register) -> Register,
    units: Grid<WIDTH, 2>,
    mut mins: Grid<WIDTH, TOKENS>,
    headers: Headers<TOKENS>,
) {
    let [mut units, min_units] = units;
    if S::F32_UNIT {
        let tiny = each::<WIDTH>(|v| exceeds(constant(LEAST_F32_UNIT.to_bits()), units[v]));
        units = each(|v| and_not(units[v], tiny[v]));
    } else {
        units = each(|v| from_f16(units[v]));
    }
    if const { S::MIN } {
        let min_units = each::<WIDTH>(|v| from_f16(min_units[v]));
        if S::SCALED {
            update(&mut mins, |mins, _, _| from_i32(mins));
            update(&mut mins, |mins, _, v| multiply(mins, min_units[v]));
        } else {
            let minus_sums = headers.into_floats();
            update(&mut mins, |_, token, v| minus_sums.times(min_units[v], token, 1));
        }
    }
    let terms = terms(sums, to_float, units, S::MIN.then_some(mins), headers);
    if const { S::SCALED && WIDTH * TOKENS > 4 } {
        // These totals have no registers. Left to the compiler, each would be loaded as it is used.
        let (from, mut loaded) = (totals.as_ptr(), terms);
        unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7] {
            if let Some(total) = loaded.as_flattened_mut().get_mut(AT) {
                // SAFETY: the grid has this vector.
                *total = unsafe { load!(q, from, 16 * AT) };
            }
        });
        add_terms(&mut loaded, terms);
        *totals = loaded;
    } else {
        add_terms(totals, terms);
    }
}

/// Each strip's scales or mins of a sub-block, in the place of its first vector of rows.
#[inline(always)]
unsafe fn side_bytes<S: Scheme, const SUB: usize, const WIDTH: usize>(
    side: *const u8,
) -> [Register; WIDTH] {
    let mut bytes = [splat(0); WIDTH];
    // SAFETY: the caller vouches for the side.
    unsafe {
        bytes[0] = load!(d, side, 8 * SUB);
        if let Some(second) = bytes.get_mut(2) {
            *second = load!(d, side, 8 * (SUB + S::SHAPE.side_len()));
        }
    }
    bytes
}

/// The sum over eight sub-blocks of a min times the sum of its activations.
#[inline]
pub(super) unsafe fn times_sums<S: Scheme, const WIDTH: usize, const TOKENS: usize>(
    side: *const u8,
    sums: [Register; TOKENS],
) -> Grid<WIDTH, TOKENS> {
    let (mut totals, mut mins) = ([[splat(0); WIDTH]; TOKENS], [[splat(0); WIDTH]; 8]);
    // SAFETY: the caller vouches for the side.
    unroll!(SUB in [0, 1, 2, 3, 4, 5, 6, 7] { mins[SUB] = unsafe { side_bytes::<S, SUB, WIDTH>(side) } });
    let widen = |bytes: [Register; WIDTH]| {
        each::<WIDTH>(|v| if v % 2 == 0 { widen_i8(bytes[v]) } else { bytes[v] })
    };
    mins[0] = widen(mins[0]);
    update(&mut totals, |_, _, _| zero());
    unroll!(SUB in [0, 1, 2, 3, 4, 5, 6, 7] {
        if let Some(next) = mins.get_mut(SUB + 1) {
            *next = widen(*next);
        }
        update(&mut totals, |total, token, v| {
            multiply_add_shorts::<SUB>(total, mins[SUB][v & !1], v % 2 == 1, sums[token])
        });
    });
    totals
}

/// Makes signed bytes of the sides of the strips of `WIDTH` vectors of rows, whose numbers have six bits.
#[inline]
pub(super) unsafe fn unpack_sides<S: Scheme, const WIDTH: usize>(
    stored: *const u8,
    sides: *mut Register,
) {
    // The vectors in a quarter of a side.
    let quarter = S::SHAPE.side_len() / 8;
    let (mut parts, count) = ([[splat(0); 4]; 4], quarter * WIDTH.div_ceil(2));
    unroll!(AT in [0, 1, 2, 3] {
        unroll!(PART in [0, 1, 2] {
            if AT < count {
                // SAFETY: the caller vouches for the sides.
                parts[PART][AT] = unsafe {
                    load!(q, stored, {
                        let quarter = if S::SHAPE.side_len() == 16 { 2 } else { 1 };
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
    if S::SHAPE.scales.offset() != 0 {
        update(
            &mut parts,
            |number, _, at| if at < count { subtract_i8(number, splat(32)) } else { number },
        );
    }
    for (part, vectors) in parts.iter().enumerate() {
        for (at, &vector) in vectors[..count].iter().enumerate() {
            // SAFETY: the caller vouches for room for the sides.
            unsafe {
                sides
                    .add((at / quarter * 4 + part) * quarter + at % quarter)
                    .write_unaligned(vector)
            };
        }
    }
}
