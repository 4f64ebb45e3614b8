//! Values added to the scores, and the search for the keys that they hide.

use core::ops::Range;

use crate::error::{Result, at_least, span};
use crate::simd::CHUNK;

/// Values added to the scores. Negative infinity hides a key, whatever its K and V rows hold, and a
/// long run of hidden keys costs little more than reading its part of the mask.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    pub(super) biases: Biases<'a>,
    pub(super) query_stride: usize,
    pub(super) head_stride: usize,
}

impl<'a> Mask<'a> {
    /// The value for a query, a query head and a position is
    /// `values[query × query_stride + head × head_stride + position]`.
    ///
    /// A stride of zero shares one row among all queries or all heads.
    #[must_use]
    pub fn new(values: &'a [f32], query_stride: usize, head_stride: usize) -> Self {
        Self { biases: Biases::F32(values), query_stride, head_stride }
    }

    /// [`Mask::new`] for f16 bit patterns.
    #[must_use]
    pub fn f16(values: &'a [u16], query_stride: usize, head_stride: usize) -> Self {
        Self { biases: Biases::F16(values), query_stride, head_stride }
    }

    pub(super) fn check(&self, batch: usize, heads: usize, positions: usize) -> Result<()> {
        let len = match self.biases {
            Biases::F32(values) => values.len(),
            Biases::F16(values) => values.len(),
        };
        let one_query = span(heads, self.head_stride, positions)?;
        at_least("mask", len, span(batch, self.query_stride, one_query)?)
    }

    /// Where a row starts. Rows that start together are the same.
    pub(super) fn start(&self, query: usize, head: usize) -> usize {
        query * self.query_stride + head * self.head_stride
    }

    /// The values of the row at `start` for `positions`, which [`Mask::check`] has covered.
    pub(super) fn row(&self, start: usize, positions: Range<usize>) -> Biases<'a> {
        match self.biases {
            Biases::F32(values) => Biases::F32(&values[start..][positions]),
            Biases::F16(values) => Biases::F16(&values[start..][positions]),
        }
    }
}

/// Some values of a mask.
#[derive(Clone, Copy, Debug)]
pub(super) enum Biases<'a> {
    F32(&'a [f32]),
    F16(&'a [u16]),
}

const F16_HIDDEN: u16 = 0xfc00;
const F32_HIDDEN: u32 = f32::NEG_INFINITY.to_bits();

impl Biases<'_> {
    /// How many keys are hidden before the first that is not; `None` if all are.
    pub fn hidden_before(self) -> Option<usize> {
        match self {
            Self::F32(values) => first(values, |bias| bias.to_bits() != F32_HIDDEN),
            Self::F16(values) => first(values, |bias| bias != F16_HIDDEN),
        }
    }

    /// The same from the other end.
    pub fn hidden_after(self) -> Option<usize> {
        match self {
            Self::F32(values) => last(values, |bias| bias.to_bits() != F32_HIDDEN),
            Self::F16(values) => last(values, |bias| bias != F16_HIDDEN),
        }
    }
}

/// The values that are tested together. There is no branch among them, so the compiler vectorizes.
const GROUP: usize = 2 * CHUNK;

fn none<T: Copy>(group: &[T; GROUP], test: impl Fn(T) -> bool) -> bool {
    !group.iter().fold(false, |any, &value| any | test(value))
}

fn first<T: Copy>(values: &[T], test: impl Fn(T) -> bool + Copy) -> Option<usize> {
    let skipped = GROUP * values.as_chunks().0.iter().take_while(|group| none(group, test)).count();
    values[skipped..].iter().position(|&value| test(value)).map(|index| skipped + index)
}

fn last<T: Copy>(values: &[T], test: impl Fn(T) -> bool + Copy) -> Option<usize> {
    let groups = values.as_rchunks().1.iter().rev();
    let skipped = GROUP * groups.take_while(|group| none(group, test)).count();
    values.iter().rev().skip(skipped).position(|&value| test(value)).map(|index| skipped + index)
}
