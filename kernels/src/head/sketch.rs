//! A low-bit copy of the head, good enough to find the tokens that deserve an exact logit.
//!
//! A row is taken apart as `mean + weight × direction + spread ∘ residue`:
//!
//! - `mean` adds the same to every logit, so it is dropped.
//! - `direction` is the rows' first principal component. Likely tokens lie far out along it, where a
//!   few levels would clip them, so each row's `weight` is kept exactly: its *component*.
//! - `spread` evens out the columns, and moves to the activations.
//! - `residue` is quantized, as Q1_0 for `q1_0.lut`. For two bits each activation appears twice in a
//!   block, the second time shrunk, and two signs pick one of four symmetric levels. Q2_0 is the same
//!   size, but its levels are lopsided.
//!
//! Every step is scalar arithmetic in a fixed order, so the sketch is the same on every CPU.

use half::f16;

use super::ids::{self, Word};
use super::{loops, scratch};
use crate::error::{self, Error, Result};
use crate::formats::q1_0::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::backend::ALIGN;
use crate::{Cpu, Kernel, Layout, Matrix};

/// The bits that a shortlist's sketch spends on each weight.
///
/// Either also keeps 4 bytes for each token, and about 20 for each column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sketch {
    /// 18 bytes for every 128 weights of a row, or part of that.
    OneBit,
    /// 18 bytes for every 64 weights of a row, or part of that. It misses far fewer tokens.
    TwoBit,
}

/// The best four levels for a Gaussian are ±1 ± `FINE`, times `COARSE` mean magnitudes (Max, 1960).
const FINE: f32 = 0.54;
const COARSE: f32 = 1.23;
/// The most rows, evenly spaced, that the columns' statistics come from.
const SAMPLE_ROWS: usize = 2048;
/// The steps of the power method. A component that has not won by then gains little.
const POWER_STEPS: usize = 8;

/// The shape of a sketch. Its storage holds the Q1_0 matrix, each row's component weight, the direction,
/// the spread, and then room for the work of building it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    layout: Layout,
    /// The columns of the head.
    cols: usize,
    /// The columns of the head that share a block.
    group: usize,
    storage_bytes: usize,
}

impl Plan {
    pub fn new(head: Layout, sketch: Sketch) -> Result<Self> {
        let group = if sketch == Sketch::OneBit { BLOCK_LEN } else { BLOCK_LEN / 2 };
        let (rows, cols) = (head.rows(), head.cols());
        let sketch_cols = error::product(cols.div_ceil(group), BLOCK_LEN)?;
        let layout = Layout::new(head.cpu(), Kernel::Q1_0_LUT, rows, sketch_cols)?;
        let kept = [layout.packed_bytes(), error::product(rows, 4)?, error::product(cols, 2 * 4)?];
        let work = [error::product(cols, 4 * 4)?, layout.row_bytes(), 5 * ALIGN];
        let total = kept.into_iter().chain(work).try_fold(0, usize::checked_add);
        Ok(Self { layout, cols, group, storage_bytes: total.ok_or(Error::Overflow)? })
    }

    /// Of the Q1_0 matrix.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn storage_bytes(&self) -> usize {
        self.storage_bytes
    }

    pub fn build(&self, head: Matrix<&[u8]>, storage: &mut [u8]) -> Result<()> {
        let (packed, rest) = storage.split_at_mut(self.layout.packed_bytes());
        let mut sketch = Matrix::zeroed(self.layout, packed)?;
        let read = |row, values: &mut [f32]| head.dequantize_row(row, values);
        self.encode(rest, read, |row, blocks| sketch.set_rows(row, blocks))
    }

    /// Reads the head's rows through `read`, gives each raw row of the sketch to `write`, and fills
    /// `rest`, which is the storage that follows the Q1_0 matrix.
    pub fn encode(
        &self,
        rest: &mut [u8],
        read: impl Fn(usize, &mut [f32]) -> Result<()>,
        mut write: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (rows, cols) = (self.layout.rows(), self.cols);
        let (kept, mut work) = rest.split_at_mut(4 * (rows + 2 * cols));
        let (weights, kept) = ids::words_mut(kept).split_at_mut(rows);
        let [values, mean, direction, spread] = [cols; 4].map(|len| scratch::take(&mut work, len));
        let blocks: &mut [u8] = scratch::take(&mut work, self.layout.row_bytes());

        let mut columns = Columns { mean, direction, spread };
        columns.measure(rows, &read, values)?;
        for (word, value) in kept.iter_mut().zip(columns.direction.iter().chain(&*columns.spread)) {
            *word = value.to_ne_bytes();
        }
        columns.spread.iter_mut().for_each(|spread| *spread = 1.0 / *spread);

        for (row, weight) in weights.iter_mut().enumerate() {
            read(row, values)?;
            *weight =
                floored(take_component(values, columns.mean, columns.direction)).to_ne_bytes();
            values.iter_mut().zip(&*columns.spread).for_each(|(value, even)| *value *= even);
            for (values, block) in values.chunks(self.group).zip(blocks.as_chunks_mut().0) {
                quantize(values, self.group < BLOCK_LEN, block);
            }
            write(row, blocks)?;
        }
        Ok(())
    }

    /// Writes the Q1_0 matrix's activations for `hidden` to `input`, and returns the component.
    pub fn project<'a>(
        &self,
        storage: &'a [u8],
        hidden: &[f32],
        input: &mut [f32],
    ) -> Component<'a> {
        let words = ids::words(&storage[self.layout.packed_bytes()..]);
        let (weights, words) = words.split_at(self.layout.rows());
        let (direction, spread) = words.split_at(self.cols);

        input.fill(0.0);
        let groups = hidden.chunks(self.group).zip(spread.chunks(self.group));
        for (block, (hidden, spread)) in input.chunks_mut(BLOCK_LEN).zip(groups) {
            let (coarse, fine) = block.split_at_mut(self.group);
            for (input, (value, &spread)) in coarse.iter_mut().zip(hidden.iter().zip(spread)) {
                *input = value * f32::from_ne_bytes(spread);
            }
            fine.iter_mut().zip(coarse).for_each(|(fine, coarse)| *fine = *coarse * FINE);
        }
        let along = hidden.iter().zip(direction).map(|(value, &to)| value * f32::from_ne_bytes(to));
        Component { weights, factor: floored(along.sum()) }
    }
}

