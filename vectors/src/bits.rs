//! Comparing outputs bit for bit, with every NaN counted as the same.

use core::fmt;

/// A summary of an output. It prints as, and parses from, its two fields in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    /// The 64-bit FNV-1a hash of every 32-bit word, lowest byte first.
    pub digest: u64,
    /// The first word, which tells a rounding difference from a wrong result.
    pub first: u32,
}

impl Bits {
    /// The summary of `values`.
    #[must_use]
    pub fn of(values: &[f32]) -> Self {
        let first = values.first().copied().map_or(0, canonical);
        Self { digest: 0xcbf2_9ce4_8422_2325, first }.then(values.iter().copied().map(canonical))
    }

    /// The summary of the same output followed by `words`.
    #[must_use]
    pub fn then(self, words: impl IntoIterator<Item = u32>) -> Self {
        let mix = |digest: u64, byte| (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self { digest: words.into_iter().flat_map(u32::to_le_bytes).fold(self.digest, mix), ..self }
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x} {:08x}", self.digest, self.first)
    }
}

/// The first index at which the bits differ, or at which only one of the two has ended.
#[must_use]
pub fn first_difference(left: &[f32], right: &[f32]) -> Option<usize> {
    let differing = left.iter().zip(right).position(|(&a, &b)| canonical(a) != canonical(b));
    differing.or((left.len() != right.len()).then_some(left.len().min(right.len())))
}

pub(crate) fn canonical(value: f32) -> u32 {
    if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() }
}
