//! Rotary position encoding, as files describe it.

use anyhow::{Error, Result, anyhow, ensure};
pub(super) use lowbit::ops::Pairing;
use lowbit::ops::{self, Ramp};

/// How the rotation is slowed to stretch the context by `factor` from its `original` length.
#[derive(Clone, Copy, Debug)]
pub enum Scaling {
    /// Not at all.
    None,
    /// Every pair alike.
    Linear { factor: f64 },
    /// YaRN (Peng et al., 2023): pairs that turn fewer than `slow` times in the original context are
    /// slowed, and those that turn more than `fast` times are not.
    Yarn { factor: f64, original: f64, slow: f64, fast: f64 },
    /// Llama 3.1: the same, but blended by the number of turns and not by the pair's index.
    Llama3 { factor: f64, original: f64, slow: f64, fast: f64 },
}

/// The error for a kind of scaling, or a parameter of one, that is not implemented.
pub(super) fn unsupported_scaling(name: &str) -> Error {
    anyhow!(
        "unsupported RoPE scaling {name:?}: the supported ones are linear, llama3 and plain yarn"
    )
}

/// The position encoding, as a file describes it.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    pub(super) base: f64,
    pub(super) pairing: Pairing,
    pub(super) scaling: Scaling,
}

impl Rope {
    pub(super) fn check(&self) -> Result<()> {
        let positive = |value: f64| value.is_finite() && value > 0.0;
        let sound = match self.scaling {
            Scaling::None => true,
            Scaling::Linear { factor } => positive(factor),
            Scaling::Yarn { factor, original, slow, fast }
            | Scaling::Llama3 { factor, original, slow, fast } => {
                [factor, original, slow, fast - slow].into_iter().all(positive)
            }
        };
        ensure!(sound, "the RoPE scaling is out of range: {:?}", self.scaling);
        ensure!(positive(self.base - 1.0), "the RoPE base must be above 1, not {}", self.base);
        Ok(())
    }

    /// The rotation of heads of this size. `divisors`, if the file has them, slow each pair further.
    pub(super) fn rotation(&self, head_size: usize, divisors: Option<&[f32]>) -> Result<Rotation> {
        let mut rope = ops::Rope::new(self.base);
        match self.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => rope.factor = factor,
            Scaling::Yarn { factor, original, slow, fast }
            | Scaling::Llama3 { factor, original, slow, fast } => {
                (rope.factor, rope.original, rope.slow, rope.fast) = (factor, original, slow, fast);
                rope.ramp = if matches!(self.scaling, Scaling::Yarn { .. }) {
                    Ramp::Yarn
                } else {
                    Ramp::Llama3
                };
            }
        }
        let mut speeds = vec![0.0; head_size / 2];
        rope.speeds(divisors, &mut speeds)?;
        // A context that is shrunk gets no gain.
        Ok(Rotation { speeds, gain: rope.gain().max(1.0), pairing: self.pairing })
    }
}

/// The position encoding, ready to apply.
#[derive(Debug)]
pub struct Rotation {
    speeds: Vec<f64>,
    gain: f64,
    pub pairing: Pairing,
}

impl Rotation {
    /// Fills one head's length with the angles that serve every layer at `position`.
    pub fn angles(&self, position: usize, angles: &mut [f32]) -> Result<()> {
        Ok(ops::angles(&self.speeds, position.try_into()?, self.gain, angles)?)
    }
}
