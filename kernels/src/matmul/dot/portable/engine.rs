//! How a tier's [`Multiplier`] takes a format's quants. A *step* multiplies a vector of quants, four for
//! each row, by four activations of one token, and adds the products to an accumulator.
//!
//! | Multiplier | Quants | Operations in a step | Accumulator |
//! |---|---|---|---|
//! | `ByteFours` | Any; a full byte gets a zero point of 128 | 1 | A lane |
//! | `BytePairs` | Of 3 to 7 bits | 2 | Two words, widened after `128 >> BITS` steps at most, or twice as many if centred |
//! | | FP4's small values, with a zero point of 16 | 2 | As for 5 bits |
//! | | Full bytes | 4 | A lane, to which each step widens its two words |
//! | `WordPairs` | Any, as even and odd words | 4 | A lane |
//!
//! A word holds `2 × steps × (2^BITS − 1) × 127`, which is below 2^15, or `2 × 128 × 127` of full bytes.
//! A lane holds a whole block: at most 256 × 128 × 127 × 128.

use core::{array, marker::PhantomData, mem::offset_of};

use crate::matmul::dot::rounding::{GROUP_LEN, Group, LongGroup};
use crate::matmul::dot::shape::{DotFormat, RUN};
use crate::matmul::dot::tile::TileMap;
use crate::simd::Multiplier::{ByteFours, BytePairs, WordPairs};
use crate::simd::{Integers, Isa, Portable, Vector, enter, inlining};

pub(crate) type Register<I> = <I as Isa>::Register;
/// What is multiplied of a vector of quants. Only `WordPairs` uses the second, for the odd columns.
pub(crate) type Weights<I> = [Register<I>; 2];

/// A group for `BytePairs` and weights of 8 bits. The multiplier wants one side unsigned, so the
/// activation's sign moves to the weight, as a one's complement: `|a| × (−w − 1) + |a| = a × w`.
/// That takes an `xor`, which unlike `psignb` stays off the multipliers' ports, and is right for -128.
#[repr(C)]
pub(super) struct SignGroup {
    scale: f32,
    /// The sum of the magnitudes of the negative quants, which is the `+ |a|` above.
    start: i32,
    magnitudes: [u8; GROUP_LEN],
    /// All ones in each byte whose quant is negative.
    negatives: [u8; GROUP_LEN],
}

impl From<Group> for SignGroup {
    #[inline(always)]
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        let (mut magnitudes, mut negatives, mut all) = ([0; GROUP_LEN], [0; GROUP_LEN], 0);
        for at in 0..GROUP_LEN {
            (magnitudes[at], negatives[at]) =
                (quants[at].unsigned_abs(), (quants[at] >> 7).cast_unsigned());
            all += i32::from(magnitudes[at]);
        }
        Self { scale, start: (all + minus_sum) / 2, magnitudes, negatives }
    }
}

/// A group for a format whose runs have scales of their own, and so their own corrections for a zero point.
#[repr(C)]
pub(super) struct HalvesGroup {
    scale: f32,
    /// Minus the sum of each run's quants.
    minus_sums: [i16; 2],
    quants: [i8; GROUP_LEN],
}

impl From<Group> for HalvesGroup {
    #[inline(always)]
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        let first: i16 = quants[..RUN].iter().copied().map(i16::from).sum();
        Self { scale, minus_sums: [-first, minus_sum as i16 + first], quants }
    }
}

/// A group for `WordPairs`, which reads two weights' bytes as a word and parts them
/// with a mask and a shift, which gives the even columns and the odd ones.
#[repr(C)]
pub(crate) struct WordGroup {
    scale: f32,
    minus_sum: i32,
    even_and_odd: [[i16; GROUP_LEN / 2]; 2],
}

impl From<Group> for WordGroup {
    #[inline(always)]
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        let pair = |at: usize| i16::from_le_bytes([quants[2 * at] as u8, quants[2 * at + 1] as u8]);
        let even_and_odd =
            [array::from_fn(|at| pair(at) << 8 >> 8), array::from_fn(|at| pair(at) >> 8)];
        Self { scale, minus_sum, even_and_odd }
    }
}

/// For each token, a vector for each half of a tile's rows.
pub(crate) type Grid<I, const TOKENS: usize> = [[Register<I>; 2]; TOKENS];

