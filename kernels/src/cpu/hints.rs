//! What is known of the cores and the memory system. It changes speed, and never a result.

use super::{Cpu, Tier};

/// Each is unset until it is stated or detected, so that the defaults follow the tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hints {
    prefetch: Option<bool>,
    in_order: Option<bool>,
    l1_kib: u16,
    l2_kib: u16,
}

impl Hints {
    pub const NONE: Self = Self { prefetch: None, in_order: None, l1_kib: 0, l2_kib: 0 };
}

impl Cpu {
    /// Turns the matmul loops' software prefetch of weights on or off. Results keep their bits.
    ///
    /// `lowbit survey` times both ways on a device.
    #[must_use]
    pub fn with_prefetch(self, prefetch: bool) -> Self {
        Self { hints: Hints { prefetch: Some(prefetch), ..self.hints }, ..self }
    }

    /// States whether the cores issue their instructions in order, as a Cortex-A53, A55 or A510 does.
    /// That chooses between two schedules of a loop. Results keep their bits.
    ///
    /// A phone has both kinds of core, and counts as out of order. State this if the threads are kept on
    /// its little ones.
    #[must_use]
    pub fn with_in_order(self, in_order: bool) -> Self {
        Self { hints: Hints { in_order: Some(in_order), ..self.hints }, ..self }
    }

    /// States the bytes of a core's L1 data cache, and a thread's share of the next level. Products
    /// are cut into pieces that fit them. Results keep their bits.
    ///
    /// Zero means unknown. Other sizes count in whole KiB, from 1 KiB to just under 64 MiB.
    ///
    /// ```
    /// // Four threads share 512 KiB.
    /// let cpu = lowbit::Cpu::detect().with_caches(16 << 10, 128 << 10);
    /// assert_eq!((cpu.l1_bytes(), cpu.l2_bytes()), (16 << 10, 128 << 10));
    /// ```
    #[must_use]
    pub fn with_caches(self, l1_bytes: usize, l2_bytes: usize) -> Self {
        let kib = |bytes: usize| u16::try_from(bytes.div_ceil(1024)).unwrap_or(u16::MAX);
        Self { hints: Hints { l1_kib: kib(l1_bytes), l2_kib: kib(l2_bytes), ..self.hints }, ..self }
    }

    /// Whether the loops prefetch packed weights. Unless stated, they do on `armv7`, `neon` and x86.
    /// Later ARM cores follow one stream by themselves, and can lose by it.
    #[must_use]
    #[inline]
    pub fn prefetches(self) -> bool {
        let by_tier = matches!(self.tier, Tier::Armv7 | Tier::Neon) || self.is_x86();
        self.hints.prefetch.unwrap_or(by_tier)
    }

    /// Whether the loops are those for in-order cores. On AArch64, [`Cpu::detect`] asks the operating
    /// system. Where that does not tell, the ARM tiers count as in order, since such cores lose the most
    /// by the other's loops.
    #[must_use]
    #[inline]
    pub fn is_in_order(self) -> bool {
        let by_tier = matches!(self.tier, Tier::Armv7 | Tier::Neon | Tier::Dotprod | Tier::I8mm);
        self.hints.in_order.unwrap_or(by_tier)
    }

    /// The size of the L1 data cache: 32 KiB unless stated.
    #[must_use]
    pub fn l1_bytes(self) -> usize {
        stated_or(self.hints.l1_kib, 32)
    }

    /// A thread's share of the next cache. Unless stated, 512 KiB on x86 and 256 KiB elsewhere.
    #[must_use]
    pub fn l2_bytes(self) -> usize {
        stated_or(self.hints.l2_kib, if self.is_x86() { 512 } else { 256 })
    }

    #[inline(always)]
    pub(crate) fn is_x86(self) -> bool {
        matches!(self.tier, Tier::Ssse3 | Tier::Avx2 | Tier::Avxvnni | Tier::Avx512)
    }
}

#[allow(dead_code, reason = "the scalar loops prefetch only raw rows")]
impl Cpu {
    /// How far ahead of its reads a loop over packed weights prefetches, if it is best at `bytes`.
    /// At zero it asks only for the lines that it is reading, so it needs no branch.
    #[inline(always)]
    pub(crate) fn prefetch_distance(self, bytes: usize) -> usize {
        if self.prefetches() { bytes } else { 0 }
    }

    /// Whether the loops prefetch raw rows. No core follows those by itself, so they do unless told.
    #[inline(always)]
    pub(crate) fn prefetches_rows(self) -> bool {
        self.hints.prefetch != Some(false)
    }
}

fn stated_or(kib: u16, default: u16) -> usize {
    usize::from(if kib == 0 { default } else { kib }) << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_the_tier_and_stated_hints_outlive_it() {
        let dotprod = Cpu::unhinted(Tier::Dotprod);
        assert!(!dotprod.prefetches() && dotprod.prefetches_rows());
        assert!(dotprod.capped(Tier::Neon).prefetches());
        let stated = dotprod.with_prefetch(false).with_caches(1, usize::MAX).capped(Tier::Neon);
        assert!(!stated.prefetches() && !stated.prefetches_rows());
        assert_eq!((stated.l1_bytes(), stated.l2_bytes()), (1 << 10, 65_535 << 10));
        assert_eq!(dotprod.with_caches(0, 0), dotprod);
        assert!(dotprod.is_in_order() && !Cpu::unhinted(Tier::Avx2).is_in_order());
        assert!(!dotprod.with_in_order(false).capped(Tier::Neon).is_in_order());
    }
}
