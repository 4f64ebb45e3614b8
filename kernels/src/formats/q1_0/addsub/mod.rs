//! `q1_0.addsub`: each int8 activation is added or subtracted, as its sign bit says. The weights
//! are read where they lie.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod aarch64;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
mod armv7;
#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod i8mm;
#[cfg(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
))]
mod planes;
#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod quarters;
mod reference;
mod scalar;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use crate::matmul::backend::{Form, KernelSpec};
use crate::simd::dispatch;

pub(crate) static KERNEL: KernelSpec = KernelSpec {
    name: "q1_0.addsub",
    format: &super::FORMAT,
    max_error: 1e-4,
    reference: reference::multiply,
    backend: |cpu| {
        dispatch!(cpu, _ {
            Scalar => &scalar::BACKEND,
            Armv7 => &armv7::BACKEND,
            Neon => &aarch64::NEON,
            Dotprod => &aarch64::DOTPROD,
            I8mm => &i8mm::BACKEND,
            Avx2 => &x86::AVX2,
            Avx512 => &x86::AVX512,
        })
    },
};

const FORM: Form = Form::fine("sign groups");
