//! Rotary position encoding. A model's speeds are worked out once, a position's angles once for all its heads,
//! and then each head is turned.
//!
//! Speeds and angles are scalar IEEE arithmetic in f64, which is the same on every CPU and has no tiers.

use core::f64::consts::TAU;

use super::loops::on_tier;
use crate::Cpu;
use crate::error::{self, Error, Result};
use crate::simd::CHUNK;

/// Which two values of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// Values `2i` and `2i + 1`, as in ggml's normal mode.
    Adjacent,
    /// Values `i` and `i + pairs`, as in GPT-NeoX and in Hugging Face checkpoints.
    Halves,
}

/// Which pairs are slowed to stretch a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ramp {
    /// All alike, which is linear scaling.
    None,
    /// YaRN (Peng et al., 2023): the slow pairs, and by their index a part of those in between. The ramp starts
    /// and ends at whole pairs.
    Yarn,
    /// The same, but it starts and ends where the turns say.
    UnroundedYarn,
    /// Llama 3.1: the slow pairs, and by their number of turns a part of those in between.
    Llama3,
}

/// How a model encodes positions.
///
/// ```
/// use lowbit::ops::{self, Pairing, Rope};
///
/// let rope = Rope::new(10_000.0);
/// let (mut speeds, mut angles) = ([0.0; 32], [0.0; 64]);
/// rope.speeds(None, &mut speeds)?;
/// ops::angles(&speeds, 2, rope.gain(), &mut angles)?;
///
/// let mut head = [0.0; 64];
/// head[0] = 1.0;
/// ops::rotate(lowbit::Cpu::detect(), Pairing::Halves, &angles, &mut head)?;
/// assert!((head[0] - 2f32.cos()).abs() < 1e-7 && (head[32] - 2f32.sin()).abs() < 1e-7);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// Unslowed, pair `i` of `n` turns by `base^(-i / n)` radians for each position.
    pub base: f64,
    /// How many times the context is stretched; 1 by default.
    pub factor: f64,
    /// Which pairs that slows; all by default.
    pub ramp: Ramp,
    /// For a ramp: the length of the context that the model was first trained on.
    pub original: f64,
    /// A pair that turns fewer times than this in that context is slowed in full; 1 by default.
    pub slow: f64,
    /// One that turns more often than this is spared; 32 by default.
    pub fast: f64,
    /// How much of the slowing a spared pair is spared, which ggml calls `ext_factor`; 1 by default.
    pub sparing: f64,
}

impl Rope {
    /// One that is not stretched.
    #[must_use]
    pub fn new(base: f64) -> Self {
        Self {
            base,
            factor: 1.0,
            ramp: Ramp::None,
            original: 0.0,
            slow: 1.0,
            fast: 32.0,
            sparing: 1.0,
        }
    }

    /// Writes the radians for each position of each pair. `divisors` slow the pairs further; GGUF files store
    /// them as `rope_freqs`, and ggml calls them frequency factors.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] unless there is a divisor for each pair. [`Error::Invalid`] unless the base and the factor
    /// are positive, and with a ramp, the base is above 1, `original` is not negative and the turns are positive.
    pub fn speeds(&self, divisors: Option<&[f32]>, speeds: &mut [f64]) -> Result<()> {
        divisors.map_or(Ok(()), |all| error::exactly("divisors", all.len(), speeds.len()))?;
        self.check()?;
        let (pairs, log_base) = (speeds.len() as f64, libm::log(self.base));
        let pair_with = |turns: f64| pairs * libm::log(self.original / (turns * TAU)) / log_base;
        let (first, last) = match self.ramp {
            Ramp::Yarn => (libm::floor(pair_with(self.fast)), libm::ceil(pair_with(self.slow))),
            Ramp::UnroundedYarn => (pair_with(self.fast), pair_with(self.slow)),
            Ramp::None | Ramp::Llama3 => (0.0, 0.0),
        };
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        let (ratio, slowing, mut natural) = (libm::exp(-log_base / pairs), 1.0 / self.factor, 1.0);
        for (pair, speed) in speeds.iter_mut().enumerate() {
            let slowed = match self.ramp {
                Ramp::None => 1.0,
                Ramp::Yarn | Ramp::UnroundedYarn => {
                    (pair as f64 - first) / (last - first).max(1e-3)
                }
                Ramp::Llama3 => {
                    (self.fast - self.original * natural / TAU) / (self.fast - self.slow).max(1e-3)
                }
            };
            let spared = (1.0 - slowed.clamp(0.0, 1.0)) * self.sparing;
            *speed = natural * (slowing + spared * (1.0 - slowing));
            if let Some(divisors) = divisors {
                *speed /= f64::from(divisors[pair]);
            }
            natural *= ratio;
        }
        Ok(())
    }

