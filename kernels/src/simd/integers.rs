//! Vector registers read as integers. Each operation has a portable definition here, and an instruction
//! set overrides those for which it has something faster.
//!
//! A register is one, two or four 128-bit *quads*, and no operation crosses a quad unless it says so:
//!
//! ```text
//! bytes   | 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9 |10 |11 |12 |13 |14 |15 |
//! words   |   0   |   1   |   2   |   3   |   4   |   5   |   6   |   7   |     16 bits
//! lanes   |       0       |       1       |       2       |       3       |     32 bits
//! ```

use core::ptr;

use super::{ROUNDER, Vector, unroll};

/// A type for which any bits are valid.
trait Element: Copy {}
impl Element for u8 {}
impl Element for i8 {}
impl Element for u16 {}
impl Element for i16 {}
impl Element for u32 {}
impl Element for i32 {}
impl Element for f32 {}

#[inline(always)]
fn get<T: Element, V: Vector>(vector: V, at: usize) -> T {
    assert!(at < size_of::<V>() / size_of::<T>());
    // SAFETY: the element lies within the vector, and any bits are valid for it.
    unsafe { ptr::from_ref(&vector).cast::<T>().add(at).read() }
}

/// A vector of the type of `vector`, whose element `at` is `element(at)`.
#[inline(always)]
fn build<T: Element, V: Vector>(mut vector: V, mut element: impl FnMut(usize) -> T) -> V {
    for at in 0..size_of::<V>() / size_of::<T>() {
        // SAFETY: the element lies within the vector, for which any bits are valid.
        unsafe { ptr::from_mut(&mut vector).cast::<T>().add(at).write(element(at)) };
    }
    vector
}

/// Defines methods that apply a formula to each element, and to the same element of any `other`.
macro_rules! elementwise {
    ($(
        $(#[$doc:meta])* fn $name:ident($($count:ident)?) = |$a:ident $(, $b:ident)?| -> $type:ty $formula:block
    )*) => {$(
        $(#[$doc])*
        #[inline(always)]
        fn $name(self, $($b: Self)? $($count: u32)?) -> Self {
            build::<$type, Self>(self, #[inline(always)] |at| {
                let $a: $type = get(self, at);
                $(let $b: $type = get($b, at);)?
                $formula
            })
        }
    )*};
}

/// Defines inlined methods.
macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
}
pub(super) use inlined;

/// A register as bytes, words or lanes. Sums and products wrap.
///
/// # Safety
///
/// As for [`Vector`]. A pointer must be valid for the bytes that the method names.
#[allow(dead_code, reason = "the tiers with tuned loops use only a few of the operations")]
pub(crate) trait Integers: Vector {
    /// One quad by itself.
    type Quad: Integers;
    const QUADS: usize = Self::LANES / 4;
    const BYTES: usize = 4 * Self::LANES;

    elementwise! {
        fn xor() = |a, other| -> u32 { a ^ other }
        fn sub_i32() = |a, other| -> i32 { a.wrapping_sub(other) }
        fn mul_i32() = |a, other| -> i32 { a.wrapping_mul(other) }
        fn max_u32() = |a, other| -> u32 { a.max(other) }
        fn shift_left(by) = |a| -> u32 { a << by }
        fn shift_right(by) = |a| -> u32 { a >> by }
        fn shift_right_signed(by) = |a| -> i32 { a >> by }
        /// Zero in each lane that has no bit of `mask`, which is positive.
        fn keep_if_any() = |a, mask| -> u32 { if a & mask == 0 { 0 } else { a } }
        /// The floats that the int32 lanes stand for.
        fn to_f32() = |a| -> i32 { (a as f32).to_bits().cast_signed() }
        /// The smaller of two floats, neither of which is NaN.
        fn min_f32() = |a, other| -> f32 { if a < other { a } else { other } }

        fn add_i16() = |a, other| -> i16 { a.wrapping_add(other) }
        fn sub_i16() = |a, other| -> i16 { a.wrapping_sub(other) }
        fn mul_i16() = |a, other| -> i16 { a.wrapping_mul(other) }
        fn mul_high_u16() = |a, other| -> u16 { ((u32::from(a) * u32::from(other)) >> 16) as u16 }
        fn shift_words_left(by) = |a| -> u16 { a << by }
        fn shift_words_right(by) = |a| -> u16 { a >> by }
        fn shift_words_right_signed(by) = |a| -> i16 { a >> by }

        fn add_i8() = |a, other| -> u8 { a.wrapping_add(other) }
        /// Each byte, negated where that of `other` is negative. Where that is zero, it may become zero.
        fn with_signs() = |a, other| -> i8 { if other < 0 { a.wrapping_neg() } else { a } }
        /// The mean of two unsigned bytes, rounded up.
        fn average_u8() = |a, other| -> u8 { (u16::from(a) + u16::from(other)).div_ceil(2) as u8 }
        /// All ones in each byte where the two are equal.
        fn equal_bytes() = |a, other| -> u8 { if a == other { 0xff } else { 0 } }
    }

