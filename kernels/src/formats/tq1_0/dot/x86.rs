//! `tq1_0.dot` on `avx2` and `avx512`. The five digits of a vector take 22 operations, which the tokens
//! share.

use core::arch::x86_64::{__m256, __m512};

use super::tile::{WORDS, levels_at, tiles};
use crate::formats::tq1_0::codec::BLOCK_BYTES;
use crate::matmul::backend::{Backend, Task};
use crate::matmul::dot::loops;
use crate::matmul::dot::rounding::{LongGroup, long_backend};
use crate::matmul::dot::x86::{Engine, PREFETCH_BYTES, broadcast, over_tile, update};
use crate::simd::x86::{Avx2, Integers, Wide};
use crate::simd::{prefetch, unroll};

pub(super) static AVX2: Backend =
    long_backend::<Avx2>(tiles::<16, 4>(loops!(packed<__m256>, [1, 2, 3, 4])));
pub(super) static AVX512: Backend =
    long_backend::<Avx2>(tiles::<32, 4>(loops!(packed<__m512>, [1, 2, 3, 4, 5, 6])));

trait Digits: Engine {
    fn add_products(self, digits: Self, levels: Self) -> Self;
    fn to_lanes(self) -> Self;
}

/// A word holds half of a block's products, at most 128 × 2 × 127.
impl Digits for __m256 {
    #[inline(always)]
    fn add_products(self, digits: Self, levels: Self) -> Self {
        self.add_i16(digits.dot_bytes(levels)).opaque()
    }

    #[inline(always)]
    fn to_lanes(self) -> Self {
        self.dot_words(self.all_i16(1))
    }
}

impl Digits for __m512 {
    #[inline(always)]
    fn add_products(self, digits: Self, levels: Self) -> Self {
        self.add_dots(digits, levels)
    }

    #[inline(always)]
    fn to_lanes(self) -> Self {
        self
    }
}

/// Each byte goes to the top of a word, where one multiply brings digits out and another drops them.
#[inline(always)]
unsafe fn digits<V: Integers>(from: *const u8) -> [V; 5] {
    const TABLES: [[u8; 16]; 2] = [
        [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0],
        [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0],
    ];
    // SAFETY: the caller vouches for the tier and for a vector.
    let (bytes, first, second) = unsafe {
        (V::load(from.cast()), V::splat_quad(TABLES[0].as_ptr()), V::splat_quad(TABLES[1].as_ptr()))
    };
    let (mut even, mut odd) =
        (bytes.mul_i16(bytes.all_i16(256)), bytes.and_bits(bytes.all_i16(-256)));
    let (nine, mut digits) = (bytes.all_i16(9).opaque(), [bytes; 5]);
    for pair in digits.chunks_mut(2) {
        let by = if pair.len() == 2 { nine } else { bytes.all_i16(3) };
        let top = even.mul_high_u16(by).or_bits(odd.mul_high_u16(by).shift_left(bytes.all_i32(8)));
        match pair {
            [high, low] => (*high, *low) = (first.look_up(top), second.look_up(top)),
            last => last[0] = top,
        }
        (even, odd) = (even.mul_i16(nine), odd.mul_i16(nine));
    }
    digits
}

unsafe fn packed<V: Digits, const TOKENS: usize>(task: &Task<*const u8>) {
    let (ahead, word_bytes) = (task.cpu.prefetch_distance(PREFETCH_BYTES), 2 * size_of::<V>());
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of a tile and for as many groups of
    // each token.
    unsafe {
        over_tile::<V, TOKENS>(
            task,
            2 * V::LANES * BLOCK_BYTES,
            #[inline(always)]
            |totals, index, mut from| {
                let group = |token| task.token::<LongGroup>(token).add(index);
                let mut sums = [[V::splat(0.0); 2]; TOKENS];
                unroll!(PART in [0, 1, 2] {
                    for word in 0..WORDS[PART] {
                        // The last word's takes in the units.
                        prefetch(from.wrapping_add(ahead), word_bytes + PART / 2 * 4 * V::LANES);
                        let both = [digits::<V>(from), digits::<V>(from.add(size_of::<V>()))];
                        unroll!(DIGIT in [0, 1, 2, 3, 4] {
                            if const { PART + DIGIT < 6 } {
                                let at = levels_at(PART, DIGIT) + 4 * word;
                                update!(sums, |sum, token, v| {
                                    sum.add_products(both[v][DIGIT], broadcast(group(token).cast::<u8>().add(at)))
                                });
                            }
                        });
                        from = from.add(word_bytes);
                    }
                });
                update!(totals, |total, token, v| {
                    let sum = sums[token][v]
                        .to_lanes()
                        .add_bits(total.all_i32((*group(token)).minus_sum));
                    let units = V::load_f16(from.add(2 * V::LANES * v).cast());
                    total.add(sum.to_f32().mul(units).mul(broadcast(group(token).cast())))
                });
            },
        );
    }
}