/// What the bytes of a step's weights are.
pub(crate) const UNSIGNED: u8 = 0;
/// Signed, on `BytePairs`. The weight's sign moves to the activation.
const SIGNED: u8 = 1;
/// The same with -128 among them, which takes a [`SignGroup`].
const ANY_SIGNED: u8 = 2;

/// One step. `activations(0)` gives the group's quants, and `activations(32)` the second array of a group
/// that has two. Products of signed bytes fill a word, and are widened at once by the words of `scale`.
#[inline(always)]
fn step<I: Portable, const BYTES: u8>(
    isa: I,
    accumulator: Register<I>,
    [weights, odd_weights]: Weights<I>,
    scale: Register<I>,
    activations: impl Fn(usize) -> Register<I>,
) -> Register<I> {
    if const { BYTES != UNSIGNED } {
        let products = match BYTES {
            SIGNED => weights.dot_signed_bytes(activations(0)),
            _ => activations(0).dot_bytes(weights.xor(activations(GROUP_LEN))),
        };
        accumulator.add_bits(products.dot_words(scale)).opaque()
    } else if const { matches!(I::MULTIPLIER, BytePairs) } {
        // The compiler would move all the adds to the end, and spill the products.
        accumulator.add_i16(weights.dot_bytes(activations(0))).opaque()
    } else if const { matches!(I::MULTIPLIER, ByteFours) } {
        isa.add_byte_dots(accumulator, [weights, activations(0)])
    } else {
        let odd = odd_weights.dot_words(activations(GROUP_LEN));
        accumulator.add_bits(weights.dot_words(activations(0)).add_bits(odd)).opaque()
    }
}

/// A step for both halves of a tile and for every token.
///
/// # Safety
///
/// Each token's group has four quants `at` that offset.
#[inline(always)]
pub(crate) unsafe fn steps<I: Portable, const BYTES: u8, const TOKENS: usize>(
    isa: I,
    accumulators: &mut Grid<I, TOKENS>,
    weights: &[Weights<I>; 2],
    scales: &[Register<I>; 2],
    groups: &[*const u8; TOKENS],
    at: usize,
) {
    enter!(isa.shared(), {
        for token in 0..TOKENS {
            for half in 0..2 {
                let (sum, from) = (&mut accumulators[token][half], groups[token].wrapping_add(at));
                *sum =
                    inlining!(step::<I, BYTES>(isa, *sum, weights[half], scales[half]), |array| {
                        // SAFETY: passed on from the caller.
                        unsafe { Integers::broadcast(from.add(array)) }
                    });
            }
        }
    });
}

/// A format on a tier, either packed or [expanded](super::expansion).
pub(super) struct Engine<F, I, const EXPANDED: bool = false>(pub I, pub PhantomData<F>);

impl<F: DotFormat, I: Portable, const EXPANDED: bool> Engine<F, I, EXPANDED> {
    const BYTE_PAIRS: bool = matches!(I::MULTIPLIER, BytePairs);
    pub const WORD_PAIRS: bool = matches!(I::MULTIPLIER, WordPairs);
    pub const SIGN_GROUPS: bool = Self::BYTE_PAIRS && F::BITS == 8;
    /// Whether a table's values are few enough bits to be multiplied as unsigned quants.
    const SMALL_TABLE: bool = Self::BYTE_PAIRS && F::HAS_TABLE && F::LARGEST < 16;

    /// Whether the quants have been multiplied by their sub-block scales.
    pub const FOLDED: bool = {
        let (least, most) = F::SHAPE.scaled_range();
        EXPANDED && F::SUB_SCALED && matches!(I::MULTIPLIER, ByteFours) && most - least < 256
    };

    // Where things lie in one block of a tile.
    pub const BUNDLE: usize =
        if EXPANDED { 8 * I::Register::BYTES } else { TileMap::<F, I>::BUNDLE };
    pub const QUANTS_AT: usize = match EXPANDED {
        true => (TileMap::<F, I>::SUB_SCALES_AT
            + TileMap::<F, I>::ROWS * F::SHAPE.sub_scale_count())
        .next_multiple_of(I::Register::BYTES),
        false => TileMap::<F, I>::QUANTS_AT,
    };
    pub const BLOCK_BYTES: usize = Self::QUANTS_AT + F::PART_LEN / RUN * Self::BUNDLE;

