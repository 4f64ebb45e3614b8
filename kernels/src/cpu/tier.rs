//! The tiers and their names.

use core::{fmt, str::FromStr};

use crate::Error;

/// A set of instructions that the kernels are written for. All tiers give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Plain Rust, for any CPU.
    Scalar,
    /// 32-bit ARM with NEON. Needs no f16 conversion, fused multiply-add or integer divide.
    Armv7,
    /// ARMv8.0, 64-bit.
    Neon,
    /// ARMv8.2 with the dot-product extension.
    Dotprod,
    /// ARMv8.6 with the int8 matrix multiply: Armv9 phones, Apple M2, Graviton 3.
    I8mm,
    /// x86-64 with AVX2, FMA and F16C: Haswell and later.
    Avx2,
    /// x86-64 with AVX-512 F, BW, DQ, VL, VNNI and VBMI: Ice Lake, Zen 4 and later.
    Avx512,
}

impl Tier {
    /// Every tier, the slower first within each architecture.
    pub const ALL: &[Self] = &[
        Self::Scalar,
        Self::Armv7,
        Self::Neon,
        Self::Dotprod,
        Self::I8mm,
        Self::Avx2,
        Self::Avx512,
    ];

    /// The lowercase name, which [`str::parse`] reads back.
    #[must_use]
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Armv7 => "armv7",
            Self::Neon => "neon",
            Self::Dotprod => "dotprod",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::I8mm => "i8mm",
        }
    }

    /// The best other tier that a CPU with this one runs.
    pub(crate) fn below(self) -> Option<Self> {
        match self {
            Self::Scalar => None,
            Self::Armv7 | Self::Neon | Self::Avx2 => Some(Self::Scalar),
            Self::Dotprod => Some(Self::Neon),
            Self::I8mm => Some(Self::Dotprod),
            Self::Avx512 => Some(Self::Avx2),
        }
    }

    /// Whether a CPU that runs this tier also runs `other`.
    pub(crate) fn includes(self, other: Self) -> bool {
        core::iter::successors(Some(self), |tier| tier.below()).any(|tier| tier == other)
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        crate::names::find("tier", Self::ALL, Self::name, name)
    }
}
