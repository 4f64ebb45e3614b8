//! How each x86 tier multiplies. Both have instructions that want one side unsigned.

use core::arch::x86_64::*;
use core::mem::transmute;

use crate::Cpu;
use crate::matmul::dot::Scheme;
use crate::matmul::dot::rounding::{self, Round};
use crate::matmul::dot::shape::TABLE;
use crate::matmul::dot::tile::Order;
use crate::simd::x86::{Avx2, Avx512, Integers, Wide};
use crate::simd::{Token, Vector, intrinsics};

/// A lane first gathers a *partial* sum, in whatever form suits the tier, which is then scaled and
/// added to a 32-bit sum. The unsafe methods need the tier, and a group behind any pointer.
pub(crate) trait Engine: Integers + Order {
    type Token: Token;

    /// The bytes of a token's activations for a block. Every kind of group starts as `Group` does.
    fn group_bytes<S: Scheme>() -> usize;
    /// By how much what is multiplied exceeds a weight's level.
    fn offset<S: Scheme>() -> i32;
    /// The steps in a partial sum, or zero if it is the sum itself.
    fn steps<S: Scheme>() -> usize;
    /// What the sums of a block without scales start from, to make up for the offset.
    unsafe fn start<S: Scheme>(group: *const u8) -> Self;
    /// What `dot` takes for these codes.
    fn weights<S: Scheme>(codes: Self) -> Self;
    /// Adds the products with the four levels at `levels` to a partial sum, or starts one.
    unsafe fn dot<S: Scheme>(partial: Option<Self>, weights: Self, levels: *const u8) -> Self;
    /// What `add_scaled` takes for one of each lane's two words.
    fn scale(words: Self, which: usize) -> Self;
    fn add_scaled(self, partial: Self, scale: Self) -> Self;
    /// Adds `dot_words` of the two.
    fn add_word_dots(self, a: Self, b: Self) -> Self;
}

/// A group as `avx2` takes it for weights of a whole byte.
#[repr(C)]
pub(super) struct SplitGroup {
    scale: f32,
    /// The sum of the magnitudes of the negative levels.
    start: i32,
    pub magnitudes: [u8; 32],
    /// All ones in each byte whose level is negative.
    pub negatives: [u8; 32],
}

#[target_feature(enable = "avx2")]
pub(super) unsafe fn prepare_split<const F32_UNIT: bool>(_: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each group. The transmuted
    // types are plain bytes.
    unsafe {
        Avx2::round_all::<F32_UNIT>(input.as_chunks().0, |index, group| {
            let (levels, zero) =
                (_mm256_loadu_si256(group.levels.as_ptr().cast()), _mm256_setzero_si256());
            let (magnitudes, negatives) =
                (_mm256_abs_epi8(levels), _mm256_cmpgt_epi8(zero, levels));
            let eights = _mm256_sad_epu8(_mm256_and_si256(magnitudes, negatives), zero);
            prepared.cast::<SplitGroup>().add(index).write(SplitGroup {
                scale: group.scale,
                start: transmute::<__m256i, [i64; 4]>(eights).iter().sum::<i64>() as i32,
                magnitudes: transmute::<__m256i, [u8; 32]>(magnitudes),
                negatives: transmute::<__m256i, [u8; 32]>(negatives),
            });
        });
    }
}

/// The four bytes at `from`, which is aligned, in every lane.
#[inline(always)]
pub(crate) unsafe fn broadcast<V: Vector>(from: *const u8) -> V {
    // SAFETY: the caller vouches for the tier and the bytes.
    unsafe { V::splat(from.cast::<f32>().read()) }
}

impl Order for __m256 {
    const ROWS: usize = 8;
}

/// A partial sum is two words. Small codes take two operations per 32 multiply-adds, for as many
/// steps as a word holds two products of the largest code and 127 for.
///
/// A level that fills a byte takes four, since a word holds only 2 × 128 × 127. That of a table gives
/// its sign to the activation. A stored byte takes the activation's as a one's complement,
/// `-weight - 1`, which keeps off the multipliers' ports; the start makes up for the ones.
impl Engine for __m256 {
    type Token = Avx2;

