//! IQ1_S: an index of 11 bits for each eight weights, which are -1, 0 or 1, and an eighth more or less.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq1_s", 19, 0..2);

const SHAPE: Shape = Shape {
    bytes: 50,
    scale: Field::at(0, 0, 16),
    factor: 1.0 / 8.0,
    sub_scales: Field::at(35, 4, 3).for_each(32).apart(16),
    grid: &codec::GRID.0,
    indices: Field::at(2, 0, 8).for_each(8),
    high_indices: Field::at(34, 0, 3).for_each(8).in_groups(4, 16),
    signs: Field::at(35, 7, 1).for_each(32).apart(16),
};
