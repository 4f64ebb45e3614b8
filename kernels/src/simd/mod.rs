//! What the kernels are written over: a token for each instruction set, the dispatcher that makes
//! one from a [`Cpu`], and the vectors.
//!
//! Code over these must be `#[inline(always)]` all the way up to [`Token::enter`], and so must its
//! closures, or it is compiled without the tier's instructions.

use crate::{Cpu, Tier};

/// Defines inlined methods whose bodies are intrinsics of the implementing type's tier.
macro_rules! intrinsics {
    ($(
        $($word:ident)+ $(<$type:ident: $bound:ident>)? ($($arguments:tt)*) $(-> $result:ty)?
        { $($body:tt)* }
    )*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "which intrinsics are safe depends on the target")]
        $($word)+ $(<$type: $bound>)? ($($arguments)*) $(-> $result)? {
            // SAFETY: either `self` exists, which proves the tier, or the method is unsafe and its
            // caller vouches for the tier. The caller also vouches for any pointer.
            unsafe { $($body)* }
        }
    )*};
}
pub(crate) use intrinsics;

/// Declares the token of the tier of that name. Its target features are those that the build's
/// target may lack, and `$setup` runs wherever they are turned on.
macro_rules! token {
    ($(#[$doc:meta])* $name:ident $(, $features:literal $(, $setup:expr)?)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name(());

        impl $crate::simd::Token for $name {
            const TIER: $crate::Tier = $crate::Tier::$name;

            #[inline(always)]
            unsafe fn of(cpu: $crate::Cpu) -> &'static Self {
                debug_assert!(cpu.tier().includes(Self::TIER));
                &Self(())
            }

            $(
                #[inline(always)]
                fn enter<R>(self, body: impl FnOnce() -> R) -> R {
                    #[target_feature(enable = $features)]
                    fn enabled<R>(body: impl FnOnce() -> R) -> R {
                        $($setup;)?
                        body()
                    }
                    // SAFETY: `self` proves the tier, which has these features.
                    unsafe { enabled(body) }
                }
            )?
        }
    };
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
pub(crate) mod aarch64;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
pub(crate) mod armv7;
mod scalar;
mod vector;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod x86;

pub(crate) use scalar::Scalar;
pub(crate) use vector::{CHUNK, Chunk, SIGN, Simd, Vector, fold, in_chunks};

/// An instruction set. A value of the type proves that the CPU has it.
pub(crate) trait Token: Copy + 'static {
    const TIER: Tier;

    /// It is `&'static` so that it can become a trait object. [`dispatch`] is the safe way to one.
    ///
    /// # Safety
    ///
    /// The tier of `cpu` must include this one.
    unsafe fn of(cpu: Cpu) -> &'static Self;

    /// Runs `body`, which must be `#[inline(always)]`, compiled for this instruction set.
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// The one dispatcher. It takes the arm of the CPU's tier or else of the nearest tier below, and
/// gives it that tier's token. One arm must name `Scalar`. Those of other architectures are not
/// compiled.
///
/// ```text
/// dispatch!(cpu, token {
///     Armv7 => in_assembly(token),
///     Avx2 | Neon | Scalar => generic(token),
/// })
/// ```
macro_rules! dispatch {
    ($cpu:expr, $token:tt { $($($tier:ident)|+ => $arm:expr),+ $(,)? }) => {{
        let cpu: $crate::Cpu = $cpu;
        let mut tier = cpu.tier();
        loop {
            $($($crate::simd::dispatch!(@$tier, if tier == $crate::Tier::$tier {
                // SAFETY: `tier` is the CPU's or one below it, all of which the CPU's includes.
                let $token: &$tier = unsafe { $crate::simd::Token::of(cpu) };
                break $arm;
            });)+)+
            tier = tier.below().expect("an arm names `Scalar`");
        }
    }};
    (@Scalar, $code:expr) => {{
        use $crate::simd::Scalar;
        $code
    }};
    (@Armv7, $code:expr) => {
        #[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
        {
            use $crate::simd::armv7::Armv7;
            $code
        }
    };
    (@Avx2, $code:expr) => { $crate::simd::dispatch!(@x86 Avx2, $code) };
    (@Avx512, $code:expr) => { $crate::simd::dispatch!(@x86 Avx512, $code) };
    (@x86 $tier:ident, $code:expr) => {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        {
            use $crate::simd::x86::$tier;
            $code
        }
    };
    (@$tier:ident, $code:expr) => {
        #[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
        {
            use $crate::simd::aarch64::$tier;
            $code
        }
    };
}
pub(crate) use dispatch;

/// Defines methods of a [`Token`] whose bodies are compiled for its instruction set.
macro_rules! compiled_for {
    ($(fn $name:ident(&$token:ident $($arguments:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        fn $name(&$token $($arguments)*) $(-> $result)? {
            $crate::simd::Token::enter(*$token, #[inline(always)] move || $body)
        }
    )*};
}
pub(crate) use compiled_for;

/// Repeats the body with `$index` as each of the constants, for loops whose index has to be one.
macro_rules! unroll {
    ($index:ident in [$($value:literal),+] $body:block) => {
        $({
            const $index: usize = $value;
            $body
        })+
    };
}
pub(crate) use unroll;

/// The bytes that one [`prefetch`] step covers. Cortex-A9's lines are half as long.
pub(crate) const CACHE_LINE: usize = 64;

/// Hints that the `bytes` at `start`, which need not be valid, will soon be read.
#[inline(always)]
#[allow(unused_variables, reason = "not every target has the hint")]
pub(crate) fn prefetch(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        let address = start.wrapping_add(line * CACHE_LINE);
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        x86::prefetch_line(address);
        #[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
        aarch64::in_order::prefetch::<0>(address);
    }
}
