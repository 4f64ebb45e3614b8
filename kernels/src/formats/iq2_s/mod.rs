//! IQ2_S: an index of 10 bits and all the signs for each eight weights.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq2_s", 22, 0..2);

const SHAPE: Shape = Shape {
    bytes: 82,
    scale: Field::at(0, 0, 16),
    factor: 1.0 / 8.0,
    sub_scales: Field::at(74, 0, 4).for_each(16),
    grid: &codec::GRID.0,
    indices: Field::at(2, 0, 8).for_each(8),
    high_indices: Field::at(66, 0, 2).for_each(8),
    signs: Field::at(34, 0, 8).for_each(8),
};