    /// The bytes of 32 prepared activations.
    pub const GROUP_BYTES: usize = match (Self::WORD_PAIRS, Self::SIGN_GROUPS) {
        (true, _) => size_of::<WordGroup>(),
        (_, true) => size_of::<SignGroup>(),
        _ => size_of::<Group>(),
    };
    /// The bytes of a block's.
    pub const PREPARED_BYTES: usize = F::PART_LEN / GROUP_LEN * Self::GROUP_BYTES
        + if F::SUB_SCALED { size_of::<LongGroup<()>>() } else { 0 };

    /// Where their scale lies in those.
    pub const SCALE_AT: usize =
        if F::SUB_SCALED { 8 * Self::GROUP_BYTES + offset_of!(LongGroup<()>, scale) } else { 0 };

    /// The zero point of what is multiplied.
    pub const ZERO_POINT: i32 = if Self::FOLDED {
        -F::SHAPE.scaled_range().0
    } else if F::FULL_BYTE && matches!(I::MULTIPLIER, ByteFours) {
        128
    } else if Self::SMALL_TABLE {
        16
    } else {
        F::SHAPE.quants.zero_point()
    };

    /// Whether a sub-block's accumulators start from the zero point times minus the sum of its activations.
    /// That takes no multiply, and halves what a word has to hold, since only its last value matters.
    /// With 7 bits, a word cannot hold a sub-block even so.
    pub const STARTS_CENTRED: bool = F::SUB_SCALED
        && Self::ZERO_POINT != 0
        && !(Self::FOLDED || Self::WORD_PAIRS || Self::BYTE_PAIRS && F::BITS == 7);

    /// The steps after which an accumulator goes to [`Engine::add_scaled`], or zero if the block's sum
    /// is the accumulator.
    pub const STEPS: usize = match (Self::BYTE_PAIRS, F::FULL_BYTE) {
        _ if Self::SMALL_TABLE => 128 >> 5,
        (true, true) => 0,
        (true, _) if Self::STARTS_CENTRED => {
            assert!(F::SUB_LEN == RUN && F::BITS <= 6);
            F::SUB_LEN / 4
        }
        (true, _) if 128 >> F::BITS < F::SUB_LEN / 4 => 128 >> F::BITS,
        (false, _) if !F::SUB_SCALED || Self::FOLDED => 0,
        _ => F::SUB_LEN / 4,
    };

    /// Whether a byte of two 4-bit quants is multiplied whole for the tile's second half. Less the first
    /// half's sum, that gives 16 times the second's, which stays under 2^29. It saves 16 operations for 32
    /// columns, and costs each token up to three.
    pub const fn shares_bytes(tokens: usize) -> bool {
        matches!(I::MULTIPLIER, ByteFours)
            && F::BITS == 4
            && !F::HAS_TABLE
            && !EXPANDED
            && tokens <= 3
    }

    #[inline(always)]
    pub fn times_zero_point(sums: Register<I>) -> Register<I> {
        if const { Self::ZERO_POINT == 0 } {
            sums.all_i32(0)
        } else if const { Self::ZERO_POINT.count_ones() == 1 } {
            sums.shift_left(Self::ZERO_POINT.trailing_zeros())
        } else {
            sums.mul_i32(sums.all_i32(Self::ZERO_POINT))
        }
    }

    /// What the sum of a block without sub-blocks starts from, given its group's second field. If each run has
    /// a scale, it is the sum of that `run`.
    #[inline(always)]
    pub fn start(minus_sum: Register<I>, run: usize) -> Register<I> {
        if const { F::RUN_SCALED && Self::ZERO_POINT != 0 } {
            return minus_sum.dot_words(minus_sum.all_i32(Self::ZERO_POINT << (16 * run)));
        }
        if Self::SIGN_GROUPS { minus_sum } else { Self::times_zero_point(minus_sum) }
    }

    /// What the accumulator of the sub-block that begins with that run of a group starts from.
    ///
    /// # Safety
    ///
    /// The CPU runs the tier, and `group` is a [`RunGroup`](super::rounding::RunGroup).
    #[inline(always)]
    pub unsafe fn centred_start(group: *const u8, run: usize) -> Register<I> {
        // SAFETY: passed on from the caller.
        let [start, second] = unsafe {
            [Register::<I>::broadcast(group.add(4 * run)), Integers::broadcast(group.add(4))]
        };
        match (Self::BYTE_PAIRS, F::SUB_LEN) {
            (true, _) => start.shift_words_left(Self::ZERO_POINT.trailing_zeros()),
            (_, RUN) => Self::times_zero_point(start),
            _ => Self::times_zero_point(start.add_bits(second)),
        }
    }

