//! What the kernels are written over: a token for each instruction set, the dispatcher that makes one
//! from a [`Cpu`], and vectors of [floats](Vector) and of [integers](Integers).
//!
//! Code over these must be `#[inline(always)]` all the way up to [`enter`], and so must its closures.
//! Otherwise it is compiled without the tier's instructions, and calls a function for each of them.

#![allow(
    clippy::missing_transmute_annotations,
    reason = "each cast is between types of one register"
)]

use crate::{Cpu, Tier};

/// Defines inlined methods whose bodies are intrinsics, loads or stores of the implementing type's tier.
macro_rules! intrinsics {
    ($(
        $(#[$doc:meta])* $($word:ident)+ $(<$type:ident: $bound:ident>)? ($($arguments:tt)*) $(-> $result:ty)?
        { $($body:tt)* }
    )*) => {$(
        $(#[$doc])*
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

/// Defines methods of a register that are one intrinsic each, whatever type it gives to the register.
#[allow(unused_macros, reason = "not every target has intrinsics")]
macro_rules! one_intrinsic {
    ($($name:ident($($other:ident),*) = $intrinsic:expr;)*) => {$(
        #[inline(always)]
        #[allow(clippy::useless_transmute)]
        fn $name(self, $($other: Self),*) -> Self {
            use core::mem::transmute;
            // SAFETY: `self` proves the tier, and any bits are valid in each type of a register.
            unsafe { transmute($intrinsic(transmute(self), $(transmute($other)),*)) }
        }
    )*};
}

/// Declares the token of the tier of that name, with its register and any target features that the
/// build's target may lack.
macro_rules! token {
    ($name:ident: $register:ty $(, $features:literal)?) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name(());

        impl $crate::simd::Isa for $name {
            const TIER: $crate::Tier = $crate::Tier::$name;
            type Register = $register;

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
                        $crate::simd::arch::on_x86! { $crate::simd::x86::align_frame::<$register>(); }
                        body()
                    }
                    // SAFETY: `self` proves the tier, which has these features.
                    unsafe { enabled(body) }
                }

                #[inline(always)]
                fn shared<R>(self, body: impl FnOnce() -> R) -> R {
                    #[inline]
                    #[target_feature(enable = $features)]
                    fn enabled<R>(body: impl FnOnce() -> R) -> R {
                        body()
                    }
                    // SAFETY: as above.
                    unsafe { enabled(body) }
                }
            )?
        }
    };
}

pub(crate) mod arch;
mod floats;
mod integers;
mod scalar;
// `Quad` is the 128-bit register that every vector tier of the architecture has.
arch::on_aarch64! { pub(crate) mod aarch64; pub(crate) type Quad = core::arch::aarch64::float32x4_t; }
arch::on_armv7! { pub(crate) mod armv7; pub(crate) type Quad = [f32; 4]; }
arch::on_x86! { pub(crate) mod x86; pub(crate) type Quad = core::arch::x86_64::__m128; }
arch::on_wasm! { pub(crate) mod wasm; pub(crate) type Quad = core::arch::wasm32::v128; }
arch::on_portable! { mod portable; pub(crate) use portable::{Multiplier, Portable}; }

pub(crate) use floats::{CHUNK, Chunk, ROUNDER, SIGN, Simd, Vector, fold, in_chunks};
pub(crate) use integers::Integers;
pub(crate) use scalar::{Scalar, f16_to_f32};

/// An instruction set. A value of the type, its *token*, proves that the CPU has it.
pub(crate) trait Isa: Copy + 'static {
    const TIER: Tier;
    /// One vector register. Where Rust cannot name one, it is an array of 16 bytes.
    type Register: Integers;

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

    /// [`Isa::enter`] for a few dozen instructions that many loops repeat. They are still inlined, but
    /// only after they have been optimized once, which saves much of the time to compile.
    #[inline(always)]
    #[allow(dead_code, reason = "only the portable bodies use it")]
    fn shared<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    /// A register of zeros.
    #[inline(always)]
    fn zero(self) -> Self::Register {
        // SAFETY: `self` proves the CPU.
        unsafe { Vector::splat(0.0) }
    }
}

