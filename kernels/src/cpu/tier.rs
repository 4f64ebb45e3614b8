//! The tiers, their names, and the features that each needs.

use core::fmt;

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
    /// x86-64 with SSSE3: from Core 2 and Atom to Ivy Bridge, and Celerons without AVX.
    Ssse3,
    /// x86-64 with AVX2, FMA and F16C: Haswell and later.
    Avx2,
    /// AVX2 with AVX-VNNI: N100, and Core from the 12th generation.
    Avxvnni,
    /// x86-64 with AVX-512 F, BW, DQ, VL, VNNI and VBMI: Ice Lake, Zen 4 and later.
    Avx512,
    /// WebAssembly with SIMD128, in a build with `-C target-feature=+simd128`.
    Wasm,
}

impl Tier {
    /// Every tier, the slower first within each architecture.
    pub const ALL: &[Self] = &[
        Self::Scalar,
        Self::Armv7,
        Self::Neon,
        Self::Dotprod,
        Self::I8mm,
        Self::Ssse3,
        Self::Avx2,
        Self::Avxvnni,
        Self::Avx512,
        Self::Wasm,
    ];

    /// The lowercase name, which [`str::parse`] reads back.
    #[must_use]
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Armv7 => "armv7",
            Self::Neon => "neon",
            Self::Dotprod => "dotprod",
            Self::I8mm => "i8mm",
            Self::Ssse3 => "ssse3",
            Self::Avx2 => "avx2",
            Self::Avxvnni => "avxvnni",
            Self::Avx512 => "avx512",
            Self::Wasm => "wasm",
        }
    }

    /// The best other tier that every CPU with this one runs.
    pub(crate) const fn below(self) -> Option<Self> {
        match self {
            Self::Scalar => None,
            Self::Armv7 | Self::Neon | Self::Ssse3 | Self::Wasm => Some(Self::Scalar),
            Self::Dotprod => Some(Self::Neon),
            Self::I8mm => Some(Self::Dotprod),
            Self::Avx2 => Some(Self::Ssse3),
            // Neither implies the other: Ice Lake and Zen 4 have only AVX-512.
            Self::Avxvnni | Self::Avx512 => Some(Self::Avx2),
        }
    }

    /// What a CPU needs to run this tier.
    pub(super) const fn features(self) -> Features {
        match self.below() {
            Some(below) => below.features().with(Features(1 << self as u16)),
            None => Features(0),
        }
    }

    /// Whether every CPU that runs this tier also runs `other`.
    pub(crate) fn includes(self, other: Self) -> bool {
        self.features().contain(other.features())
    }
}

/// A set of extensions to an instruction set. A tier's bit stands for those that it adds to the tier below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Features(u16);

impl Features {
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contain(self, other: Self) -> bool {
        self.with(other) == self
    }

    /// The tiers that a CPU with these features runs, the slowest first.
    pub fn tiers(self) -> impl Iterator<Item = Tier> + Clone {
        Tier::ALL.iter().copied().filter(move |tier| self.contain(tier.features()))
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
