//! The dot kernels.

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod gather;
pub(crate) mod rounding;
