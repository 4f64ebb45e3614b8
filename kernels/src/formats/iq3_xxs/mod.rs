//! IQ3_XXS: an index of 8 bits for each four weights, and 7 signs for each eight.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq3_xxs", 18, 0..2);

const SHAPE: Shape = Shape {
    bytes: 98,
    scale: Field::at(0, 0, 16),
    factor: 1.0 / 4.0,
    sub_scales: Field::at(69, 4, 4).for_each(32).apart(32),
    grid: &codec::GRID.0,
    indices: Field::at(2, 0, 8).for_each(4),
    high_indices: Field::NONE,
    signs: Field::at(66, 0, 7).for_each(8).in_groups(4, 32),
};
