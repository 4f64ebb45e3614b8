//! The `wasm` tier: WebAssembly's SIMD128. It has no multiply of bytes, f16 conversion or prefetch.

use core::arch::wasm32::*;

use super::portable::{Multiplier, Portable, from_f16, to_f16};
use super::{CHUNK, Integers, Simd, Vector};

token!(Wasm: v128);

impl Portable for Wasm {
    const MULTIPLIER: Multiplier = Multiplier::WordPairs;
    type Narrow = Self;
}

impl Simd for Wasm {
    type Wide = [v128; 4];

    intrinsics! {
        fn less_bits(self, values: Self::Wide, limit: Self::Wide) -> u16 {
            i8x16_bitmask(v128::narrow_to_bytes([0, 1, 2, 3].map(|part| f32x4_lt(values[part], limit[part]))))
        }
        fn load_bytes(self, bytes: &[i8; CHUNK]) -> Self::Wide {
            let four = |at: usize| i16x8_extend_low_i8x16(v128_load32_zero(bytes[at..].as_ptr().cast()));
            [0, 4, 8, 12].map(|at| i32x4_extend_low_i16x8(four(at)).to_f32())
        }
        fn truncate_to_bytes(self, values: Self::Wide) -> [i8; CHUNK] {
            core::mem::transmute::<v128, [i8; CHUNK]>(v128::narrow_to_bytes(values.truncate_to_bits()))
        }
    }
}

impl Vector for v128 {
    const LANES: usize = 4;

    one_intrinsic! {
        add(other) = f32x4_add;
        sub(other) = f32x4_sub;
        mul(other) = f32x4_mul;
        and_bits(other) = v128_and;
        or_bits(other) = v128_or;
        add_bits(other) = i32x4_add;
        truncate_to_bits() = i32x4_trunc_sat_f32x4;
    }

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { f32x4_splat(value) }
        unsafe fn load(from: *const f32) -> Self { v128_load(from.cast()) }
        unsafe fn store(self, to: *mut f32) { v128_store(to.cast(), self) }
        unsafe fn load_f16(from: *const u16) -> Self { from_f16(Self::load_bf16(from)) }
        unsafe fn load_bf16(from: *const u16) -> Self { u32x4_load_extend_u16x4(from).shift_left(16) }
        unsafe fn store_f16(self, to: *mut u16) { to.cast::<u64>().write_unaligned(u64x2_extract_lane::<0>(to_f16(self))) }
        // `f32x4.max` would do, but takes eight instructions on x86.
        fn max(self, other: Self) -> Self { f32x4_pmax(self, f32x4_pmin(self.all(f32::INFINITY), other)) }
        fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
            v128_bitselect(then, otherwise, f32x4_lt(self, limit))
        }
        fn bits_to_exponent(self) -> Self { self.shift_left(23) }
    }
}

impl Integers for v128 {
    type Quad = Self;

    one_intrinsic! {
        xor(other) = v128_xor;
        sub_i32(other) = i32x4_sub;
        mul_i32(other) = i32x4_mul;
        max_u32(other) = u32x4_max;
        to_f32() = f32x4_convert_i32x4;
        min_f32(other) = f32x4_pmin;
        add_i16(other) = i16x8_add;
        sub_i16(other) = i16x8_sub;
        mul_i16(other) = i16x8_mul;
        add_i8(other) = i8x16_add;
        average_u8(other) = u8x16_avgr;
        equal_bytes(other) = i8x16_eq;
        sum_byte_pairs() = i16x8_extadd_pairwise_i8x16;
        sum_word_pairs() = i32x4_extadd_pairwise_i16x8;
        dot_words(other) = i32x4_dot_i16x8;
        look_up(indices) = i8x16_swizzle;
    }

    intrinsics! {
        // An engine keeps loads and stores in order, but leaves arithmetic until its result is needed, and so
        // spills every load of a long loop. A store makes it finish the value here.
        fn opaque(self) -> Self { core::ptr::write_volatile(&mut core::mem::zeroed(), self); self }
        fn shift_left(self, by: u32) -> Self { u32x4_shl(self, by) }
        fn shift_right(self, by: u32) -> Self { u32x4_shr(self, by) }
        fn shift_right_signed(self, by: u32) -> Self { i32x4_shr(self, by) }
        fn shift_words_left(self, by: u32) -> Self { u16x8_shl(self, by) }
        fn shift_words_right(self, by: u32) -> Self { u16x8_shr(self, by) }
        fn shift_words_right_signed(self, by: u32) -> Self { i16x8_shr(self, by) }
        fn with_signs(self, other: Self) -> Self { v128_bitselect(i8x16_neg(self), self, i8x16_lt(other, self.all_i32(0))) }
        fn keep_if_any(self, mask: Self) -> Self { v128_andnot(self, i32x4_eq(self.and_bits(mask), self.all_i32(0))) }
        fn sum_float_pairs(self, other: Self) -> Self {
            i32x4_shuffle::<0, 2, 4, 6>(self, other).add(i32x4_shuffle::<1, 3, 5, 7>(self, other))
        }
        fn narrow_to_bytes(vectors: [Self; 4]) -> Self {
            let [a, b, c, d] = vectors;
            i8x16_narrow_i16x8(i16x8_narrow_i32x4(a, b), i16x8_narrow_i32x4(c, d))
        }
        unsafe fn broadcast(from: *const u8) -> Self { v128_load32_splat(from.cast()) }
        unsafe fn load_u8(from: *const u8) -> Self { u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(v128_load32_zero(from.cast()))) }
        unsafe fn load_i8(from: *const u8) -> Self { i16x8_load_extend_i8x8(from.cast()) }
    }

    #[inline(always)]
    fn zip<const WIDTH: usize>(self, b: Self) -> [Self; 2] {
        match WIDTH {
            1 => [
                i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(self, b),
                i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(
                    self, b,
                ),
            ],
            2 => [
                i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(self, b),
                i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(self, b),
            ],
            4 => [i32x4_shuffle::<0, 4, 1, 5>(self, b), i32x4_shuffle::<2, 6, 3, 7>(self, b)],
            _ => [i64x2_shuffle::<0, 2>(self, b), i64x2_shuffle::<1, 3>(self, b)],
        }
    }
}
