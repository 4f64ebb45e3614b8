//! What the references of the table kernels have in common. No fast path uses any of it.

use core::ops::Range;

use crate::matmul::reference::Input;

/// One block of activations as integers.
pub(crate) struct Rounded {
    /// The activations that share a table.
    group: usize,
    /// What one unit of a table entry is worth.
    scale: f32,
    /// The activations, in fractions of a unit.
    pub values: [i32; 256],
}

impl Rounded {
    /// Scales the block so that the magnitudes of its widest group add up to `units`, and rounds
    /// each value to `1 / fraction` of a unit, ties to even.
    pub fn new(block: &[f32], group: usize, units: f32, fraction: f32) -> Self {
        let width = |values: &[f32]| values.chunks(2).map(|two| two[0].abs() + two[1].abs()).sum();
        let widths = block.chunks(group).map(width);
        let mut values = [0; 256];
        if !widths.clone().all(f32::is_finite) {
            return Self { group, scale: f32::NAN, values };
        }
        // The floor keeps every later product clear of the subnormals, which ARMv7 flushes to zero.
        let widest = widths.fold(libm::ldexpf(1.0, -64), f32::max);
        for (rounded, value) in values.iter_mut().zip(block) {
            *rounded = libm::rintf(value * (units * fraction / widest)) as i32;
        }
        Self { group, scale: widest / units, values }
    }

    /// The sum of the table entries for `columns`, whose weights are `weight(column)`.
    ///
    /// An entry is one group's dot product, divided by 256 and rounded. Ties go down in even groups
    /// and up in odd ones, so that they do not add up along a row.
    pub fn sum_of_entries(&self, columns: Range<usize>, weight: impl Fn(usize) -> i32) -> i32 {
        let entry = |first: usize| {
            let dot: i32 = (first..first + self.group).map(|i| weight(i) * self.values[i]).sum();
            let odd = first / self.group % 2 == 1;
            (dot + 127 + i32::from(odd)).div_euclid(256)
        };
        columns.step_by(self.group).map(entry).sum()
    }
}

/// Each row's output: the sum, in block order, of `dot(block, activations) × scale`. A result that
/// is not finite is NaN.
pub(crate) fn sum_blocks(
    weights: &[u8],
    input: Input<'_>,
    output: &mut [f32],
    (block_len, block_bytes): (usize, usize),
    round: impl Fn(&[f32]) -> Rounded,
    dot: impl Fn(&[u8], &Rounded) -> f32,
) {
    let (values, blocks) = (&mut [0.0; 256][..block_len], input.cols() / block_len);
    output.fill(0.0);
    for index in 0..blocks {
        input.read(index * block_len, values);
        let rounded = round(values);
        for (sum, row) in output.iter_mut().zip(weights.chunks(blocks * block_bytes)) {
            *sum += dot(&row[index * block_bytes..][..block_bytes], &rounded) * rounded.scale;
        }
    }
    output.iter_mut().filter(|sum| !sum.is_finite()).for_each(|sum| *sum = f32::NAN);
}