    #[inline(always)]
    pub fn weights(mut quants: Register<I>) -> Weights<I> {
        let raise = quants.all_u8(Self::ZERO_POINT as u8);
        if const { F::HAS_TABLE } {
            // SAFETY: `quants` proves the CPU, and the table has 16 bytes.
            let table = unsafe { Register::<I>::splat_quad(const { &F::TABLE }.as_ptr().cast()) };
            quants = table.add_i8(raise).look_up(quants);
        } else if const { Self::ZERO_POINT == 128 } {
            quants = quants.xor(raise);
        }
        if const { !Self::WORD_PAIRS } {
            [quants; 2]
        } else if F::FULL_BYTE {
            // A signed byte keeps its sign at the top of a word. `lowered` divides the sum by 256 again.
            [quants.shift_words_left(8), quants.and_bits(quants.all_i16(-256))]
        } else {
            quants.widen_bytes()
        }
    }

    /// [`steps`] with this format's weights.
    #[inline(always)]
    pub unsafe fn steps<const TOKENS: usize>(
        &self,
        accumulators: &mut Grid<I, TOKENS>,
        weights: &[Weights<I>; 2],
        scales: &[Register<I>; 2],
        groups: &[*const u8; TOKENS],
        at: usize,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if const { Self::SIGN_GROUPS } {
                steps::<I, ANY_SIGNED, TOKENS>(self.0, accumulators, weights, scales, groups, at);
            } else if const { Self::BYTE_PAIRS && F::HAS_TABLE && !Self::SMALL_TABLE } {
                steps::<I, SIGNED, TOKENS>(self.0, accumulators, weights, scales, groups, at);
            } else {
                steps::<I, UNSIGNED, TOKENS>(self.0, accumulators, weights, scales, groups, at);
            }
        }
    }

    /// Adds one step with signed bytes straight to 32-bit sums.
    #[inline(always)]
    pub fn add_step(
        &self,
        sums: Register<I>,
        quants: Register<I>,
        activations: impl Fn(usize) -> Register<I>,
    ) -> Register<I> {
        let (weights, ones) = (Self::weights(quants), sums.all_i16(1));
        match Self::SIGN_GROUPS {
            true => step::<I, ANY_SIGNED>(self.0, sums, weights, ones, activations),
            false => step::<I, UNSIGNED>(self.0, sums, weights, ones, activations),
        }
    }

    /// What [`Engine::add_scaled`] takes for the first or the second of each lane's two words.
    #[inline(always)]
    pub fn sub_scale(words: Register<I>, which: usize) -> Register<I> {
        if const { Self::BYTE_PAIRS } {
            Self::in_both_words(words, which)
        } else {
            words.shift_left(16 - 16 * which as u32).shift_right_signed(16)
        }
    }

    /// The first or the second of each lane's two words, twice.
    #[inline(always)]
    pub fn in_both_words(words: Register<I>, which: usize) -> Register<I> {
        const TWICE: [u32; 4] = [0x0100_0100, 0x0504_0504, 0x0908_0908, 0x0d0c_0d0c];
        // SAFETY: `words` proves the CPU, and the array has 16 bytes.
        let first_twice = unsafe { Register::<I>::splat_quad(TWICE.as_ptr().cast()) };
        words.look_up(first_twice.add_bits(words.all_u8(2 * which as u8)))
    }

    /// Adds an accumulator times a sub-block scale to a block's sum. Without sub-blocks, the scale is
    /// words of one.
    #[inline(always)]
    pub fn add_scaled(sum: Register<I>, added: Register<I>, scale: Register<I>) -> Register<I> {
        if const { Self::BYTE_PAIRS } {
            sum.add_bits(added.dot_words(scale)).opaque()
        } else {
            sum.add_bits(Self::lowered(added).mul_i32(scale))
        }
    }

    /// A block's sum, as floats.
    #[inline(always)]
    pub fn finish(sum: Register<I>) -> Register<I> {
        if F::SUB_SCALED { sum.to_f32() } else { Self::lowered(sum).to_f32() }
    }

    #[inline(always)]
    fn lowered(accumulator: Register<I>) -> Register<I> {
        if const { Self::WORD_PAIRS && F::FULL_BYTE } {
            accumulator.shift_right_signed(8)
        } else {
            accumulator
        }
    }
}
