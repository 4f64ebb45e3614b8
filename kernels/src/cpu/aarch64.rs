//! Detection on AArch64. NEON is part of the target; the operating system reports the rest.
//!
//! The report holds for every core. Exynos 9810, whose kernel is known to advertise what only its little
//! cores have, does so for atomics and f16 arithmetic. No tier uses those, and it reports no dot product.

use super::Tier;

pub(super) fn detect() -> Tier {
    if !(cfg!(target_feature = "dotprod") || reports(Tier::Dotprod)) {
        Tier::Neon
    } else if cfg!(target_feature = "i8mm") || reports(Tier::I8mm) {
        Tier::I8mm
    } else {
        Tier::Dotprod
    }
}

/// Whether the CPU has what `dotprod` or `i8mm` adds. The bits are those of Linux's
/// `arch/arm64/include/uapi/asm/hwcap.h`.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn reports(tier: Tier) -> bool {
    const AT_HWCAP2: core::ffi::c_ulong = 26;
    match tier {
        Tier::Dotprod => super::auxv::hwcap() & 1 << 20 != 0,
        _ => super::auxv::getauxval(AT_HWCAP2) & 1 << 13 != 0,
    }
}

/// The keys exist from iOS 15 and macOS 12. On older systems the call fails, and that counts as no.
#[cfg(target_vendor = "apple")]
fn reports(tier: Tier) -> bool {
    use core::ffi::{c_char, c_int, c_void};

    unsafe extern "C" {
        fn sysctlbyname(
            name: *const c_char,
            value: *mut c_void,
            value_size: *mut usize,
            new_value: *mut c_void,
            new_size: usize,
        ) -> c_int;
    }
    let key = match tier {
        Tier::Dotprod => c"hw.optional.arm.FEAT_DotProd",
        _ => c"hw.optional.arm.FEAT_I8MM",
    };
    let mut value: c_int = 0;
    let mut size = size_of::<c_int>();
    // SAFETY: the key ends in a NUL, `value` has room for `size` bytes, and nothing is being set.
    let status = unsafe {
        sysctlbyname(key.as_ptr(), (&raw mut value).cast(), &raw mut size, core::ptr::null_mut(), 0)
    };
    status == 0 && value != 0
}

/// Windows named the SVE form of `smmla` before the NEON one, which it implies.
#[cfg(windows)]
fn reports(tier: Tier) -> bool {
    const PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE: u32 = 43;
    const PF_ARM_SVE_I8MM_INSTRUCTIONS_AVAILABLE: u32 = 57;
    const PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE: u32 = 66;

    // SAFETY: this is the documented signature, and an unknown feature number gives zero.
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn IsProcessorFeaturePresent(feature: u32) -> i32;
    }
    let has = |feature| IsProcessorFeaturePresent(feature) != 0;
    match tier {
        Tier::Dotprod => has(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE),
        _ => {
            has(PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE)
                || has(PF_ARM_SVE_I8MM_INSTRUCTIONS_AVAILABLE)
        }
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple", windows)))]
fn reports(_: Tier) -> bool {
    false
}
