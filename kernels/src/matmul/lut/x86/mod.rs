//! The table kernels on x86-64.

pub(super) mod avx2;
pub(super) mod avx512;
mod tables;
