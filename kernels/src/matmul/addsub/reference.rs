//! The definition of `q1_0.addsub`.

use super::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::dot::reference::{floor, round};
use crate::matmul::reference::{Input, f16_at};

/// The rows that share one rounding of the activations. It has no effect on the result.
const BAND: usize = 64;

/// A block meets four groups of activations, and a row keeps a running total for each of the four.
/// Its output is `(first + second) + (third + fourth)`.
pub(super) fn multiply(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    let row_bytes = input.cols() / BLOCK_LEN * BLOCK_BYTES;
    for (band, output) in weights.chunks(BAND * row_bytes).zip(output.chunks_mut(BAND)) {
        let mut totals = [[0.0; 4]; BAND];
        for index in 0..input.cols() / 32 {
            let (mut values, mut activations) = ([0.0; 32], [0; 32]);
            input.read(32 * index, &mut values);
            let scale = round(&values, floor(false), &mut activations);
            let quarter = index % 4;
            for (row, totals) in band.chunks(row_bytes).zip(&mut totals) {
                let block = &row[index / 4 * BLOCK_BYTES..];
                let signs = &block[2 + 4 * quarter..];
                let mut sum = 0;
                for (column, activation) in activations.into_iter().enumerate() {
                    sum += if signs[column / 8] >> (column % 8) & 1 == 1 {
                        activation
                    } else {
                        -activation
                    };
                }
                totals[quarter] += (sum as f32 * f16_at(block, 0)) * scale;
            }
        }
        for (output, [first, second, third, fourth]) in output.iter_mut().zip(totals) {
            *output = (first + second) + (third + fourth);
        }
    }
}
