//! Seeded queries, caches and masks, from the ordinary to the hostile.

use core::str::FromStr;

use half::f16;
use lowbit::Format;
use lowbit::attention::Element;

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

    /// Fills a cache, in this machine's byte order.
    pub fn fill_cache(self, element: Element, rng: &mut Rng, bytes: &mut [u8]) {
        if element == Element::F16 {
            let half = |value| f16::from_f32_const(value).to_ne_bytes();
            bytes.as_chunks_mut().0.fill_with(|| half(self.draw(rng)));
        } else if element == Element::Q8_0 {
            for block in bytes.as_chunks_mut::<34>().0 {
                let values = [(); 32].map(|()| self.draw(rng));
                Format::Q8_0.quantize(&values, block).expect("one block");
                if self == Self::Wild {
                    // No quantizer writes -128, but the format has it.
                    block[2 + rng.below(31)..][..2].fill(0x80);
                }
            }
        } else {
            bytes.as_chunks_mut().0.fill_with(|| self.draw(rng).to_ne_bytes());
        }
    }

    /// Fills a mask that hides a quarter of the keys.
    pub fn fill_mask(self, rng: &mut Rng, mask: &mut [f32]) {
        mask.fill_with(|| if rng.below(4) == 0 { f32::NEG_INFINITY } else { self.draw(rng) });
    }
}
