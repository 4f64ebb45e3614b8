//! Detection on 32-bit ARM. Only the operating system can say whether NEON is there and enabled.

use super::Tier;

pub(super) fn detect() -> Tier {
    if has_neon() { Tier::Armv7 } else { Tier::Scalar }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn has_neon() -> bool {
    /// From Linux's `arch/arm/include/uapi/asm/hwcap.h`.
    const HWCAP_NEON: core::ffi::c_ulong = 1 << 12;
    super::auxv::hwcap() & HWCAP_NEON != 0
}

/// Apple and Windows require NEON of every ARMv7 device.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn has_neon() -> bool {
    cfg!(any(target_vendor = "apple", windows))
}
