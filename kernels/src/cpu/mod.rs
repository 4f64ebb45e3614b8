//! Instruction-set tiers, and the value that proves a CPU runs one.

mod hints;
mod tier;
arch::on_aarch64! { mod aarch64; mod cores; }
arch::on_armv7! { mod arm; }
arch::on_arm! {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    mod auxv;
}
arch::on_x86! { mod x86_64; }

pub use tier::Tier;

use crate::error::{Error, Result};
use crate::simd::arch;
use hints::Hints;
use tier::Features;

/// What this build has code for.
const COMPILED: Features = match (arch::IS_X86, arch::IS_AARCH64, arch::IS_ARM, arch::IS_WASM) {
    (true, ..) => Tier::Avx512.features().with(Tier::Avxvnni.features()),
    (_, true, ..) => Tier::I8mm.features(),
    (_, _, true, _) => Tier::Armv7.features(),
    (.., true) => Tier::Wasm.features(),
    _ => Tier::Scalar.features(),
};

#[allow(unreachable_code, reason = "the other architectures have nothing to detect")]
fn detect() -> Features {
    arch::on_x86! { return x86_64::detect(); }
    arch::on_aarch64! { return aarch64::detect().features(); }
    arch::on_armv7! { return arm::detect().features(); }
    COMPILED
}

/// A tier, with the proof that this CPU runs it.
///
/// Every kernel takes its instruction set from a `Cpu`; there is no global switch. The value also
/// carries hints about the cores and the memory system: see [`Cpu::with_in_order`],
/// [`Cpu::with_prefetch`] and [`Cpu::with_caches`].
///
/// ```
/// use lowbit::{Cpu, Tier};
///
/// let cpu = Cpu::detect();
/// // A lower tier, to compare their speeds.
/// let lower = cpu.capped(Tier::Neon);
/// assert_ne!(lower.tier(), Tier::Dotprod);
/// assert_eq!(cpu.with_tier(Tier::Scalar), Ok(Cpu::SCALAR));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    tier: Tier,
    /// Those of `tier`, and of any slower tier that the CPU has beside it.
    features: Features,
    hints: Hints,
}

impl Cpu {
    /// The tier that runs everywhere.
    pub const SCALAR: Self = Self::unhinted(Tier::Scalar);

    const fn unhinted(tier: Tier) -> Self {
        Self { tier, features: tier.features(), hints: Hints::NONE }
    }

    /// The best tier that the CPU and the operating system support.
    ///
    /// Nothing is cached and the question can take a millisecond, so keep the answer. On ARM without
    /// an operating system to ask, this is the tier that the build's target guarantees; see
    /// [`Cpu::assume`].
    #[must_use]
    pub fn detect() -> Self {
        // Miri runs neither `cpuid` nor assembly.
        if cfg!(miri) {
            return Self::SCALAR;
        }
        let cpu = Self::with_features(detect());
        arch::on_aarch64! {
            if let Some(in_order) = cores::are_in_order() {
                return cpu.with_in_order(in_order);
            }
        }
        cpu
    }

    fn with_features(features: Features) -> Self {
        let tier = features.tiers().last().unwrap_or(Tier::Scalar);
        Self { features, ..Self::unhinted(tier) }
    }

    /// Takes the caller's word that the CPU runs `tier`, for bare metal.
    ///
    /// # Errors
    ///
    /// [`Error::TierUnavailable`] if this build has no code for the tier.
    ///
    /// # Safety
    ///
    /// Every core that uses the value must have the tier's instructions, and have them enabled.
    pub unsafe fn assume(tier: Tier) -> Result<Self> {
        Self::with_features(COMPILED).with_tier(tier).map(|_| Self::unhinted(tier))
    }

    /// The tier that kernels use.
    #[must_use]
    pub fn tier(self) -> Tier {
        self.tier
    }

    /// The tiers that [`Cpu::with_tier`] accepts, from `scalar` up to [`Cpu::tier`].
    pub fn tiers(self) -> impl Iterator<Item = Tier> + Clone {
        self.features.tiers()
    }

    /// The same CPU at this tier or a lower one, with any hints that were stated.
    ///
    /// # Errors
    ///
    /// [`Error::TierUnavailable`] if `tier` is not among [`Cpu::tiers`].
    pub fn with_tier(self, tier: Tier) -> Result<Self> {
        if tier == self.tier {
            Ok(self)
        } else if self.features.contain(tier.features()) {
            Ok(Self { hints: self.hints, ..Self::unhinted(tier) })
        } else {
            Err(Error::TierUnavailable(tier))
        }
    }

    /// Lowers the tier to the best that the CPU has up to `cap`. A cap above it, or of another
    /// architecture, changes nothing.
    #[must_use]
    pub fn capped(self, cap: Tier) -> Self {
        // An AVX-512 CPU may lack `avxvnni`, and is then held to `avx2`.
        let lacks =
            (self.tier, cap) == (Tier::Avx512, Tier::Avxvnni) && self.with_tier(cap).is_err();
        self.with_tier(if lacks { Tier::Avx2 } else { cap }).unwrap_or(self)
    }
}

impl core::str::FromStr for Tier {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::names::find("tier", Self::ALL, Self::name, name)
    }
}
