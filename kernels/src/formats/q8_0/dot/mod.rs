//! `q8_0.dot`: int8 weights times int8 activations, summed exactly over each block.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod aarch64;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
mod armv7;
mod reference;
mod scalar;
#[cfg(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
))]
mod tile;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use crate::matmul::backend::{Form, KernelSpec};
use crate::simd::dispatch;

pub(crate) static KERNEL: KernelSpec = KernelSpec {
    name: "q8_0.dot",
    format: &super::FORMAT,
    max_error: 1e-4,
    reference: reference::multiply,
    backend: |cpu| {
        dispatch!(cpu, _ {
            Scalar => &scalar::BACKEND,
            Armv7 => &armv7::BACKEND,
            Neon => &aarch64::NEON,
            Dotprod => &aarch64::DOTPROD,
            Avx2 => &x86::AVX2,
            Avx512 => &x86::AVX512,
        })
    },
};

const FORM: Form = Form::fine("int8 groups");