    /// What the cosines and sines are multiplied by: `1 + ln(factor) / 10` for YaRN, and otherwise 1.
    #[must_use]
    pub fn gain(&self) -> f64 {
        match self.ramp {
            Ramp::Yarn | Ramp::UnroundedYarn => 1.0 + 0.1 * libm::log(self.factor),
            Ramp::None | Ramp::Llama3 => 1.0,
        }
    }

    fn check(&self) -> Result<()> {
        let positive = |value: &f64| value.is_finite() && *value > 0.0;
        let has_ramp = [self.base - 1.0, self.slow, self.fast].iter().all(positive)
            && (0.0..f64::INFINITY).contains(&self.original)
            && self.sparing.is_finite();
        let what = if ![self.base, self.factor].iter().all(positive) {
            "RoPE's base and factor must be positive"
        } else if self.ramp != Ramp::None && !has_ramp {
            "RoPE's ramp needs a base above 1, a length of context, and positive numbers of turns"
        } else {
            return Ok(());
        };
        Err(Error::Invalid { what })
    }
}

/// Writes the cosines of all pairs at a position, and then their sines, each times `gain`.
///
/// Up to position 131,072 and beyond, they are within `1e-7 × gain` of the exact ones. Where pairs follow several
/// axes, as in multimodal RoPE, multiply each speed by its own position, and pass 1 here.
///
/// # Errors
///
/// [`Error::Length`] unless there are two angles for each speed.
pub fn angles(speeds: &[f64], position: i32, gain: f64, angles: &mut [f32]) -> Result<()> {
    error::exactly("angles", angles.len(), 2 * speeds.len())?;
    let (cosines, sines) = angles.split_at_mut(speeds.len());
    for ((speed, cos), sin) in speeds.iter().zip(cosines).zip(sines) {
        let turns = speed * f64::from(position) * (1.0 / TAU);
        (*cos, *sin) = ((cosine(turns) * gain) as f32, (cosine(turns - 0.25) * gain) as f32);
    }
    Ok(())
}

/// Of an angle in turns, within 1e-9.
#[inline(always)]
fn cosine(turns: f64) -> f64 {
    // Adding this rounds to a whole number.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    const SINE_SERIES: [f64; 6] =
        [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    let x = (0.25 - (turns - (turns + ROUNDER - ROUNDER)).abs()) * TAU;
    SINE_SERIES.iter().fold(1.0 / 6_227_020_800.0, |sum, term| sum * (x * x) + term) * x
}

/// Turns one head by the [`angles`] of its position, in IEEE arithmetic. If only a part of each head turns, pass
/// that part.
///
/// # Errors
///
/// [`Error::Length`] unless the head is as long as the angles, and that is even.
pub fn rotate(cpu: Cpu, pairing: Pairing, angles: &[f32], head: &mut [f32]) -> Result<()> {
    let pairs = pairs(angles, head)?;
    on_tier!(cpu, turn(pairing, angles, head));
    let (step, apart) = if pairing == Pairing::Adjacent { (2, 1) } else { (1, pairs) };
    for pair in pairs / CHUNK * CHUNK..pairs {
        let (cos, sin, at) = (angles[pair], angles[pairs + pair], step * pair);
        let (x, y) = (head[at], head[at + apart]);
        (head[at], head[at + apart]) = (x * cos - y * sin, x * sin + y * cos);
    }
    Ok(())
}

pub(super) fn pairs(angles: &[f32], head: &[f32]) -> Result<usize> {
    error::exactly("head", head.len(), angles.len())?;
    error::whole_runs("angles", angles.len(), 2)
}
