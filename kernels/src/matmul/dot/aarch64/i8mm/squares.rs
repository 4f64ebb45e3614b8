//! Sums as `smmla` makes them. A vector is a *square* of two rows by two tokens, whose activations are
//! interleaved in words of eight bytes when they are prepared:
//!
//! ```text
//! quants        | row 0: eight columns   | row 1: the same columns   |
//! activations   | token 0: eight columns | token 1: the same columns |
//! square        | row 0 · token 0 | row 0 · token 1 | row 1 · token 0 | row 1 · token 1 |
//! ```
//!
//! A lone token takes `sdot` on the same quants, which leaves each row's sum in two neighbouring lanes.

use super::super::{Grid, Headers};
use crate::matmul::backend::WORD;
use crate::matmul::dot::rounding::GROUP_QUANTS;
use crate::matmul::dot::shape::DotFormat;
use crate::simd::aarch64::in_order::*;

/// One stage of a loop. Eight vectors keep both vector units of a Cortex-A510 busy.
pub(crate) type Stage = [Register; 8];

/// The quants of `4 × WIDTH` rows and 32 columns, as signed bytes. They come eight vectors at a time:
/// those of one, two or four *octets* of columns, each a vector for every two rows.
pub(crate) trait QuantSource<const WIDTH: usize> {
    /// Loads what the octets from `FIRST` on need.
    unsafe fn load<const FIRST: usize>(&mut self);
    /// Makes their quants of it.
    fn unpack<const FIRST: usize>(&self) -> Stage;
}

/// The bits of the float 1.5 × 2^(23 − `left_shift`). An accumulator that starts from them, and gains less
/// than 2^22, ends as that float plus its sum divided by 2^`left_shift`. A float subtraction then converts
/// it, at twice the rate of `scvtf`.
pub(crate) const fn offset_bits(left_shift: usize) -> u32 {
    ((3 << 22 >> left_shift) as f32).to_bits()
}

/// Where byte `at` of a token's group lies, from the start of that group or of its pair's.
pub(crate) const fn place(at: usize, tokens: usize) -> usize {
    if tokens == 1 { at } else { at + at / WORD * WORD }
}

/// For each pair of tokens, the squares of `4 × WIDTH` rows. `TOKENS` is 1 or even.
#[derive(Clone, Copy)]
pub(crate) struct Squares<const WIDTH: usize, const TOKENS: usize>(Stage);

impl<const WIDTH: usize, const TOKENS: usize> Squares<WIDTH, TOKENS> {
    const PAIRS: usize = TOKENS.div_ceil(2);
    const COUNT: usize = 2 * WIDTH * Self::PAIRS;

    /// Sums that start from a constant. Loading it spares the vector units, which are the limit.
    #[inline(always)]
    pub fn start(lanes: &[u32; 4]) -> Self {
        // SAFETY: the array is a vector's 16 bytes.
        Self(some(Self::COUNT, |_| unsafe { load!(q, lanes.as_ptr(), 0) }))
    }

    /// For each pair, both tokens' word from byte `AT` of their groups. A lone token's comes twice.
    ///
    /// # Safety
    ///
    /// The first of each pair of `groups` is at a pair's group, or the only one at a token's.
    #[inline(always)]
    pub unsafe fn words<const AT: usize>(groups: &[*const u8; TOKENS]) -> [Register; 4] {
        // SAFETY: passed on from the caller.
        some(Self::PAIRS, |pair| unsafe {
            match TOKENS {
                1 => load_twice(groups[0].add(AT)),
                _ => load!(q, groups[2 * pair], 2 * AT),
            }
        })
    }

    /// The first word of each group. It needs what [`Squares::words`] does.
    #[inline(always)]
    pub unsafe fn headers(groups: &[*const u8; TOKENS]) -> Headers<TOKENS> {
        // SAFETY: passed on from the caller.
        let vectors = some(Self::PAIRS, |pair| unsafe {
            if TOKENS == 1 { load!(d, groups[0], 0) } else { load!(q, groups[2 * pair], 0) }
        });
        Headers { vectors, paired: TOKENS > 1 }
    }

    /// Each token's next two words, by themselves. It needs what [`Squares::words`] does.
    #[inline(always)]
    pub unsafe fn own_vectors(groups: &[*const u8; TOKENS]) -> [Register; TOKENS] {
        // SAFETY: passed on from the caller.
        unsafe {
            if TOKENS == 1 {
                return each(|_| load!(q, groups[0], 0));
            }
            let (first, second) = (Self::words::<0>(groups), Self::words::<WORD>(groups));
            each(|token| match token % 2 {
                0 => low_halves(first[token / 2], second[token / 2]),
                _ => high_halves(first[token / 2], second[token / 2]),
            })
        }
    }

    /// Moves on by `BYTES` of each token.
    #[inline(always)]
    pub fn advance<const BYTES: usize>(groups: &mut [*const u8; TOKENS]) {
        for pair in 0..Self::PAIRS {
            groups[2 * pair] = advanced!(groups[2 * pair], place(BYTES, TOKENS));
        }
    }

