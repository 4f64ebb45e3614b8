//! x86-64: one file for each width of register. `avx2` and `avxvnni` have the same one.

/// Defines the methods of [`Integers`](super::Integers) that every width builds alike from its intrinsics.
macro_rules! shared {
    (
        shifts { $($shift:ident = $by_count:ident;)* }
        zips { $($width:literal = $low:ident, $high:ident;)* }
        packs { $to_words:ident, $to_bytes:ident }
        shuffle { $shuffle:ident }
    ) => {
        $(
            #[inline(always)]
            fn $shift(self, by: u32) -> Self {
                // SAFETY: `self` proves the tier.
                unsafe { cast($by_count(cast(self), _mm_cvtsi32_si128(by.cast_signed()))) }
            }
        )*

        #[inline(always)]
        fn zip<const WIDTH: usize>(self, other: Self) -> [Self; 2] {
            $(if const { WIDTH == $width } {
                // SAFETY: `self` proves the tier.
                return unsafe { cast([$low(cast(self), cast(other)), $high(cast(self), cast(other))]) };
            })*
            unreachable!("an element has 1, 2, 4 or 8 bytes")
        }

        intrinsics! {
            fn narrow_to_bytes(vectors: [Self; 4]) -> Self {
                let [a, b, c, d] = vectors;
                cast($to_bytes($to_words(cast(a), cast(b)), $to_words(cast(c), cast(d))))
            }
            fn sum_float_pairs(self, other: Self) -> Self {
                $shuffle::<0b10_00_10_00>(self, other).add($shuffle::<0b11_01_11_01>(self, other))
            }
            fn opaque_pair(self, other: Self) -> [Self; 2] { opaque_pair(self, other) }
            fn sum_byte_pairs(self) -> Self { self.all_u8(1).dot_bytes(self) }
        }
    };
}

/// Defines the functions of a register that need assembly.
macro_rules! in_assembly {
    ($features:literal, $register:ty, $class:ident, $multiply:literal, $first:ident) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn opaque(mut vector: $register) -> $register {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} */", inout($class) vector, options(pure, nomem, nostack, preserves_flags)) };
            vector
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn opaque_pair(mut a: $register, mut b: $register) -> [$register; 2] {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} {} */", inout($class) a, inout($class) b, options(pure, nomem, nostack, preserves_flags)) };
            [a, b]
        }

        /// The intrinsic is spelled as a wide multiply, which the compiler fails to put together again.
        #[inline]
        #[target_feature(enable = $features)]
        fn mul_high(a: $register, b: $register) -> $register {
            let high;
            // SAFETY: the features have the instruction, which touches only these registers.
            unsafe { in_assembly!(@$first $multiply, $class, a, b, high) };
            high
        }
    };
    (@overwritten $text:literal, $class:ident, $a:ident, $b:ident, $result:ident) => {
        asm!($text, inlateout($class) $a => $result, in($class) $b, options(pure, nomem, nostack, preserves_flags))
    };
    (@kept $text:literal, $class:ident, $a:ident, $b:ident, $result:ident) => {
        asm!($text, lateout($class) $result, in($class) $a, in($class) $b, options(pure, nomem, nostack, preserves_flags))
    };
}

mod avx2;
mod avx512;
mod ssse3;

use core::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
use core::{hint::black_box, mem::MaybeUninit};

pub(crate) use avx2::{Avx2, Avxvnni};
pub(crate) use avx512::Avx512;
pub(crate) use ssse3::Ssse3;

/// Aligns the stack frame of the function that it is inlined into.
///
/// LLVM aligns a frame for a local variable, but not for spills. Without this, each spill of a wide
/// register may straddle two cache lines, which makes a loop's speed depend on its caller's stack.
#[inline(always)]
pub(super) fn align_frame<Register>() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code)] u8);
    if size_of::<Register>() > 16 {
        black_box(&MaybeUninit::<Line>::uninit());
    }
}

#[inline(always)]
pub(super) fn prefetch_to_l1(address: *const u8) {
    // SAFETY: SSE is enabled, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

#[inline(always)]
pub(super) fn prefetch_to_l2(address: *const u8) {
    // SAFETY: SSE is enabled, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
}
