//! A checked multiplication by floats: splitting it, and walking it in tiles.

use core::marker::PhantomData;
use core::{array, ops::Range};

use super::FloatMatrix;
use super::vector::{Element, dots, with_element};
use crate::matmul::tokens::Output;
use crate::simd::{Simd, dispatch};

/// Parts and tiles are cut at multiples of this many rows.
const ROWS: usize = 4;
/// A batch goes in pieces of about this many activations, which stay in a small L2 cache while the rows
/// pass.
const PIECE_VALUES: usize = 1 << 14;

/// A multiplication that has been checked and has yet to run, from [`FloatMatrix::product`].
///
/// Its parts write to disjoint rows of the output, so each can go to another thread. The bits are the
/// same however it is split.
#[derive(Debug)]
#[must_use = "nothing is computed until it runs"]
pub struct FloatProduct<'a> {
    weights: FloatMatrix<'a>,
    /// The rows of this part.
    rows: Range<usize>,
    input: &'a [f32],
    output: Output<'a>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a product is shared references plus the sole right to some `f32`s, like `&mut [f32]`.
unsafe impl Send for FloatProduct<'_> {}
// SAFETY: nothing reaches the output through `&FloatProduct`.
unsafe impl Sync for FloatProduct<'_> {}

impl<'a> FloatProduct<'a> {
    /// # Safety
    ///
    /// `input` is whole tokens. For each of them, a value for each row at its place in `output` is valid,
    /// distinct and this product's alone for `'a`.
    pub(super) unsafe fn new(
        weights: FloatMatrix<'a>,
        input: &'a [f32],
        output: Output<'a>,
    ) -> Self {
        Self { weights, rows: 0..weights.rows(), input, output, borrow: PhantomData }
    }

    /// Splits into `parts` nearly equal products (zero counts as one). A matrix with too few rows gives
    /// fewer.
    pub fn split(self, parts: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        let mut rest = self;
        let mut steps = rest.rows.len().div_ceil(ROWS);
        (0..parts.clamp(1, steps.max(1))).rev().map(move |parts_after| {
            let share = steps / (parts_after + 1);
            steps -= share;
            let rest = &mut rest;
            let rows = rest.rows.start..rest.rows.end.min(rest.rows.start + share * ROWS);
            rest.rows.start = rows.end;
            Self { rows, ..*rest }
        })
    }

    /// Computes the output on this thread.
    pub fn run(self) {
        let batch = self.input.len() / self.weights.cols;
        let piece = (PIECE_VALUES / self.weights.cols).max(1).next_multiple_of(8);
        for first in (0..batch).step_by(piece) {
            let tokens = first..batch.min(first + piece);
            with_element!(self.weights.ty, E => dispatch!(self.weights.cpu, isa {
                Avx512 => self.in_vectors::<_, E, 4, 4>(*isa, tokens),
                Avx2 | Ssse3 | Wasm | Neon | Scalar => self.in_vectors::<_, E, 2, 2>(*isa, tokens),
                Armv7 => self.tiles::<1, 1>(tokens, |[row], [input]| {
                    [[super::armv7::dot::<E>(*isa, self.weights.cpu, row, input)]]
                }),
            }));
        }
    }

    /// `R` rows by `T` tokens are as many sums as the tier's registers hold.
    fn in_vectors<S: Simd, E: Element, const R: usize, const T: usize>(
        &self,
        isa: S,
        tokens: Range<usize>,
    ) {
        let singles = tokens.end - tokens.len() % T;
        self.tiles(tokens.start..singles, |rows, inputs| dots::<S, E, R, T>(isa, rows, inputs));
        self.tiles(singles..tokens.end, |rows, inputs| dots::<S, E, ROWS, 1>(isa, rows, inputs));
    }

    /// Covers `tokens`, a multiple of `T`. A tile that overhangs the last row repeats it.
    fn tiles<const R: usize, const T: usize>(
        &self,
        tokens: Range<usize>,
        dots: impl Fn([&[u8]; R], [&[f32]; T]) -> [[f32; T]; R],
    ) {
        let cols = self.weights.cols;
        for first_row in self.rows.clone().step_by(R) {
            let count = R.min(self.rows.end - first_row);
            let rows = array::from_fn(|row| self.weights.row(first_row + row.min(count - 1)));
            for first in tokens.clone().step_by(T) {
                let inputs = array::from_fn(|token| &self.input[(first + token) * cols..][..cols]);
                for (row, sums) in (first_row..).zip(&dots(rows, inputs)[..count]) {
                    for (token, &sum) in (first..).zip(sums) {
                        // SAFETY: the token is in the batch and the row in this part, whose results
                        // are its own by the conditions of `new`, which splitting keeps.
                        unsafe { self.output.token(token).add(row).write(sum) };
                    }
                }
            }
        }
    }
}
