//! How `dotprod` loads a group's activations for each token, in eight steps of four.
//!
//! A 128-bit load stops a Cortex-A55's vector unit for two cycles, while a 64-bit one issues beside a
//! multiply. So a prefill of 8-bit quants loads its activations 64 bits at a time, and works out their
//! addresses in the gaps. Narrower quants fill the gaps with shifts, and gain nothing by this.

use core::marker::PhantomData;

use crate::matmul::dot::rounding::GROUP_QUANTS;
use crate::matmul::dot::shape::DotFormat;
use crate::simd::aarch64::in_order::*;

pub(super) struct ActivationLoads<F, const TOKENS: usize> {
    loaded: [Register; TOKENS],
    groups: [*const u8; TOKENS],
    next: [*const u8; TOKENS],
    format: PhantomData<F>,
}

impl<F: DotFormat, const TOKENS: usize> ActivationLoads<F, TOKENS> {
    /// Whether the loads have 64 bits. With fewer than three tokens, a multiply would follow its load too
    /// soon.
    const SHORT: bool = F::BITS == 8 && TOKENS > 2;
    /// The steps that a load serves.
    const STEPS: usize = if Self::SHORT { 2 } else { 4 };

    /// # Safety
    ///
    /// Each token has a group, for as long as this is used.
    #[inline(always)]
    pub unsafe fn start(groups: &[*const u8; TOKENS]) -> Self {
        // SAFETY: passed on from the caller.
        let loaded = each(|token| unsafe {
            if Self::SHORT {
                load!(d, groups[token], GROUP_QUANTS)
            } else {
                load!(q, groups[token], GROUP_QUANTS)
            }
        });
        Self { loaded, groups: *groups, next: *groups, format: PhantomData }
    }

    /// The vector and the lane of a token's activations in a step.
    #[inline(always)]
    pub fn get(&self, step: usize, token: usize) -> (Register, usize) {
        (self.loaded[token], step % Self::STEPS)
    }

    /// Works out the address of one token's next load, in the gap that follows `time` halves of steps.
    #[inline(always)]
    pub fn gap(&mut self, time: usize) {
        if let Some(&group) = self.groups.get(time % 4).filter(|_| Self::SHORT) {
            self.next[time % 4] = match time / 4 {
                0 => advanced!(group, GROUP_QUANTS + 8),
                1 => advanced!(group, GROUP_QUANTS + 16),
                2 => advanced!(group, GROUP_QUANTS + 24),
                _ => return,
            };
        }
    }

    /// Loads a token's next activations, if this step was the last to use those it has.
    ///
    /// # Safety
    ///
    /// Every gap so far has been given to [`ActivationLoads::gap`].
    #[inline(always)]
    pub unsafe fn done(&mut self, step: usize, token: usize) {
        if step < 7 && (step + 1).is_multiple_of(Self::STEPS) {
            // SAFETY: both are within the group that the caller of `start` vouched for.
            self.loaded[token] = unsafe {
                match Self::SHORT {
                    true => load_8_bytes(self.next[token]),
                    false => load!(q, self.groups[token], GROUP_QUANTS + 16),
                }
            };
        }
    }
}