/// What each row's score lacks: its weight times the hidden state's share of the direction.
#[derive(Clone, Copy)]
pub(super) struct Component<'a> {
    pub weights: &'a [Word],
    pub factor: f32,
}

impl Component<'_> {
    /// Adds it to the scores of the rows from `first`.
    pub fn add(&self, cpu: Cpu, first: usize, scores: &mut [f32]) {
        loops::add_scaled(cpu, &self.weights[first..], self.factor, scores);
    }
}

/// Zero for a magnitude below 2^-40. That keeps the component, and its sum with a score of `q1_0.lut`,
/// clear of the subnormals that ARMv7 flushes.
fn floored(value: f32) -> f32 {
    if value.abs() < libm::ldexpf(1.0, -40) { 0.0 } else { value }
}

struct Columns<'a> {
    mean: &'a mut [f32],
    direction: &'a mut [f32],
    spread: &'a mut [f32],
}

impl Columns<'_> {
    /// Takes the statistics from a sample of the rows, leaving out any that is not finite.
    fn measure(
        &mut self,
        rows: usize,
        read: &impl Fn(usize, &mut [f32]) -> Result<()>,
        values: &mut [f32],
    ) -> Result<()> {
        let mut average = |sums: &mut [f32], term: &dyn Fn(&mut [f32])| {
            let mut count = 0.0;
            sums.fill(0.0);
            for row in (0..rows).step_by(rows.div_ceil(SAMPLE_ROWS)) {
                read(row, values)?;
                if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
                    term(values);
                    sums.iter_mut().zip(&*values).for_each(|(sum, value)| *sum += value);
                    count += 1.0;
                }
            }
            sums.iter_mut().for_each(|sum| *sum /= f32::max(count, 1.0));
            Ok::<(), Error>(())
        };
        let Self { mean, direction, spread } = self;
        average(mean, &|_| {})?;

        direction.fill(1.0);
        for _ in 0..POWER_STEPS {
            average(spread, &|values| {
                let weight = centre(values, mean, direction);
                values.iter_mut().for_each(|value| *value *= weight);
            })?;
            let length = libm::sqrt(spread.iter().map(|&x| f64::from(x) * f64::from(x)).sum());
            for (unit, &value) in direction.iter_mut().zip(&**spread) {
                *unit = if length > 0.0 { (f64::from(value) / length) as f32 } else { 0.0 };
            }
        }

        average(spread, &|values| {
            take_component(values, mean, direction);
            values.iter_mut().for_each(|value| *value *= *value);
        })?;
        // A column that hardly varies in the sample must not blow up the rows outside it.
        let typical = spread.iter().sum::<f32>() / spread.len() as f32;
        let least = if typical > 1e-20 { typical / 16.0 } else { 1.0 };
        spread.iter_mut().for_each(|spread| *spread = libm::sqrtf(spread.max(least)));
        Ok(())
    }
}

/// Takes the mean from a row, and returns the weight of `direction` in what is left.
fn centre(values: &mut [f32], mean: &[f32], direction: &[f32]) -> f32 {
    values.iter_mut().zip(mean).for_each(|(value, mean)| *value -= mean);
    sum_of(values, direction, |value, direction| value * direction)
}

/// As [`centre`], and takes that much of `direction` from the row too.
fn take_component(values: &mut [f32], mean: &[f32], direction: &[f32]) -> f32 {
    let weight = centre(values, mean, direction);
    values.iter_mut().zip(direction).for_each(|(value, direction)| *value -= weight * direction);
    weight
}

/// A sum in eight lanes, which the compiler may vectorize without changing its order. Every format's
/// rows are a multiple of eight long.
#[inline(always)]
fn sum_of(left: &[f32], right: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; 8];
    for (left, right) in left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0) {
        (0..8).for_each(|lane| lanes[lane] += term(left[lane], right[lane]));
    }
    lanes.iter().sum()
}

/// Writes the signs of `values`; for `two_bits`, the signs of what those leave in the second half of
/// the block; and the scale with the least squared error.
fn quantize(values: &[f32], two_bits: bool, block: &mut [u8; BLOCK_BYTES]) {
    let signs = |bytes: &mut [u8], set: &dyn Fn(&[f32; 8]) -> [bool; 8]| {
        for (byte, eight) in bytes.iter_mut().zip(values.as_chunks().0) {
            *byte = set(eight).iter().rev().fold(0, |bits, &set| bits << 1 | u8::from(set));
        }
    };
    block.fill(0);
    signs(&mut block[2..], &|eight| eight.map(|value| value > 0.0));
    let mut scale = sum_of(values, values, |value, _| value.abs()) / values.len() as f32;
    if two_bits {
        let border = COARSE * scale;
        let outer = |value: f32| value.abs() > border;
        signs(&mut block[10..], &|eight| eight.map(|value| outer(value) == (value > 0.0)));
        let level = |value| if outer(value) { 1.0 + FINE } else { 1.0 - FINE };
        scale = sum_of(values, values, |value, _| value.abs() * level(value))
            / sum_of(values, values, |value, _| level(value) * level(value));
    }
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
}
