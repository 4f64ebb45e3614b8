//! Instruction-set tiers, and the value that proves a CPU runs one.
//!
//! Vector code is compiled under three conditions, spelled the same everywhere:
//!
//! - `all(target_arch = "x86_64", target_feature = "sse2")`, which leaves out soft-float kernels;
//! - `all(target_arch = "aarch64", target_feature = "neon", target_endian = "little")`;
//! - `all(target_arch = "arm", target_has_atomic = "64", target_endian = "little")`. Stable Rust
//!   does not show the ARM profile, and 64-bit atomics are what tells Cortex-A from Cortex-M.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
#[path = "aarch64.rs"]
mod arch;
#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
#[path = "arm.rs"]
mod arch;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[path = "x86_64.rs"]
mod arch;
#[cfg(not(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
)))]
#[path = "other.rs"]
mod arch;
#[cfg(all(
    any(target_os = "linux", target_os = "android"),
    target_endian = "little",
    any(
        all(target_arch = "aarch64", target_feature = "neon"),
        all(target_arch = "arm", target_has_atomic = "64"),
    ),
))]
mod auxv;
mod hints;
mod tier;

pub use tier::Tier;

use crate::error::{Error, Result};
use hints::Hints;

/// A tier, with the proof that this CPU runs it.
///
/// Every kernel takes its instruction set from a `Cpu`; there is no global switch. The value also
/// carries what the caller knows of the memory system: see [`Cpu::with_prefetch`] and
/// [`Cpu::with_caches`].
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
    hints: Hints,
}

impl Cpu {
    /// The tier that runs everywhere.
    pub const SCALAR: Self = Self::unhinted(Tier::Scalar);

    const fn unhinted(tier: Tier) -> Self {
        Self { tier, hints: Hints::NONE }
    }

    /// The best tier that the CPU and the operating system support.
    ///
    /// Nothing is cached and the question can take microseconds, so keep the answer. On ARM without
    /// an operating system to ask, this is the tier that the build's target guarantees; see
    /// [`Cpu::assume`].
    #[must_use]
    pub fn detect() -> Self {
        // Miri runs neither `cpuid` nor assembly.
        if cfg!(miri) { Self::SCALAR } else { Self::unhinted(arch::detect()) }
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
        Self::unhinted(arch::BEST).with_tier(tier)
    }

    /// The tier that kernels use.
    #[must_use]
    pub fn tier(self) -> Tier {
        self.tier
    }

    /// The tiers that [`Cpu::with_tier`] accepts, from `scalar` up to [`Cpu::tier`].
    pub fn tiers(self) -> impl Iterator<Item = Tier> + Clone {
        Tier::ALL.iter().copied().filter(move |&tier| self.tier.includes(tier))
    }

    /// The same CPU at this tier or a lower one, with any hints that were stated.
    ///
    /// # Errors
    ///
    /// [`Error::TierUnavailable`] if `tier` is not among [`Cpu::tiers`].
    pub fn with_tier(self, tier: Tier) -> Result<Self> {
        if self.tier.includes(tier) {
            Ok(Self { tier, ..self })
        } else {
            Err(Error::TierUnavailable(tier))
        }
    }

    /// Lowers the tier to `cap`. A cap above it, or of another architecture, changes nothing.
    #[must_use]
    pub fn capped(self, cap: Tier) -> Self {
        self.with_tier(cap).unwrap_or(self)
    }
}
