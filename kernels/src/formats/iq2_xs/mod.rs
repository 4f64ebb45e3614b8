//! IQ2_XS: an index of 9 bits and 7 signs for each eight weights.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq2_xs", 17, 0..2);

const SHAPE: Shape = Shape {
    bytes: 74,
    scale: Field::at(0, 0, 16),
    factor: 1.0 / 8.0,
    sub_scales: Field::at(66, 0, 4).for_each(16),
    grid: &codec::GRID.0,
    indices: Field::at(2, 0, 9).for_each(8).apart(16),
    high_indices: Field::NONE,
    signs: Field::at(3, 1, 7).for_each(8).apart(16),
};