    inlined! {
        fn all_i32(self, value: i32) -> Self { self.all_bits(value.cast_unsigned()) }
        fn all_i16(self, value: i16) -> Self { self.all_bits(u32::from(value.cast_unsigned()) * 0x0001_0001) }
        fn all_u8(self, value: u8) -> Self { self.all_bits(u32::from(value) * 0x0101_0101) }

        /// The bits of lane `at`.
        fn lane(self, at: usize) -> u32 { get(self, at) }

        /// The largest of all the lanes, unsigned.
        fn largest_lane(self) -> u32 { (0..Self::LANES).fold(0, |largest, at| self.lane(at).max(largest)) }

        /// The int32 nearest to each float of a magnitude under 2^22, ties to even.
        fn round_to_i32(self) -> Self { self.add(self.all(ROUNDER)).sub_i32(self.all(ROUNDER)) }

        /// The same value, of which the compiler then knows nothing. That keeps it from rearranging a
        /// sum, or from turning one shuffle into two.
        fn opaque(self) -> Self { self }
        /// [`Integers::opaque`] of two values, which the compiler then has to finish at the same time.
        fn opaque_pair(self, other: Self) -> [Self; 2] { [self, other] }

        /// The even bytes and the odd bytes, each as words with their signs extended.
        fn widen_signed_bytes(self) -> [Self; 2] {
            [self.shift_words_left(8).shift_words_right_signed(8), self.shift_words_right_signed(8)]
        }

        /// The same without signs.
        fn widen_bytes(self) -> [Self; 2] { [self.and_bits(self.all_i16(0xff)), self.shift_words_right(8)] }

        /// In each word, the sum of its two signed bytes.
        fn sum_byte_pairs(self) -> Self {
            let [even, odd] = self.widen_signed_bytes();
            even.add_i16(odd)
        }

        /// In each word, the dot product of its two unsigned bytes with those of `signed`. It has to fit.
        fn dot_bytes(self, signed: Self) -> Self {
            let ([a, b], [c, d]) = (self.widen_bytes(), signed.widen_signed_bytes());
            a.mul_i16(c).add_i16(b.mul_i16(d))
        }

        /// [`Integers::dot_bytes`] with both sides signed. No byte of `other` may be -128.
        fn dot_signed_bytes(self, other: Self) -> Self {
            let ([a, b], [c, d]) = (self.widen_signed_bytes(), other.widen_signed_bytes());
            a.mul_i16(c).add_i16(b.mul_i16(d))
        }

        /// In each lane, the dot product of its two signed words with those of `other`.
        fn dot_words(self, other: Self) -> Self {
            let product = |at| i32::from(get::<i16, _>(self, at)) * i32::from(get::<i16, _>(other, at));
            build(self, |at| product(2 * at).wrapping_add(product(2 * at + 1)))
        }

        /// In each lane, the sum of its two signed words.
        fn sum_word_pairs(self) -> Self { self.dot_words(self.all_i16(1)) }

        /// The sum of the 16 signed bytes of quad `quad`.
        fn sum_of_bytes(self, quad: usize) -> i32 {
            let fours = self.sum_byte_pairs().sum_word_pairs();
            (0..4).map(|at| fours.lane(4 * quad + at).cast_signed()).sum()
        }

        /// For each byte of `indices`, which is below 16, that byte of the same quad of `self`.
        fn look_up(self, indices: Self) -> Self {
            build(self, |at| get::<u8, _>(self, at / 16 * 16 + usize::from(get::<u8, _>(indices, at) % 16)))
        }

        /// [`Integers::look_up`] by the low nibble of each byte, for a table that is the same in every quad.
        fn look_up_nibbles(self, bytes: Self) -> Self { self.look_up(bytes.and_bits(bytes.all_u8(15))) }

        /// For each word, that entry of a table, which is given as its low bytes and its high bytes. Its length is a
        /// multiple of 128.
        fn look_up_words(indices: [Self; 8], [low, high]: [&[u8]; 2]) -> [Self; 8] {
            let entry = |index: u16| u16::from_le_bytes([low[usize::from(index)], high[usize::from(index)]]);
            indices.map(|words| build(words, |at| entry(get(words, at))))
        }

        /// Fills each quad with its lane `at`.
        fn spread_lane(self, at: usize) -> Self { self.look_up(self.all_i32(0x0302_0100 + 0x0404_0404 * at as i32)) }

        /// Byte `i` is `value` if bit `i` of `bits` is set, and zero if not. It is for one or two quads.
        fn spread_bits(self, bits: u32, value: u8) -> Self {
            let (byte, bit) = (build(self, |at| (at / 8) as u8), build(self, |at| 1u8 << (at % 8)));
            self.all_bits(bits).look_up(byte).and_bits(bit).equal_bytes(bit).and_bits(self.all_u8(value))
        }

        /// Takes elements of `WIDTH` bytes from `self` and `other` in turn: first those in the low half of
        /// each quad, then those in the high half.
        fn zip<const WIDTH: usize>(self, other: Self) -> [Self; 2] {
            [0, 8].map(|half| build(self, |at| {
                let (quad, element, byte) = (at / 16 * 16, at % 16 / WIDTH, at % WIDTH);
                let source = if element % 2 == 0 { self } else { other };
                get::<u8, _>(source, quad + half + element / 2 * WIDTH + byte)
            }))
        }

        /// In each of up to four rounds, zips each vector of the first half with its like in the second. As many
        /// rounds as `N` has index bits take the vectors' elements in turn, and as many as a quad has undo that.
        fn interleave<const WIDTH: usize, const N: usize>(mut vectors: [Self; N], rounds: u32) -> [Self; N] {
            unroll!(ROUND in [0, 1, 2, 3] {
                let before = vectors;
                for pair in (0..N / 2).filter(|_| ROUND < rounds as usize) {
                    [vectors[2 * pair], vectors[2 * pair + 1]] = before[pair].zip::<WIDTH>(before[N / 2 + pair]);
                }
            });
            vectors
        }

        /// Transposes the lanes of four vectors, in each quad on its own.
        fn transpose(vectors: [Self; 4]) -> [Self; 4] {
            let [a, b, c, d] = vectors;
            let ([ab, ab_high], [cd, cd_high]) = (a.zip::<4>(b), c.zip::<4>(d));
            let ([first, second], [third, fourth]) = (ab.zip::<8>(cd), ab_high.zip::<8>(cd_high));
            [first, second, third, fourth]
        }

        /// In each quad, lane `v` is the sum of the four int32 lanes of vector `v`.
        fn sum_lanes(vectors: [Self; 4]) -> Self {
            let [a, b, c, d] = vectors;
            let ([ab, ab_high], [cd, cd_high]) = (a.zip::<4>(b), c.zip::<4>(d));
            let [low, high] = ab.add_bits(ab_high).zip::<8>(cd.add_bits(cd_high));
            low.add_bits(high)
        }

        /// The sums of neighbouring floats: in each quad those of `self`, then those of `other`.
        fn sum_float_pairs(self, other: Self) -> Self {
            build(self, |at| {
                let (source, first) = (if at % 4 < 2 { self } else { other }, at / 4 * 4 + at % 2 * 2);
                get::<f32, _>(source, first) + get::<f32, _>(source, first + 1)
            })
        }

        /// Adds the floats of the high half to those of the low half, until one quad is left.
        fn fold_quads(self) -> Self::Quad {
            let quad = |at: usize| {
                // SAFETY: `self` proves the CPU, and has this quad.
                unsafe { Self::Quad::load(ptr::from_ref(&self).cast::<f32>().add(4 * (at % Self::QUADS))) }
            };
            match Self::QUADS {
                1 => quad(0),
                2 => quad(0).add(quad(1)),
                _ => quad(0).add(quad(2)).add(quad(1).add(quad(3))),
            }
        }

        /// The int32 sums of neighbouring quads: those of `self`, then those of `other`.
        fn sum_quad_pairs(self, other: Self) -> Self {
            let lane = |at: usize| if at < Self::LANES { self.lane(at) } else { other.lane(at - Self::LANES) };
            build(self, |at| lane(at / 4 * 8 + at % 4).wrapping_add(lane(at / 4 * 8 + at % 4 + 4)))
        }

        /// In each quad, the int32 lanes of four vectors as bytes, in which they have to fit.
        fn narrow_to_bytes(vectors: [Self; 4]) -> Self {
            build(vectors[0], |at| vectors[at % 16 / 4].lane(at / 16 * 4 + at % 4) as u8)
        }

        /// Swaps the bits of `other` that `mask` covers with those of `self` that lie `by` places higher.
        fn exchange_bits(self, other: Self, by: u32, mask: u8) -> [Self; 2] {
            let differing = self.shift_right(by).xor(other).and_bits(self.all_u8(mask));
            [self.xor(differing.shift_left(by)), other.xor(differing)]
        }

        /// Moves the lanes whose bit is set to the front of the register, in order.
        fn compress(self, bits: u16) -> Self {
            const { assert!(Self::QUADS == 1, "a wider register has to override this") };
            let indices = &SET_LANES[usize::from(bits % 16)];
            // SAFETY: `self` proves the CPU, and the indices fill a quad.
            self.look_up(unsafe { Self::read(indices.as_ptr().cast()) })
        }

        /// [`Vector::load`] from bytes.
        unsafe fn read(from: *const u8) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { Self::load(from.cast()) }
        }

