//! The definition of the dot kernels. It shares nothing with their fast paths, nor reads a `Shape`.

use crate::matmul::reference::Input;

/// The least that the largest magnitude of a block of activations counts as.
pub(crate) fn floor(wide_scale: bool) -> f32 {
    libm::ldexpf(1.0, if wide_scale { -46 } else { -70 })
}

/// A format's block, read one number at a time. A weight is
/// `block scale × sub-block scale × quant − block min × sub-block min`.
pub(crate) trait Block {
    /// The weights in a block, which is also how many activations share a scale.
    const LEN: usize;
    const BYTES: usize;
    /// Whether a block scale may be smaller than any f16. In a product, one below 2^-49 then counts as zero.
    const WIDE_SCALE: bool = false;

    fn scale_and_min(block: &[u8]) -> (f32, f32);

    /// Those of a column's sub-block, which has 16 columns or a multiple of that.
    fn sub_scale_and_min(_block: &[u8], _column: usize) -> (i32, i32) {
        (1, 1)
    }

    /// The value that a column's quant stands for: less its zero point, or looked up in its table.
    fn quant(block: &[u8], column: usize) -> i32;
}

/// `width` bits of a byte, from bit `shift` up.
#[inline]
pub(crate) fn bits(byte: u8, shift: usize, width: usize) -> i32 {
    i32::from(byte) >> shift & ((1 << width) - 1)
}

/// All of a block's numbers.
struct Numbers {
    scale_and_min: (f32, f32),
    /// For each 16 columns.
    sub_scales_and_mins: [(i32, i32); 16],
    quants: [i32; 256],
}

impl Numbers {
    #[inline(never)]
    fn read<B: Block>(&mut self, block: &[u8]) {
        let block = &block[..B::BYTES];
        self.scale_and_min = B::scale_and_min(block);
        if B::WIDE_SCALE && self.scale_and_min.0.abs() < 1.0 / (1u64 << 49) as f32 {
            self.scale_and_min.0 = 0.0;
        }
        for column in 0..B::LEN {
            if column.is_multiple_of(16) {
                self.sub_scales_and_mins[column / 16] = B::sub_scale_and_min(block, column);
            }
            self.quants[column] = B::quant(block, column);
        }
    }
}

pub(crate) fn dequantize<B: Block>(block: &[u8], values: &mut [f32]) {
    let (block, (scale, min)) = (&block[..B::BYTES], B::scale_and_min(block));
    for (first, values) in (0..B::LEN).step_by(16).zip(values.chunks_mut(16)) {
        let (sub_scale, sub_min) = B::sub_scale_and_min(block, first);
        let (step, min) = (scale * sub_scale as f32, min * sub_min as f32);
        for (column, value) in (first..).zip(values) {
            *value = step * B::quant(block, column) as f32 - min;
        }
    }
}

/// Rounds activations to quants from -127 to 127, ties to even, and returns their scale. It is NaN
/// if one of them is not finite.
pub(crate) fn round(values: &[f32], floor: f32, quants: &mut [i32]) -> f32 {
    let largest = values.iter().fold(floor, |largest, value| largest.max(value.abs()));
    for (quant, value) in quants.iter_mut().zip(values) {
        *quant = libm::rintf(value * (127.0 / largest)) as i32;
    }
    if values.iter().all(|value| value.is_finite()) { largest / 127.0 } else { f32::NAN }
}

pub(crate) fn multiply<B: Block>(weights: &[u8], input: Input<'_>, output: &mut [f32]) {
    sum_blocks(
        weights,
        input,
        output,
        (B::LEN, B::BYTES, floor(B::WIDE_SCALE)),
        Numbers::read::<B>,
    );
}

/// Each output is the sum of one term for each block, first block first.
#[inline(never)]
fn sum_blocks(
    weights: &[u8],
    input: Input<'_>,
    output: &mut [f32],
    (len, bytes, floor): (usize, usize, f32),
    read: fn(&mut Numbers, &[u8]),
) {
    let mut block =
        Numbers { scale_and_min: (0.0, 0.0), sub_scales_and_mins: [(0, 0); _], quants: [0; _] };
    let (values, rounded, blocks) =
        (&mut [0.0; 256][..len], &mut [0; 256][..len], input.cols() / len);
    output.fill(0.0);
    for index in 0..blocks {
        input.read(index * len, values);
        let activation_scale = round(values, floor, rounded);
        for (row, total) in weights.chunks_exact(blocks * bytes).zip(&mut *output) {
            read(&mut block, &row[index * bytes..]);
            let (mut sum, mut sum_of_mins) = (0, 0);
            for (column, (quant, activation)) in block.quants.iter().zip(&*rounded).enumerate() {
                let (sub_scale, sub_min) = block.sub_scales_and_mins[column / 16];
                sum += sub_scale * quant * activation;
                sum_of_mins += sub_min * activation;
            }
            let (scale, min) = block.scale_and_min;
            *total += (sum as f32 * scale - sum_of_mins as f32 * min) * activation_scale;
        }
    }
}
