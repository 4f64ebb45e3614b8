//! IQ2_XXS: an index of 8 bits and 7 signs for each eight weights.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq2_xxs", 16, 0..2);

const SHAPE: Shape = Shape {
    bytes: 66,
    scale: Field::at(0, 0, 16),
    factor: 1.0 / 8.0,
    sub_scales: Field::at(9, 4, 4).for_each(32).apart(64),
    grid: &codec::GRID.0,
    indices: Field::at(2, 0, 8).for_each(8).in_groups(4, 64),
    high_indices: Field::NONE,
    signs: Field::at(6, 0, 7).for_each(8).in_groups(4, 64),
};