/// `inlining!(function(arguments), closure)` passes the closure as the function's last argument, and has it
/// inlined. A closure that is not inlined would be compiled without the tier's instructions.
macro_rules! inlining {
    ($($name:ident $(::<$($generic:tt),+>)?)::+ ($($argument:expr),*), $closure:expr $(,)?) => {
        $($name $(::<$($generic),+>)?)::+ ($($argument,)* #[inline(always)] $closure)
    };
}
pub(crate) use inlining;

/// `enter!(isa, expression)`: evaluates the expression, compiled for that token's instruction set.
/// `enter!(isa.shared(), expression)` does so by [`Isa::shared`].
///
/// On x86, the first form makes the expression a function of its own, which reads outer variables at run time.
/// So a value that should be a constant has to be worked out inside it.
macro_rules! enter {
    ($isa:ident.shared(), $body:expr) => {
        $crate::simd::inlining!(crate::simd::Isa::shared($isa), move || $body)
    };
    ($isa:expr, $body:expr) => {
        $crate::simd::inlining!(crate::simd::Isa::enter($isa), || $body)
    };
}
pub(crate) use enter;

arch::with_vectors! {
    /// Runs `body`, which must be `#[inline(always)]`, compiled for every operation on a [`Quad`].
    ///
    /// # Safety
    ///
    /// `cpu` must have a vector tier.
    #[inline(always)]
    #[allow(unreachable_code, unused_variables, reason = "only x86 has to turn anything on")]
    pub(crate) unsafe fn enter_quads<R>(cpu: Cpu, body: impl FnOnce() -> R) -> R {
        // SAFETY: every vector tier of x86 includes this one.
        arch::on_x86! { return unsafe { x86::Ssse3::of(cpu) }.enter(body); }
        body()
    }
}

/// Defines methods of a token whose bodies are compiled for its instruction set.
macro_rules! compiled_for {
    ($(fn $name:ident(&$isa:ident $($arguments:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        fn $name(&$isa $($arguments)*) $(-> $result)? {
            $crate::simd::Isa::enter(*$isa, #[inline(always)] move || $body)
        }
    )*};
}
pub(crate) use compiled_for;

/// The one dispatcher. It takes the arm of the CPU's tier or else of the nearest tier below, and gives
/// it that tier's token. One arm must name `Scalar`. Those of other architectures are not compiled.
///
/// `Portable` stands for one tier with each kind of register that runs the portable bodies. `Avxvnni`
/// has the registers of `Avx2`, and is named only where its dot product helps.
///
/// ```text
/// dispatch!(cpu, isa {
///     Armv7 => in_assembly(isa),
///     Portable | Neon | Scalar => generic(isa),
/// })
/// ```
macro_rules! dispatch {
    ($cpu:expr, $isa:tt { $($($name:ident)|+ => $arm:expr),+ $(,)? }) => {{
        let cpu: $crate::Cpu = $cpu;
        let mut tier = cpu.tier();
        loop {
            $($($crate::simd::dispatch!(@$name (cpu, tier, $isa, $arm));)+)+
            tier = tier.below().expect("an arm names `Scalar`");
        }
    }};
    (@Portable $arm:tt) => {
        $crate::simd::dispatch!(@Avx512 $arm);
        $crate::simd::dispatch!(@Avx2 $arm);
        $crate::simd::dispatch!(@Ssse3 $arm);
        $crate::simd::dispatch!(@Wasm $arm);
    };
    (@Scalar $arm:tt) => { $crate::simd::dispatch!(@try (Scalar) Scalar $arm) };
    (@Armv7 $arm:tt) => { $crate::simd::dispatch!(@on_armv7 armv7 Armv7 $arm) };
    (@Neon $arm:tt) => { $crate::simd::dispatch!(@on_aarch64 aarch64 Neon $arm) };
    (@Dotprod $arm:tt) => { $crate::simd::dispatch!(@on_aarch64 aarch64 Dotprod $arm) };
    (@I8mm $arm:tt) => { $crate::simd::dispatch!(@on_aarch64 aarch64 I8mm $arm) };
    (@Wasm $arm:tt) => { $crate::simd::dispatch!(@on_wasm wasm Wasm $arm) };
    (@$name:ident $arm:tt) => { $crate::simd::dispatch!(@on_x86 x86 $name $arm) };
    (@try ($($path:tt)+) $name:ident ($cpu:ident, $tier:ident, $isa:tt, $arm:expr)) => {
        if $tier == $crate::Tier::$name {
            // SAFETY: the tier is the CPU's or one below it, all of which the CPU's includes.
            let $isa: &$crate::simd::$($path)+ = unsafe { $crate::simd::Isa::of($cpu) };
            break $arm;
        }
    };
    (@$switch:ident $module:ident $name:ident $arm:tt) => {
        $crate::simd::arch::$switch! { $crate::simd::dispatch!(@try ($module::$name) $name $arm); }
    };
}
pub(crate) use dispatch;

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
        arch::on_x86! { x86::prefetch_to_l1(address); }
        arch::on_aarch64! { aarch64::in_order::prefetch::<0>(address); }
    }
}

/// [`prefetch`] into the L2 cache, for bytes that are read later.
#[inline(always)]
pub(crate) fn prefetch_to_l2(start: *const u8, bytes: usize) {
    let skipped = start.addr() % CACHE_LINE;
    for line in 0..(skipped + bytes).div_ceil(CACHE_LINE) {
        prefetch_line_to_l2(start.wrapping_add(line * CACHE_LINE));
    }
}

/// The same for the one line that holds `address`.
#[inline(always)]
#[allow(unused_variables, reason = "not every target has the hint")]
pub(crate) fn prefetch_line_to_l2(address: *const u8) {
    arch::on_x86! { x86::prefetch_to_l2(address); }
    arch::on_aarch64! { aarch64::prefetch_to_l2(address); }
}
