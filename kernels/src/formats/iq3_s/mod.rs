//! IQ3_S: an index of 9 bits and all the signs for each four weights.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq3_s", 21, 0..2);

const SHAPE: Shape = Shape {
    bytes: 110,
    scale: Field::at(0, 0, 16),
    factor: 1.0,
    sub_scales: Field::at(106, 0, 4).for_each(32),
    grid: &codec::GRID.0,
    indices: Field::at(2, 0, 8).for_each(4),
    high_indices: Field::at(66, 0, 1).for_each(4),
    signs: Field::at(74, 0, 8).for_each(8),
};