    /// Adds eight columns. `quants` has a vector for each two rows.
    #[inline]
    #[target_feature(enable = "dotprod,i8mm")]
    pub fn add(&mut self, quants: &[Register], activations: [Register; 4]) {
        self.0 = some(Self::COUNT, |at| {
            let (sums, quants, activations) =
                (self.0[at], quants[at % (2 * WIDTH)], activations[at / (2 * WIDTH)]);
            if TOKENS == 1 {
                dot(sums, quants, activations)
            } else {
                dot_halves(sums, quants, activations)
            }
        });
    }

    /// Multiplies 32 columns. The squares begin from `start`, and do so again after each `sub_len` columns.
    /// It calls `after(octet, squares)` as each eight columns are added.
    #[inline(always)]
    pub unsafe fn multiply(
        source: &mut impl QuantSource<WIDTH>,
        groups: &[*const u8; TOKENS],
        (start, sub_len): (&[u32; 4], usize),
        mut after: impl FnMut(usize, Self),
    ) -> Self {
        let (mut squares, mut quants) = (Self([splat(0); 8]), [splat(0); 8]);
        // SAFETY: the caller vouches for the tier, the source and the groups.
        unsafe {
            unroll!(OCTET in [0, 1, 2, 3] {
                if const { (OCTET * WIDTH).is_multiple_of(4) && (OCTET == 0 || TOKENS > 1) } {
                    source.load::<OCTET>();
                }
                if (8 * OCTET).is_multiple_of(sub_len) {
                    squares = Self::start(start);
                }
                let activations = Self::words::<{ GROUP_QUANTS + 8 * OCTET }>(groups);
                if const { (OCTET * WIDTH).is_multiple_of(4) } {
                    quants = source.unpack::<OCTET>();
                }
                // A lone token leaves registers free, so its quants are loaded an octet before their use.
                if const { ((OCTET + 1) * WIDTH).is_multiple_of(4) && OCTET < 3 && TOKENS == 1 } {
                    source.load::<{ (OCTET + 1) % 4 }>();
                }
                squares.add(&quants[2 * WIDTH * OCTET % 8..], activations);
                after(OCTET, squares);
            });
        }
        squares
    }

    /// The sums with a lane for each row, in one operation for each vector.
    #[inline(always)]
    pub fn parted(self) -> Grid<WIDTH, TOKENS> {
        let mut sums = [[splat(0); WIDTH]; TOKENS];
        update(&mut sums, |_, token, v| {
            let [first, second] = self.0.as_chunks().0[token / 2 * WIDTH + v];
            match (TOKENS, token % 2) {
                (1, _) => pairs_i32(first, second),
                (_, 0) => all_even_lanes(first, second),
                _ => all_odd_lanes(first, second),
            }
        });
        sums
    }
}

/// The sum over a block's sub-blocks of their squares times their rows' scales. A lone token's sums are
/// parted first, which halves them.
pub(super) struct Scaled<const WIDTH: usize, const TOKENS: usize> {
    sums: Squares<WIDTH, TOKENS>,
    scales: [Register; WIDTH],
}

impl<const WIDTH: usize, const TOKENS: usize> Scaled<WIDTH, TOKENS> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { sums: Squares([splat(0); 8]), scales: [splat(0); WIDTH] }
    }

    /// Loads a sub-block's scales.
    ///
    /// # Safety
    ///
    /// `sub_scales` points to the first row's scale, among scales that have a byte each.
    #[inline(always)]
    pub unsafe fn begin<F: DotFormat>(&mut self, sub_scales: *const u8) {
        let mut scales = self.scales;
        unroll!(V in [0, 1, 2, 3] {
            if let Some(four) = scales.get_mut(V) {
                // SAFETY: passed on from the caller.
                *four = unsafe { load!(s, sub_scales, V / 2 * 8 * F::SHAPE.sub_scale_count() + V % 2 * 4) };
            }
        });
        self.scales =
            each(|v| if TOKENS == 1 { widen_i8(scales[v]) } else { bytes_twice(scales[v]) });
    }

    #[inline(always)]
    pub fn add(&mut self, squares: Squares<WIDTH, TOKENS>) {
        let (sums, scales) = (self.sums.0, self.scales);
        self.sums.0 = if TOKENS == 1 {
            let scales = each::<WIDTH>(|v| widen_low_i16(scales[v]));
            let parted = squares.parted()[0];
            some(WIDTH, |v| multiply_add_i32(sums[v], parted[v], scales[v]))
        } else {
            let shorts = each::<WIDTH>(|v| widen_i8(scales[v]));
            let scales: Stage = some(2 * WIDTH, |at| match at % 2 {
                0 => widen_low_i16(shorts[at / 2]),
                _ => widen_high_i16(shorts[at / 2]),
            });
            some(Squares::<WIDTH, TOKENS>::COUNT, |at| {
                multiply_add_i32(sums[at], squares.0[at], scales[at % (2 * WIDTH)])
            })
        };
    }

    #[inline(always)]
    pub fn parted(self) -> Grid<WIDTH, TOKENS> {
        if TOKENS == 1 { [each(|v| self.sums.0[v]); TOKENS] } else { self.sums.parted() }
    }
}
