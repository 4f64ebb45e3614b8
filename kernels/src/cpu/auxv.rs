//! The CPU features that Linux and Android pass to every process.

use core::ffi::c_ulong;

// SAFETY: this is the signature in glibc 2.16, musl 1.1 and Android 4.3 onwards. The function takes
// any key, and returns zero for one it does not know.
unsafe extern "C" {
    pub(super) safe fn getauxval(key: c_ulong) -> c_ulong;
}

pub(super) fn hwcap() -> c_ulong {
    const AT_HWCAP: c_ulong = 16;
    getauxval(AT_HWCAP)
}
