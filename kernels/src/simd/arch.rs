//! The crate's one switch by architecture. It imports nothing, so any module may use it.
//!
//! Each macro keeps the code inside it on the targets that it names, and drops it on all others:
//!
//! ```text
//! on_aarch64! { mod neon; }
//! ```
//!
//! rustfmt does not find a module that is declared in a macro. `ci/format` formats those too.

#![allow(unused_imports, unused_macros, reason = "no target needs every one")]

macro_rules! keep {
    ($($code:tt)*) => { $($code)* };
}
macro_rules! discard {
    ($($code:tt)*) => {};
}

/// Makes `$name!` one of those two macros, by the condition.
macro_rules! switch {
    ($($(#[$doc:meta])* $name:ident if $condition:meta;)*) => {$(
        $(#[$doc])*
        #[cfg($condition)]
        pub(crate) use keep as $name;
        #[cfg(not($condition))]
        pub(crate) use discard as $name;
    )*};
}

macro_rules! architectures {
    (x86 = $x86:meta, aarch64 = $aarch64:meta, armv7 = $armv7:meta, wasm = $wasm:meta,) => {
        switch! {
            on_x86 if $x86;
            on_aarch64 if $aarch64;
            on_armv7 if $armv7;
            on_wasm if $wasm;
            on_arm if any($aarch64, $armv7);
            /// The targets whose tiers run each family's portable vector body.
            on_portable if any($x86, $wasm);
            /// The targets that have any tier above `scalar`.
            with_vectors if any($x86, $aarch64, $armv7, $wasm);
            /// The targets whose vector registers Rust can name. ARMv7 has only assembly.
            with_intrinsics if any($x86, $aarch64, $wasm);
        }

        pub(crate) const IS_X86: bool = cfg!($x86);
        pub(crate) const IS_AARCH64: bool = cfg!($aarch64);
        pub(crate) const IS_ARM: bool = cfg!(any($aarch64, $armv7));
        pub(crate) const IS_WASM: bool = cfg!($wasm);
    };
}

/// Whether even the `scalar` tier is compiled for SSE2, so that plain loops over words beat integer tricks.
pub(crate) const VECTORIZES_WORDS: bool = cfg!(target_feature = "sse2");

architectures! {
    // Asking for SSE2 leaves out the soft-float targets that operating systems are built for.
    x86 = all(target_arch = "x86_64", target_feature = "sse2"),
    aarch64 = all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    // Stable Rust does not show the ARM profile. 64-bit atomics are what tells Cortex-A from Cortex-M.
    armv7 = all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"),
    // An engine refuses a whole module that has an instruction it lacks, so the build has to choose.
    wasm = all(target_arch = "wasm32", target_feature = "simd128"),
}
