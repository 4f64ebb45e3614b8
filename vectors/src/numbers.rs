//! Seeded queries, caches and masks, from the ordinary to the hostile.

use core::str::FromStr;

use crate::{Error, Rng};

/// A kind of values for queries, caches and masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbers {
    /// Standard normal.
    Gaussian,
    /// -1, 0 and 1, mostly 0, so that many scores are equal.
    Ties,
    /// One in eight is a zero, a subnormal of either width, near a floor, or as large as f16 goes.
    Wild,
    /// One in 2,048 is infinite, NaN or near the largest f32.
    Broken,
}

impl FromStr for Numbers {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let index = ["gaussian", "ties", "wild", "broken"].iter().position(|&known| known == name);
        index.map(|index| Self::ALL[index]).ok_or(Error::Grammar("numbers"))
    }
}

impl Numbers {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Gaussian, Self::Ties, Self::Wild, Self::Broken];

    /// The next value.
    pub fn draw(self, rng: &mut Rng) -> f32 {
        match self {
            Self::Ties => rng.pick(&[-1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]),
            Self::Wild if rng.below(8) == 0 => {
                let size = rng.pick(&[0.0, 1e-40, 1e-37, 1e-20, 1e-12, 1e-7, 4e-5, 1e4]);
                rng.gaussian() * size
            }
            Self::Broken if rng.below(2048) == 0 => {
                rng.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e38, -1e33])
            }
            _ => rng.gaussian(),
        }
    }

    /// Fills a mask that hides a quarter of the keys.
    pub fn fill_mask(self, rng: &mut Rng, mask: &mut [f32]) {
        mask.fill_with(|| if rng.below(4) == 0 { f32::NEG_INFINITY } else { self.draw(rng) });
    }
}
