//! Values added to the scores, and the search for the keys that they hide.

use core::ops::Range;

use super::loops::Loops;
use super::picks::for_each_bit;
use super::scratch::cast;
use crate::error::{Result, at_least, span};
use crate::simd::{CHUNK, in_chunks};

/// Values added to the scores. Negative infinity hides a key, whatever its K and V rows hold: the result
/// has the bits of a cache without it, and it costs little more than reading its part of the mask.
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
        let one_query = span(heads, self.head_stride, positions)?;
        at_least("mask", self.biases.len(), span(batch, self.query_stride, one_query)?)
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

/// `by_type!(biases, values, hides => expression)` evaluates the expression for either type of mask.
/// `hides` tests whether a value is -∞.
macro_rules! by_type {
    ($biases:expr, $values:ident, $hides:pat => $body:expr) => {
        match ($biases, |x: f32| x.to_bits() == f32::NEG_INFINITY.to_bits(), |x: u16| x == 0xfc00) {
            (Biases::F32($values), $hides, _) => $body,
            (Biases::F16($values), _, $hides) => $body,
        }
    };
}

impl Biases<'_> {
    /// How many keys are hidden before the first that is not; `None` if all are.
    pub fn hidden_before(self) -> Option<usize> {
        by_type!(self, values, hides => first(values, |bias| !hides(bias)))
    }

    /// The same from the other end.
    pub fn hidden_after(self) -> Option<usize> {
        by_type!(self, values, hides => last(values, |bias| !hides(bias)))
    }

    pub fn hides_any(self) -> bool {
        by_type!(self, values, hides => first(values, hides).is_some())
    }

    /// Clears the bit of each key that is hidden.
    pub fn clear_hidden(self, bits: &mut [u16]) {
        by_type!(self, values, hides => clear_where(values, bits, hides))
    }

    fn len(self) -> usize {
        by_type!(self, values, _ => values.len())
    }

    /// Writes some of the values as floats.
    pub fn widen(self, loops: &dyn Loops, keys: Range<usize>, floats: &mut [f32]) {
        match self {
            Self::F32(values) => floats.copy_from_slice(&values[keys]),
            Self::F16(values) => {
                in_chunks(floats, &values[keys], |floats, halves| loops.widen(floats, halves));
            }
        }
    }

    /// Copies the values whose bits are set side by side into `room`.
    pub fn select<'b>(self, bits: &[u16], room: &'b mut [u32]) -> Biases<'b> {
        // SAFETY: both types have at most four bytes, and any bytes are a value of them.
        unsafe {
            match self {
                Self::F32(values) => Biases::F32(select(values, bits, cast(room))),
                Self::F16(values) => Biases::F16(select(values, bits, cast(room))),
            }
        }
    }
}

/// The values that are tested together. There is no branch among them, so the compiler vectorizes.
const GROUP: usize = 2 * CHUNK;

fn none<T: Copy>(group: &[T; GROUP], test: impl Fn(T) -> bool) -> bool {
    !group.iter().fold(false, |any, &value| any | test(value))
}

pub(super) fn first<T: Copy>(values: &[T], test: impl Fn(T) -> bool + Copy) -> Option<usize> {
    let skipped = GROUP * values.as_chunks().0.iter().take_while(|group| none(group, test)).count();
    values[skipped..].iter().position(|&value| test(value)).map(|index| skipped + index)
}

fn last<T: Copy>(values: &[T], test: impl Fn(T) -> bool + Copy) -> Option<usize> {
    let groups = values.as_rchunks().1.iter().rev();
    let skipped = GROUP * groups.take_while(|group| none(group, test)).count();
    values.iter().rev().skip(skipped).position(|&value| test(value)).map(|index| skipped + index)
}

/// Clears the bit of each value that passes the test.
pub(super) fn clear_where<T: Copy>(values: &[T], bits: &mut [u16], test: impl Fn(T) -> bool) {
    let passing = |values: &[T]| {
        let lanes = values.iter().enumerate();
        lanes.fold(0, |bits, (lane, &value)| bits | if test(value) { 1 << lane } else { 0 })
    };
    let (chunks, rest) = values.as_chunks::<CHUNK>();
    for (bits, chunk) in bits.iter_mut().zip(chunks) {
        *bits &= !passing(chunk);
    }
    if !rest.is_empty() {
        bits[chunks.len()] &= !passing(rest);
    }
}

fn select<'a, T: Copy>(values: &[T], bits: &[u16], room: &'a mut [T]) -> &'a [T] {
    let mut count = 0;
    for_each_bit(bits, |position| {
        room[count] = values[position];
        count += 1;
    });
    &room[..count]
}
