//! Seeded weights and activations, from the ordinary to the hostile.

use core::str::FromStr;

use lowbit::Format;

use crate::{Error, Rng};

/// The most weights in a block.
const MAX_BLOCK_LEN: usize = 256;

/// A way to make raw blocks of any format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights<'a> {
    /// Random bytes, with scales of either sign from 2^-8 to 2^-4. The quickest to make.
    Random,
    /// Each block repeats one of the bytes that drive integer sums to their limits. Ordinary scales.
    Extreme,
    /// Random bytes with any finite scales, among them zeros, subnormals and the largest.
    Wild,
    /// As `Wild`, but one scale in 16 is infinite or NaN.
    Broken,
    /// Gaussian values, through the format's quantizer. For a format without one, it is `Random`.
    Quantized,
    /// These bytes in hexadecimal, over and over.
    Hex(&'a str),
}

impl<'a> Weights<'a> {
    /// Every kind but `Hex`.
    pub const SEEDED: [Self; 5] =
        [Self::Random, Self::Extreme, Self::Wild, Self::Broken, Self::Quantized];

    pub(crate) fn parse(text: &'a str) -> Result<Self, Error> {
        let is_hex = |hex: &str| {
            let digits_only = hex.bytes().all(|digit| digit.is_ascii_hexdigit());
            digits_only && !hex.is_empty() && hex.len().is_multiple_of(2)
        };
        Ok(match (text, text.strip_prefix("hex:")) {
            ("random", _) => Self::Random,
            ("extreme", _) => Self::Extreme,
            ("wild", _) => Self::Wild,
            ("broken", _) => Self::Broken,
            ("quantized", _) => Self::Quantized,
            (_, Some(hex)) if is_hex(hex) => Self::Hex(hex),
            _ => return Err(Error::Grammar("weights")),
        })
    }

    /// Fills `blocks`, which is a whole number of blocks of `format`.
    pub fn fill(self, format: Format, rng: &mut Rng, blocks: &mut [u8]) {
        match self {
            Self::Hex(hex) => {
                let digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or(0) as u8;
                for (byte, &[high, low]) in blocks.iter_mut().zip(pairs(hex).iter().cycle()) {
                    *byte = digit(high) << 4 | digit(low);
                }
            }
            Self::Quantized if format.has_quantizer() => {
                let values = &mut [0.0; MAX_BLOCK_LEN][..format.block_len()];
                for block in blocks.chunks_exact_mut(format.block_bytes()) {
                    values.fill_with(|| rng.gaussian());
                    format.quantize(values, block).expect("one block of each");
                }
            }
            _ => {
                for block in blocks.chunks_exact_mut(format.block_bytes()) {
                    match self {
                        Self::Extreme => block.fill(rng.pick(&[0x00, 0xff, 0x80, 0x7f])),
                        _ => rng.fill(block),
                    }
                    for place in format.scales() {
                        let (half, bytes) = (self.scale(rng), &mut block[place.clone()]);
                        match bytes.len() {
                            2 if format == Format::BF16 => {
                                bytes.copy_from_slice(
                                    &Self::wide_scale(half, rng).to_le_bytes()[2..],
                                );
                            }
                            1 if format == Format::MXFP4 => {
                                bytes[0] = (Self::wide_scale(half, rng) >> 23) as u8
                            }
                            // NVFP4 has no scale that is not finite, but FP8's two bytes for NaN are special.
                            1 if half & 0x7c00 == 0x7c00 => bytes[0] = (half >> 8) as u8 | 0x7f,
                            1 => bytes[0] = (half >> 7) as u8,
                            8 => {
                                for (nibble, byte) in
                                    bytes.iter_mut().skip(1).step_by(2).enumerate()
                                {
                                    *byte = *byte & 15 | ((half >> (4 * nibble)) as u8) << 4;
                                }
                            }
                            2 => bytes.copy_from_slice(&half.to_le_bytes()),
                            _ => bytes.copy_from_slice(&Self::wide_scale(half, rng).to_le_bytes()),
                        }
                    }
                }
            }
        }
    }

