//! Seeded inputs. A seed gives the same values on every machine, so a case from a device replays
//! under an emulator.

use std::ops::RangeInclusive;

use anyhow::Result;
pub use lowbit_vectors::Rng;

use crate::measure::buffer::filled;

/// The generator of one case of a seed, which depends on no other case.
pub fn stream(seed: u64, case: usize) -> Rng {
    Rng::new(Rng::new(seed).bits() ^ Rng::new(case as u64).bits().rotate_left(32))
}

/// More ways to draw from an [`Rng`].
pub trait Draw {
    fn within(&mut self, range: RangeInclusive<usize>) -> usize;

    fn one_in(&mut self, chances: usize) -> bool;

    fn gaussians(&mut self, len: usize, deviation: f32) -> Result<Vec<f32>>;
}

impl Draw for Rng {
    fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    fn gaussians(&mut self, len: usize, deviation: f32) -> Result<Vec<f32>> {
        let mut values = filled(len, 0.0)?;
        values.fill_with(|| self.gaussian() * deviation);
        Ok(values)
    }
}
