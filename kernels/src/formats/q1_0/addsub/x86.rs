//! `q1_0.addsub` on `avx2` and `avx512`: one row per 128-bit quad, one group per lane.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::planes::{self, Permute, Planes};
use crate::formats::q1_0::codec::BLOCK_BYTES;
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::rounding::GROUP_LEN;
use crate::matmul::dot::x86::gather;
use crate::matmul::lookahead::Lookahead;
use crate::simd::x86::{Avx2, Avx512, Integers, Wide};
use crate::simd::{Token, Vector, intrinsics, prefetch};

pub(super) static AVX2: Backend = Backend {
    prepared_bytes: size_of::<Planes>(),
    form: super::FORM,
    prepare: planes::prepare::<Avx2, Planes>,
    prepare_paired: None,
    tiles: None,
    // More tokens outgrow the 16 registers, and each then costs more.
    raw: Some(Raw { rows: __m256::LANES, mul: &[raw::<__m256, 1>, raw::<__m256, 2>] }),
};

pub(super) static AVX512: Backend = Backend {
    prepared_bytes: size_of::<Planes>(),
    form: super::FORM,
    prepare: planes::prepare::<Avx2, Planes>,
    prepare_paired: None,
    tiles: None,
    raw: Some(Raw {
        rows: __m512::LANES,
        mul: &[raw::<__m512, 1>, raw::<__m512, 2>, raw::<__m512, 3>, raw::<__m512, 4>],
    }),
};

impl Permute for Avx2 {
    intrinsics! {
        // Interleaving the two halves rotates a byte's 7-bit index left by one.
        unsafe fn permute(levels: &[[i8; GROUP_LEN]; 4]) -> [[i8; 16]; 8] {
            let mut vectors = transmute::<[[i8; GROUP_LEN]; 4], [__m128i; 8]>(*levels);
            for _ in 0..4 {
                let before = vectors;
                for at in 0..4 {
                    vectors[2 * at] = _mm_unpacklo_epi8(before[at], before[at + 4]);
                    vectors[2 * at + 1] = _mm_unpackhi_epi8(before[at], before[at + 4]);
                }
            }
            transmute::<[__m128i; 8], [[i8; 16]; 8]>(vectors)
        }
    }
}

/// Table `j` gives 2 for an index that has bit `j` set, and 0 for the others.
static TWICE_BIT: [[u8; 64]; 4] = {
    let mut tables = [[0; 64]; 4];
    let mut at = 0;
    while at < 4 * 64 {
        tables[at / 64][at % 64] = 2 * ((at % 64) >> (at / 64) & 1) as u8;
        at += 1;
    }
    tables
};

trait SignedSums: Integers {
    type Token: Token;

    /// For each bit of the sign bytes, 2 where it is set and 0 where it is clear.
    fn twice_bits(self) -> [Self; 8];
    /// Each group's sum of levels, with the signs that `twice_bits` stands for.
    fn signed_sums(twice_bits: &[Self; 8], planes: &Planes) -> Self;
}

/// Per 256 weights, 11 operations that the tokens share and 17 for each. A 16-bit sum is at most
/// 16 × 2 × 127.
impl SignedSums for __m256 {
    type Token = Avx2;

    intrinsics! {
        fn twice_bits(self) -> [Self; 8] {
            let nibbles = [self, self.high_nibbles()];
            let mut bits = [self; 8];
            for (bit, twice) in bits.iter_mut().enumerate() {
                let table = Self::load(TWICE_BIT[bit % 4].as_ptr().cast());
                *twice = table.look_up(nibbles[bit / 4].and_bits(self.all_u8(15)));
            }
            bits
        }
        fn signed_sums(twice_bits: &[Self; 8], planes: &Planes) -> Self {
            let mut sums = Self::splat(0.0);
            for (twice, levels) in twice_bits.iter().zip(&planes.levels) {
                sums = sums.add_i16(twice.dot_bytes(Self::splat_quad(levels.as_ptr().cast())));
            }
            let minus_sums = Self::splat_quad(planes.minus_sums.as_ptr().cast());
            minus_sums.add_bits(sums.dot_words(sums.all_i16(1)))
        }
    }
}

/// Per 512 weights, 9 operations that the tokens share and 8 for each. `vpermb` ignores the top of
/// its index, which saves the masks. The sums are 32 bits wide from the start.
impl SignedSums for __m512 {
    type Token = Avx512;

    intrinsics! {
        fn twice_bits(self) -> [Self; 8] {
            let nibbles = [self, self.high_nibbles()];
            let mut bits = [self; 8];
            for (bit, twice) in bits.iter_mut().enumerate() {
                *twice = Self::load(TWICE_BIT[bit % 4].as_ptr().cast()).look_up_64(nibbles[bit / 4]);
            }
            bits
        }
        fn signed_sums(twice_bits: &[Self; 8], planes: &Planes) -> Self {
            let mut sums = Self::splat_quad(planes.minus_sums.as_ptr().cast());
            for (&twice, levels) in twice_bits.iter().zip(&planes.levels) {
                sums = sums.add_dots(twice, Self::splat_quad(levels.as_ptr().cast()));
            }
            sums
        }
    }
}

unsafe fn raw<V: SignedSums, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: the driver vouches for the tier. The task has `LANES` rows of `blocks` blocks, as many
    // outputs for each token, and the planes that `prepare` wrote.
    unsafe {
        V::Token::of(task.cpu).enter(
            #[inline(always)]
            || {
                let mut totals = [[V::splat(0.0); 4]; TOKENS];
                let mut ahead = Lookahead::new(task, V::LANES, V::LANES, BLOCK_BYTES);
                for index in 0..task.blocks {
                    prefetch(ahead.take(), V::LANES * BLOCK_BYTES);
                    let weight_scales = gather::scales::<V>(&task.weights, index * BLOCK_BYTES);
                    let signs = gather::rows::<V>(&task.weights, index * BLOCK_BYTES + 2);
                    for (row, signs) in signs.into_iter().enumerate() {
                        let twice_bits = signs.twice_bits();
                        let lane = signs.all_i32(0x0302_0100 + 0x0404_0404 * row as i32);
                        let weight_scales = weight_scales.look_up(lane);
                        for (token, totals) in totals.iter_mut().enumerate() {
                            let planes = &*task.token::<Planes>(token).add(index);
                            let sums = V::signed_sums(&twice_bits, planes).to_f32();
                            let scales = V::splat_quad(planes.scales.as_ptr().cast());
                            totals[row] = totals[row].add(sums.mul(weight_scales).mul(scales));
                        }
                    }
                }
                for (token, totals) in totals.into_iter().enumerate() {
                    let [a, b, c, d] = V::transpose(totals);
                    a.add(b).add(c.add(d)).store(task.output(token));
                }
            },
        );
    }
}
