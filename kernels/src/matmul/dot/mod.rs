//! The dot kernels: small integer weights times int8 activations, summed exactly over each block.
//!
//! A format gives a [`Shape`], which says where its bits lie, and a plain reading of its block for
//! the [`reference`]. Everything else is here: packing, and the loops of each tier. Those follow from
//! the shape, down to how many products fit in 16 bits.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
pub(crate) mod aarch64;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
pub(crate) mod armv7;
pub(crate) mod reference;
pub(crate) mod rounding;
pub(crate) mod scalar;
pub(crate) mod shape;
#[cfg(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
))]
pub(crate) mod tile;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod x86;

use super::backend::{Backend, FormatSpec, KernelSpec};
use crate::Cpu;
use crate::simd::dispatch;
use reference::Block;
use shape::{Levels, Shape, Units};

/// `loops!(function<TYPES>, [1, 2])`: the function for each of those numbers of tokens.
macro_rules! loops {
    ($($path:ident)::+ <$($types:ty),*>, [$($tokens:literal),+]) => {
        loops!(@($($path)::+) ($($types),*) $($tokens)+)
    };
    (@one ($($path:tt)+) ($($types:ty),*) $tokens:literal) => { $($path)+::<$($types,)* $tokens> };
    (@$path:tt $types:tt $($tokens:literal)+) => { &[$(loops!(@one $path $types $tokens)),+] };
}
pub(crate) use loops;

/// A format of this family. Only `SHAPE` is stated; the loops branch on the rest while they compile.
#[allow(dead_code, reason = "some serve only the vector tiers")]
pub(crate) trait Scheme: 'static {
    const SHAPE: Shape;

    const BLOCK_BYTES: usize = Self::SHAPE.block_bytes();
    const BITS: usize = Self::SHAPE.codes.bits();
    const SUB_LEN: usize = Self::SHAPE.sub_len();
    const SCALED: bool = Self::SHAPE.has_scales();
    const MIN: bool = Self::SHAPE.has_min();
    const F32_UNIT: bool = matches!(Self::SHAPE.units, Units::F32(_));
    const TABLE: bool = matches!(Self::SHAPE.codes.levels, Levels::Table);
    /// Whether a level may fill a byte, so that 16 bits hold only two products.
    const WIDE: bool = Self::BITS == 8 || Self::TABLE;
    /// Whether there are loops over raw blocks, which takes an f16 and 32 bytes.
    const RAW: bool = Self::BITS == 8 && !Self::F32_UNIT;
}

pub(crate) const fn kernel<S: Scheme + Block>(
    name: &'static str,
    format: &'static FormatSpec,
) -> KernelSpec {
    assert!(S::BLOCK_BYTES == S::BYTES && S::SHAPE.block_len == S::LEN);
    assert!(S::SHAPE.runs_fit());
    KernelSpec {
        name,
        format,
        max_error: 1e-4,
        reference: reference::multiply::<S>,
        backend: backend::<S>,
    }
}

fn backend<S: Scheme>(cpu: Cpu) -> &'static Backend {
    dispatch!(cpu, _ {
        Scalar => const { &scalar::backend::<S>() },
        Armv7 => const { &armv7::backend::<S>() },
        Neon => const { &aarch64::neon::<S>() },
        Dotprod => const { &aarch64::dotprod::<S>() },
        I8mm => const { &aarch64::i8mm::backend::<S>() },
        Avx2 => const { &x86::avx2::<S>() },
        Avx512 => const { &x86::avx512::<S>() },
    })
}
