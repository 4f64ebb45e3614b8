//! Integer sums on AArch64, for eight keys at a time so that an in-order core has chains to interleave.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Rounded, Sums};
use crate::simd::aarch64::{Dotprod, Neon};

type Quants = [int8x16_t; 2];

/// Implements [`Sums`] from an expression for four partial sums of a key and a query.
macro_rules! sums {
    ($token:ty, |$key:ident, $query:ident| $partial:expr) => {
        impl Sums for $token {
            type Floats = [float32x4_t; 2];
            type Keys = [Quants; 8];

            #[inline(always)]
            unsafe fn keys(self, start: impl Fn(usize) -> *const u8) -> Self::Keys {
                // SAFETY: the caller vouches for the bytes.
                core::array::from_fn(|key| unsafe { start(key).cast::<Quants>().read_unaligned() })
            }

            #[inline(always)]
            fn sums(self, keys: &Self::Keys, query: &Rounded) -> Self::Floats {
                // SAFETY: `self` proves the CPU, and the query has 32 quants.
                unsafe {
                    let $query = query.quants.as_ptr().cast::<Quants>().read_unaligned();
                    let mut sums = [vdupq_n_s32(0); 8];
                    for (sums, $key) in sums.iter_mut().zip(keys) {
                        *sums = $partial;
                    }
                    let [a, b, c, d, e, f, g, h] = sums;
                    [
                        vcvtq_f32_s32(vpaddq_s32(vpaddq_s32(a, b), vpaddq_s32(c, d))),
                        vcvtq_f32_s32(vpaddq_s32(vpaddq_s32(e, f), vpaddq_s32(g, h))),
                    ]
                }
            }
        }
    };
}

/// Sums of two products, which are at most 2 × 128 × 127.
#[inline(always)]
fn pairs(key: int8x16_t, query: int8x16_t) -> int16x8_t {
    // SAFETY: the target has NEON.
    unsafe { vmlal_high_s8(vmull_s8(vget_low_s8(key), vget_low_s8(query)), key, query) }
}

/// The intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn add_dots(mut sums: int32x4_t, key: int8x16_t, query: int8x16_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) key, in(vreg) query,
            options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

sums!(Neon, |key, query| {
    vpadalq_s16(vpaddlq_s16(pairs(key[0], query[0])), pairs(key[1], query[1]))
});
sums!(Dotprod, |key, query| add_dots(add_dots(vdupq_n_s32(0), key[0], query[0]), key[1], query[1]));
