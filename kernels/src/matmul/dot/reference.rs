//! The definition of the dot kernels. It shares nothing with their fast paths, nor reads a `Shape`.

use half::f16;

use crate::matmul::outliers::reference::Token;

/// The least that the largest magnitude of a block of activations counts as: 2^-70.
pub(crate) const FLOOR: f32 = f32::from_bits((127 - 70) << 23);

/// A format's block, read one number at a time. A weight is `unit × scale × level − min unit × min`.
pub(crate) trait Block {
    /// The weights in a block, which is also how many activations share a scale.
    const LEN: usize;
    const BYTES: usize;
    const FLOOR: f32 = FLOOR;

    /// The unit and the min unit.
    fn units(block: &[u8]) -> (f32, f32);

    /// The scale and the min of a column. Each 16 columns share them.
    fn scale_and_min(_block: &[u8], _column: usize) -> (i32, i32) {
        (1, 1)
    }

    fn level(block: &[u8], column: usize) -> i32;
}

/// The little-endian f16 at this offset.
#[inline]
pub(crate) fn f16_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// `width` bits of a byte, from bit `shift` up.
#[inline]
pub(crate) fn bits(byte: u8, shift: usize, width: usize) -> i32 {
    i32::from(byte) >> shift & ((1 << width) - 1)
}

/// All of a block's numbers.
struct Numbers {
    units: (f32, f32),
    /// For each 16 columns.
    scales_and_mins: [(i32, i32); 16],
    levels: [i32; 256],
}

impl Numbers {
    const ZERO: Self = Self { units: (0.0, 0.0), scales_and_mins: [(0, 0); 16], levels: [0; 256] };

    #[inline(never)]
    fn read<B: Block>(&mut self, block: &[u8]) {
        let block = &block[..B::BYTES];
        self.units = B::units(block);
        for column in 0..B::LEN {
            if column.is_multiple_of(16) {
                self.scales_and_mins[column / 16] = B::scale_and_min(block, column);
            }
            self.levels[column] = B::level(block, column);
        }
    }
}

pub(crate) fn dequantize<B: Block>(block: &[u8], values: &mut [f32]) {
    let (block, (unit, min_unit)) = (&block[..B::BYTES], B::units(block));
    for (first, values) in (0..B::LEN).step_by(16).zip(values.chunks_mut(16)) {
        let (scale, min) = B::scale_and_min(block, first);
        let (step, min) = (unit * scale as f32, min_unit * min as f32);
        for (column, value) in (first..).zip(values) {
            *value = step * B::level(block, column) as f32 - min;
        }
    }
}

/// Rounds activations to levels from -127 to 127, ties to even, and returns their scale. It is NaN
/// if one of them is not finite.
pub(crate) fn round(values: &[f32], floor: f32, levels: &mut [i32]) -> f32 {
    let largest = values.iter().fold(floor, |largest, value| largest.max(value.abs()));
    for (level, value) in levels.iter_mut().zip(values) {
        *level = libm::rintf(value * (127.0 / largest)) as i32;
    }
    if values.iter().all(|value| value.is_finite()) { largest / 127.0 } else { f32::NAN }
}

pub(crate) fn multiply<B: Block>(weights: &[u8], input: Token<'_>, output: &mut [f32]) {
    sum_blocks(weights, input, output, (B::LEN, B::BYTES, B::FLOOR), Numbers::read::<B>);
}

/// Each output is the sum of one term for each block, first block first.
#[inline(never)]
fn sum_blocks(
    weights: &[u8],
    input: Token<'_>,
    output: &mut [f32],
    (len, bytes, floor): (usize, usize, f32),
    read: fn(&mut Numbers, &[u8]),
) {
    let (rounded, mut block) = (&mut [0; 256][..len], Numbers::ZERO);
    output.fill(0.0);
    let (values, blocks) = (&mut [0.0; 256][..len], input.cols() / len);
    for index in 0..blocks {
        input.read(index * len, values);
        let activation_scale = round(values, floor, rounded);
        for (row, total) in weights.chunks_exact(blocks * bytes).zip(&mut *output) {
            read(&mut block, &row[index * bytes..]);
            let (mut sum, mut sum_of_mins) = (0, 0);
            for (column, (level, activation)) in block.levels.iter().zip(&*rounded).enumerate() {
                let (scale, min) = block.scales_and_mins[column / 16];
                sum += scale * level * activation;
                sum_of_mins += min * activation;
            }
            let (unit, min_unit) = block.units;
            *total += (sum as f32 * unit - sum_of_mins as f32 * min_unit) * activation_scale;
        }
    }
}
