//! A product, run in any of the ways that the library offers.

use std::fmt;

use anyhow::{Result, ensure};
use lowbit::{Activations, Cpu, Kernel, Layout, Matrix};
use lowbit_vectors::{Input, Weights};

use super::{Case, UNTOUCHED, dirty};
use crate::measure::random::{Draw, Rng};

/// Keeps a random case to milliseconds on a slow core.
const MOST_MULTIPLY_ADDS: usize = 1 << 19;

/// How the weights get into their storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loading {
    Packed,
    InPlace,
    ByRows,
    Unpacked,
}

/// What must not change a bit of the result.
#[derive(Clone, Copy, Debug)]
pub(super) struct Manner {
    loading: Loading,
    /// The bytes from a cache line to the weights, and to the prepared activations.
    misalignment: usize,
    /// The rows left out at the start, by a view.
    skipped: usize,
    parts: usize,
    /// The values between one token's output and the next's.
    gap: usize,
}

impl Manner {
    pub const PLAIN: Self =
        Self { loading: Loading::InPlace, misalignment: 0, skipped: 0, parts: 1, gap: 0 };

    fn random(kernel: Kernel, rows: usize, rng: &mut Rng) -> Self {
        let packing = rng.pick(&[Loading::Packed, Loading::InPlace, Loading::ByRows]);
        Self {
            loading: if kernel.runs_raw() && rng.one_in(2) { Loading::Unpacked } else { packing },
            misalignment: rng.below(64),
            skipped: if rng.one_in(4) { rng.below(rows) } else { 0 },
            parts: rng.pick(&[1, 1, 2, 3, 7]),
            gap: rng.below(4),
        }
    }
}

#[derive(Clone)]
pub(super) struct Product {
    kernel: Kernel,
    rows: usize,
    cols: usize,
    raw: Vec<u8>,
    input: Vec<f32>,
    manner: Manner,
    expected: Vec<f32>,
}

impl Product {
    pub fn random(kernel: Kernel, rng: &mut Rng) -> Result<Self> {
        let format = kernel.format();
        // Now and then a row long enough to overflow 16-bit sums, or a batch of several groups.
        let widest = if rng.one_in(8) { 9000 } else { 1280 };
        let cols = format.block_len() * rng.within(1..=widest / format.block_len());
        let largest_batch = rng.pick(&[1, 1, 1, 5, 9, 35]).min(MOST_MULTIPLY_ADDS / 16 / cols);
        let batch = rng.within(1..=largest_batch);
        let rows = rng.within(1..=(MOST_MULTIPLY_ADDS / (batch * cols)).min(200));

        let (mut raw, mut input) =
            (vec![0; rows * format.row_bytes(cols)?], vec![0.0; batch * cols]);
        // Ordinary values are as likely as all the others, in which huge terms can hide small ones.
        let hostile = rng.pick(&[Weights::Extreme, Weights::Wild, Weights::Broken]);
        rng.pick(&[Weights::Random, hostile]).fill(format, rng, &mut raw);
        let hostile = rng.pick(&Input::SEEDED);
        rng.pick(&[Input::Gaussian, hostile]).fill(cols, rng, &mut input);
        Self::new(kernel, cols, raw, input, Manner::random(kernel, rows, rng))
    }

    pub fn new(
        kernel: Kernel,
        cols: usize,
        raw: Vec<u8>,
        input: Vec<f32>,
        manner: Manner,
    ) -> Result<Self> {
        let row_bytes = kernel.format().row_bytes(cols)?;
        let rows = raw.len() / row_bytes;
        let viewed = rows - manner.skipped;
        let mut expected = vec![UNTOUCHED; input.len() / cols * (viewed + manner.gap)];
        for (token, output) in input.chunks(cols).zip(expected.chunks_mut(viewed + manner.gap)) {
            kernel.reference(
                &raw[manner.skipped * row_bytes..],
                cols,
                token,
                &mut output[..viewed],
            )?;
        }
        Ok(Self { kernel, rows, cols, raw, input, manner, expected })
    }

    /// The same product with the weights loaded another way.
    pub fn loaded(mut self, loading: Loading) -> Self {
        self.manner.loading = loading;
        self
    }

    /// The product of the first token alone, which the kernels run on another path than a batch.
    pub fn first_token(mut self) -> Self {
        self.expected.truncate(self.expected.len() / self.batch());
        self.input.truncate(self.cols);
        self
    }

    fn batch(&self) -> usize {
        self.input.len() / self.cols
    }

    fn load<'a>(&self, layout: Layout, storage: &'a mut [u8]) -> Result<Matrix<&'a mut [u8]>> {
        if matches!(self.manner.loading, Loading::InPlace | Loading::Unpacked) {
            storage[..self.raw.len()].copy_from_slice(&self.raw);
        }
        Ok(match self.manner.loading {
            Loading::Packed => Matrix::pack(layout, &self.raw, storage)?,
            Loading::InPlace => {
                Matrix::pack_in_place(layout, storage, &mut dirty(layout.scratch_bytes())?)?
            }
            Loading::Unpacked => Matrix::raw(layout, &mut storage[..self.raw.len()])?,
            Loading::ByRows => {
                let mut matrix = Matrix::zeroed(layout, storage)?;
                let mut pieces = self.raw.chunks(5 * self.raw.len() / self.rows).enumerate().rev();
                pieces.try_for_each(|(index, piece)| matrix.set_rows(5 * index, piece))?;
                matrix
            }
        })
    }
}

impl Case for Product {
    fn expected(&self) -> &[f32] {
        &self.expected
    }

    fn run(&self, cpu: Cpu) -> Result<Vec<f32>> {
        let Manner { misalignment, skipped, parts, gap, .. } = self.manner;
        let layout = Layout::new(cpu, self.kernel, self.rows, self.cols)?;
        let mut storage = dirty(misalignment + layout.packed_bytes())?;
        let matrix = self.load(layout, &mut storage[misalignment..])?;

        let mut blocks = vec![0; self.raw.len() / self.rows];
        for row in [0, skipped, self.rows - 1] {
            matrix.read_row(row, &mut blocks)?;
            ensure!(
                self.raw[row * blocks.len()..].starts_with(&blocks),
                "row {row} reads back changed"
            );
        }

        let mut prepared = dirty(misalignment + layout.activation_bytes(self.batch())?)?;
        let activations = Activations::prepare(layout, &self.input, &mut prepared[misalignment..])?;
        let (view, mut output) =
            (matrix.slice(skipped..self.rows)?, vec![UNTOUCHED; self.expected.len()]);
        view.product(&activations, &mut output, view.rows() + gap)?
            .split(parts)
            .for_each(|part| part.run());
        Ok(output)
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}, batch {}, {:?}", self.rows, self.cols, self.batch(), self.manner)
    }
}