    /// The bits of an f32 of the same kind as the f16 `half`. In place of a subnormal it is tiny.
    fn wide_scale(half: u16, rng: &mut Rng) -> u32 {
        let (half, rest) = (u32::from(half), rng.bits() as u32 & 0x1fff);
        let (exponent, rest) = match half >> 10 & 31 {
            0 => (rng.pick(&[0, 1, 60, 77, 78, 79, 100]), rest),
            31 => (255, 0),
            exponent => (exponent + 112, rest),
        };
        half >> 15 << 31 | exponent << 23 | (half & 0x3ff) << 13 | rest
    }

    /// The bits of an f16.
    fn scale(self, rng: &mut Rng) -> u16 {
        let bits = rng.bits() as u16;
        let sign = bits & 0x8000;
        match self {
            Self::Broken if rng.below(16) == 0 => sign | rng.pick(&[0x7c00, 0x7c01, 0x7e00]),
            Self::Wild | Self::Broken => {
                let (subnormal, finite) = (bits & 0x3ff, (bits & 0x7fff) % 0x7c00);
                sign | rng.pick(&[0, 1, 0x7bff, subnormal, subnormal, finite, finite, finite])
            }
            _ => sign | (0x1c00 + (bits & 0xfff)),
        }
    }
}

fn pairs(text: &str) -> &[[u8; 2]] {
    text.as_bytes().as_chunks().0
}

/// A way to make one token's activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// [`Rng::gaussian`].
    Gaussian,
    /// Gaussian, with runs of 32 that are zero, shifted, constant, or hold an outlier.
    Spiky,
    /// Multiples of one half, with 127 in every 32, so that rounding meets ties.
    Ties,
    /// `Spiky` times a power of two, so small that subnormals or so large that overflows appear.
    Wild,
    /// `Gaussian`, but every other token, on average, holds one infinity or NaN.
    Broken,
    /// -3, -2 and so on to 3, over and over.
    Saw,
    /// One value throughout.
    Constant(i16),
}

impl Input {
    /// Every kind that depends on the seed.
    pub const SEEDED: [Self; 5] =
        [Self::Gaussian, Self::Spiky, Self::Ties, Self::Wild, Self::Broken];

    /// Fills `tokens`, which is a whole number of tokens of `cols` values.
    pub fn fill(self, cols: usize, rng: &mut Rng, tokens: &mut [f32]) {
        tokens.chunks_exact_mut(cols).for_each(|token| self.fill_token(rng, token));
    }

    fn fill_token(self, rng: &mut Rng, token: &mut [f32]) {
        match self {
            Self::Gaussian => token.fill_with(|| rng.gaussian()),
            Self::Spiky => token.chunks_mut(32).for_each(|run| fill_spiky(rng, run)),
            Self::Ties => {
                for run in token.chunks_mut(32) {
                    run.fill_with(|| (rng.below(255) as f32 - 127.0) / 2.0);
                    run[rng.below(run.len())] = 127.0;
                }
            }
            Self::Wild => {
                Self::Spiky.fill_token(rng, token);
                let exponent = rng.pick(&[1, 16, 40, 56, 60, 64, 100, 150, 210, 230, 240]);
                let factor = f32::from_bits((exponent + rng.below(6) as u32) << 23);
                token.iter_mut().for_each(|value| *value *= factor);
            }
            Self::Broken => {
                Self::Gaussian.fill_token(rng, token);
                let bad = rng.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
                if let Some(value) = token.get_mut(rng.below(2 * token.len())) {
                    *value = bad;
                }
            }
            Self::Saw => token.iter_mut().enumerate().for_each(|(at, value)| *value = saw(at)),
            Self::Constant(value) => token.fill(value.into()),
        }
    }
}

impl FromStr for Input {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "gaussian" => Self::Gaussian,
            "spiky" => Self::Spiky,
            "ties" => Self::Ties,
            "wild" => Self::Wild,
            "broken" => Self::Broken,
            "saw" => Self::Saw,
            _ => Self::Constant(text.parse().map_err(|_| Error::Grammar("input"))?),
        })
    }
}

fn fill_spiky(rng: &mut Rng, run: &mut [f32]) {
    run.fill_with(|| rng.gaussian());
    match rng.below(8) {
        0 => run.fill(0.0),
        1 => run.fill(4.0 * rng.gaussian()),
        2 => run.iter_mut().for_each(|value| *value += 3.0),
        3 => run[rng.below(run.len())] *= 128.0,
        _ => {}
    }
}

fn saw(index: usize) -> f32 {
    (index % 7) as f32 - 3.0
}
