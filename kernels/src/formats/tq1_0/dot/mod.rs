//! `tq1_0.dot`. Digits are not bits, so it has the dot family's activations and reference but loops of
//! its own. Multiplying a byte by three moves its next digit out at the top. On ARM that digit is the sum
//! of two carries: the byte's top bit, and whether the wrapped product is less than the byte.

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
mod tile;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use super::codec::{BLOCK_BYTES, BLOCK_LEN, Codec};
use crate::matmul::backend::KernelSpec;
use crate::matmul::dot::reference;
use crate::matmul::dot::rounding::{long_backend, weight_scale};
use crate::matmul::dot::scalar::{self, Unpack, Unpacked};
use crate::simd::dispatch;

pub(crate) static KERNEL: KernelSpec = KernelSpec {
    name: "tq1_0.dot",
    format: &super::FORMAT,
    max_error: 1e-4,
    reference: reference::multiply::<Codec>,
    backend: |cpu| {
        dispatch!(cpu, _ {
            Scalar => const { &long_backend::<Scalar>(Some(scalar::tiles::<Codec>())) },
            Armv7 => &armv7::BACKEND,
            Neon => &aarch64::NEON,
            Dotprod => &aarch64::DOTPROD,
            I8mm => &i8mm::BACKEND,
            Avx2 => &x86::AVX2,
            Avx512 => &x86::AVX512,
        })
    },
};

impl Unpack for Codec {
    const SIZE: (usize, usize) = (BLOCK_LEN, BLOCK_BYTES);

    fn unpack(block: &[u8], into: &mut Unpacked) {
        for (bytes, columns) in [(0..32, 0..160), (32..48, 160..240), (48..52, 240..256)] {
            let mut power = 1u8;
            for levels in into.levels[columns].chunks_exact_mut(bytes.len()) {
                for (level, byte) in levels.iter_mut().zip(&block[bytes.clone()]) {
                    *level = ((3 * i16::from(byte.wrapping_mul(power))) >> 8) - 1;
                }
                power = power.wrapping_mul(3);
            }
        }
        into.unit = weight_scale(&block[52..]);
    }
}