        /// The same four bytes, which are aligned, in every lane.
        unsafe fn broadcast(from: *const u8) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { Self::splat(from.cast::<f32>().read()) }
        }

        /// Quad `q` is the 16 bytes at `from(q)`.
        unsafe fn load_quads(from: impl Fn(usize) -> *const u8) -> Self {
            const { assert!(Self::QUADS == 1, "a wider register has to override this") };
            // SAFETY: passed on from the caller.
            unsafe { Self::read(from(0)) }
        }

        /// The same 16 bytes in every quad.
        unsafe fn splat_quad(from: *const u8) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { Self::load_quads(|_| from) }
        }

        /// Each two quads are the 32 bytes at `from(pair)`.
        unsafe fn load_quad_pairs(from: impl Fn(usize) -> *const u8) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { Self::load_quads(|quad| from(quad / 2).add(quad % 2 * 16)) }
        }

        /// A quarter of a register of unsigned bytes, as lanes.
        unsafe fn load_u8(from: *const u8) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { build(Self::splat(0.0), |at| u32::from(from.add(at).read())) }
        }

        /// Each word is that at `from(word)`.
        unsafe fn load_words(from: impl Fn(usize) -> *const u16) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { build(Self::splat(0.0), #[inline(always)] |at| from(at).read()) }
        }

        /// Half a register of signed bytes, as words.
        unsafe fn load_i8(from: *const u8) -> Self {
            // SAFETY: passed on from the caller.
            unsafe { build(Self::splat(0.0), |at| i16::from(from.add(at).read().cast_signed())) }
        }
    }
}

/// For each byte, the indices of its set bits.
pub(super) static SET_BITS: [[u8; 8]; 256] = {
    let (mut table, mut byte) = ([[0; 8]; 256], 0);
    while byte < table.len() {
        let (mut rest, mut count) = (byte, 0);
        while rest != 0 {
            table[byte][count] = rest.trailing_zeros() as u8;
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        byte += 1;
    }
    table
};

/// For each four bits, the indices of the bytes of the lanes whose bit is set, in order.
static SET_LANES: [[u32; 4]; 16] = {
    let (mut table, mut at) = ([[0; 4]; 16], 0);
    while at < 16 * 4 {
        table[at / 4][at % 4] = 0x0302_0100 + 0x0404_0404 * SET_BITS[at / 4][at % 4] as u32;
        at += 1;
    }
    table
};
