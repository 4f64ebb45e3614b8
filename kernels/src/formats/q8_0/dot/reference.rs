//! The definition of `q8_0.dot`.

use crate::formats::q8_0::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::dot::rounding::{Group, weight_scale};

/// Each output is the sum of one term per block, first block first.
pub(super) fn multiply(weights: &[u8], input: &[f32], output: &mut [f32]) {
    let (inputs, _) = input.as_chunks::<BLOCK_LEN>();
    let (blocks, _) = weights.as_chunks::<BLOCK_BYTES>();
    output.fill(0.0);
    for (column, values) in inputs.iter().enumerate() {
        let group = Group::round(values);
        for (row, total) in output.iter_mut().enumerate() {
            let block = &blocks[row * inputs.len() + column];
            let mut sum = 0;
            for (weight, level) in block[2..].iter().zip(group.levels) {
                sum += i32::from(weight.cast_signed()) * i32::from(level);
            }
            *total += (sum as f32 * weight_scale(block)) * group.scale;
        }
    }
}
