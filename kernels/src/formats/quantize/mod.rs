//! The quantizers that formats share: rounding to the nearest level, and a search.

pub(crate) mod fp4;
mod search;

use half::f16;

use crate::matmul::dot::shape::{RUN, Shape};
pub(crate) use search::search;

/// Evenly spaced levels on both sides of zero.
pub(crate) struct Grid {
    pub step: f32,
    inverse: f32,
}

impl Grid {
    /// The grid that reaches the largest magnitude of `values` in `steps` steps.
    pub(crate) fn spanning(values: &[f32], steps: f32) -> Self {
        // Compared as bits, a NaN is the largest magnitude, so it shows in the scale.
        let largest = values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        let step = f32::from_bits(largest) / steps;
        let reciprocal = 1.0 / step;
        Self { step, inverse: if reciprocal.is_finite() { reciprocal } else { 0.0 } }
    }

    pub(crate) fn scale_bytes(&self) -> [u8; 2] {
        f16::from_f32(self.step).to_le_bytes()
    }

    /// The nearest level. Ties go away from zero, as in ggml.
    pub(crate) fn nearest(&self, value: f32) -> i8 {
        libm::roundf(value * self.inverse) as i8
    }
}

/// For quants of a whole byte. The largest magnitude becomes ±127.
pub(crate) fn bytes(shape: &Shape, values: &[f32], block: &mut [u8]) {
    let grid = Grid::spanning(values, 127.0);
    put_block_scale(shape, block, grid.step, 0.0);
    for (byte, &value) in block[shape.scale.bytes()..].iter_mut().zip(values) {
        *byte = grid.nearest(value).cast_unsigned();
    }
}

/// For blocks without sub-blocks. Centred quants put the value of the largest magnitude on their lowest
/// level, and the others span the values. The arithmetic gives the bytes of ggml's quantizers.
pub(crate) fn nearest(shape: &Shape, values: &[f32], block: &mut [u8]) {
    if !start(shape, values, f32::INFINITY, block) {
        return;
    }
    let (top, offset) = ((1 << shape.quants.bits()) - 1, shape.quants.zero_point() as f32);
    let (step, low) = if shape.scale.has_min {
        let extreme = |beats: fn(f32, f32) -> bool| {
            values
                .iter()
                .fold(values[0], |best, &value| if beats(value, best) { value } else { best })
        };
        let low = extreme(|a, b| a < b);
        ((extreme(|a, b| a > b) - low) / f32::from(top), low)
    } else {
        (furthest(values.iter().copied()) / -offset, 0.0)
    };
    put_block_scale(shape, block, step, low);
    let inverse = if step == 0.0 { 0.0 } else { 1.0 / step };
    put_quants(shape, block, 0, values, |value| {
        (((value - low) * inverse + (offset + 0.5)) as u8).min(top)
    });
}

/// Clears a block. If a value is not below `limit`, it makes the block scale NaN and returns false.
fn start(shape: &Shape, values: &[f32], limit: f32, block: &mut [u8]) -> bool {
    block.fill(0);
    let in_range = values.iter().all(|value| value.abs() < limit);
    if !in_range {
        put_block_scale(shape, block, f32::NAN, 0.0);
    }
    in_range
}

/// The first value of the largest magnitude.
fn furthest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |best, value| if value.abs() > best.abs() { value } else { best })
}

/// Stores the block scale and any block min, and returns them as they are stored.
fn put_block_scale(
    shape: &Shape,
    block: &mut [u8],
    block_scale: f32,
    block_min: f32,
) -> (f32, f32) {
    let (encoding, [scale_at, min_at]) =
        (shape.scale.encoding, [0, 1].map(|at| shape.scale.range(at)));
    let block_min =
        if shape.scale.has_min { encoding.put(block_min, &mut block[min_at]) } else { 0.0 };
    (encoding.put(block_scale, &mut block[scale_at]), block_min)
}

/// Stores the quants of the runs from column `first` on.
fn put_quants(
    shape: &Shape,
    block: &mut [u8],
    first: usize,
    values: &[f32],
    quant: impl Fn(f32) -> u8,
) {
    for (place, values) in shape.quants.places[first / RUN..].iter().zip(values.as_chunks().0) {
        place.put_run(block, values.map(&quant));
    }
}
