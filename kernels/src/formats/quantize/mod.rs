//! The quantizers that formats share: rounding to the nearest level, and a search.

mod search;

use half::f16;

use crate::matmul::dot::shape::{RUN, Shape};
pub(crate) use search::search;

/// Evenly spaced levels on both sides of zero.
pub(crate) struct Grid {
    pub step: f32,
    steps_per_unit: f32,
}

impl Grid {
    /// The grid that reaches the largest magnitude of `values` in `steps` steps.
    pub(crate) fn spanning(values: &[f32], steps: f32) -> Self {
        // Compared as bits, a NaN is the largest magnitude, so it shows in the scale.
        let largest = values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        let step = f32::from_bits(largest) / steps;
        let reciprocal = 1.0 / step;
        Self { step, steps_per_unit: if reciprocal.is_finite() { reciprocal } else { 0.0 } }
    }

    pub(crate) fn scale_bytes(&self) -> [u8; 2] {
        f16::from_f32(self.step).to_le_bytes()
    }

    /// The nearest level. Ties go away from zero, as in ggml.
    pub(crate) fn nearest(&self, value: f32) -> i8 {
        libm::roundf(value * self.steps_per_unit) as i8
    }
}

/// For blocks without scales. Centred codes put the value of the largest magnitude on their lowest
/// level, and the others span the values. The arithmetic gives the bytes of ggml's quantizers.
pub(crate) fn nearest(shape: &Shape, values: &[f32], block: &mut [u8]) {
    if !start(shape, values, f32::INFINITY, block) {
        return;
    }
    let (top, offset) = ((1 << shape.codes.bits()) - 1, shape.codes.offset() as f32);
    let (step, low) = if shape.has_min() {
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
    put_units(shape, block, step, low);
    let inverse = if step == 0.0 { 0.0 } else { 1.0 / step };
    put_codes(shape, block, 0, values, |value| {
        (((value - low) * inverse + (offset + 0.5)) as u8).min(top)
    });
}

/// Clears a block. If a value is not below `limit`, it makes the unit NaN and returns false.
fn start(shape: &Shape, values: &[f32], limit: f32, block: &mut [u8]) -> bool {
    block.fill(0);
    let in_range = values.iter().all(|value| value.abs() < limit);
    if !in_range {
        put_units(shape, block, f32::NAN, 0.0);
    }
    in_range
}

/// The first value of the largest magnitude.
fn furthest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |best, value| if value.abs() > best.abs() { value } else { best })
}

/// Stores the unit and any min unit, and returns them as they are stored.
fn put_units(shape: &Shape, block: &mut [u8], unit: f32, min_unit: f32) -> (f32, f32) {
    let ([unit, min_unit], (at, bytes)) = ([unit, min_unit].map(f16::from_f32), shape.units.span());
    block[at..][..bytes]
        .copy_from_slice(&[unit.to_le_bytes(), min_unit.to_le_bytes()].as_flattened()[..bytes]);
    (unit.to_f32(), min_unit.to_f32())
}

/// Stores the codes of the runs from column `first` on.
fn put_codes(
    shape: &Shape,
    block: &mut [u8],
    first: usize,
    values: &[f32],
    code: impl Fn(f32) -> u8,
) {
    for (place, values) in shape.codes.places[first / RUN..].iter().zip(values.as_chunks().0) {
        place.put_run(block, values.map(&code));
    }
}