    intrinsics! {
        fn group_bytes<S: Scheme>() -> usize { if S::BITS == 8 { size_of::<SplitGroup>() } else { rounding::group_bytes::<S>() } }
        fn offset<S: Scheme>() -> i32 { const { S::SHAPE.codes.offset() } }
        fn steps<S: Scheme>() -> usize { if S::WIDE { 1 } else { (128 >> S::BITS).min(S::SUB_LEN / 4) } }
        unsafe fn start<S: Scheme>(group: *const u8) -> Self {
            let start = broadcast::<Self>(group.add(4));
            if S::BITS == 8 { start } else { start.mul_i32(start.all_i32(Self::offset::<S>())) }
        }
        fn weights<S: Scheme>(codes: Self) -> Self {
            if S::TABLE { Self::splat_quad(TABLE.as_ptr().cast()).look_up(codes) } else { codes }
        }
        unsafe fn dot<S: Scheme>(partial: Option<Self>, weights: Self, levels: *const u8) -> Self {
            let products = if S::TABLE {
                let (weights, levels) = (_mm256_castps_si256(weights), _mm256_castps_si256(broadcast(levels)));
                _mm256_castsi256_ps(_mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(levels, weights)))
            } else if S::BITS == 8 {
                broadcast::<Self>(levels).dot_bytes(weights.xor(broadcast(levels.add(32))))
            } else {
                weights.dot_bytes(broadcast(levels))
            };
            match partial {
                Some(partial) => partial.add_i16(products).opaque(),
                None => products,
            }
        }
        fn scale(words: Self, which: usize) -> Self {
            const TWICE: [u32; 4] = [0x0100_0100, 0x0504_0504, 0x0908_0908, 0x0d0c_0d0c];
            words.look_up(Self::splat_quad(TWICE.as_ptr().cast()).add_bits(words.all_u8(2 * which as u8)))
        }
        fn add_scaled(self, partial: Self, scale: Self) -> Self { self.add_word_dots(partial, scale).opaque() }
        fn add_word_dots(self, a: Self, b: Self) -> Self { self.add_bits(a.dot_words(b)) }
    }
}

impl Order for __m512 {
    const ROWS: usize = 16;
}

/// One operation per 64 multiply-adds, into 32 bits. Levels that fill a byte are raised by 128.
impl Engine for __m512 {
    type Token = Avx512;

    intrinsics! {
        fn group_bytes<S: Scheme>() -> usize { rounding::group_bytes::<S>() }
        fn offset<S: Scheme>() -> i32 { if S::WIDE { 128 } else { const { S::SHAPE.codes.offset() } } }
        fn steps<S: Scheme>() -> usize { if S::SCALED { S::SUB_LEN / 4 } else { 0 } }
        unsafe fn start<S: Scheme>(group: *const u8) -> Self {
            let minus_sum = broadcast::<Self>(group.add(4));
            minus_sum.mul_i32(minus_sum.all_i32(Self::offset::<S>()))
        }
        fn weights<S: Scheme>(codes: Self) -> Self {
            let raised = codes.all_u8(128);
            match (S::TABLE, S::BITS) {
                (true, _) => Self::splat_quad(TABLE.as_ptr().cast()).xor(raised).look_up(codes),
                (_, 8) => codes.xor(raised),
                _ => codes,
            }
        }
        unsafe fn dot<S: Scheme>(partial: Option<Self>, weights: Self, levels: *const u8) -> Self {
            partial.unwrap_or(weights.all_i32(0)).add_dots(weights, broadcast(levels))
        }
        fn scale(words: Self, which: usize) -> Self {
            words.shift_left(words.all_i32(16 - 16 * which as i32)).shift_right_signed(words.all_i32(16))
        }
        fn add_scaled(self, partial: Self, scale: Self) -> Self { self.add_bits(partial.mul_i32(scale)) }
        fn add_word_dots(self, a: Self, b: Self) -> Self {
            let [sums, a, b] = transmute::<[Self; 3], [__m512i; 3]>([self, a, b]);
            _mm512_castsi512_ps(_mm512_dpwssd_epi32(sums, a, b))
        }
    }
}
