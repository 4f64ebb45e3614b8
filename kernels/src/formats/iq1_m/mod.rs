//! IQ1_M: IQ1_S's grid, with a shift for each eight weights and a scale for each 16.

pub(crate) mod codec;

use crate::matmul::codebook::shape::{Field, Shape};

super::codebook_format!("iq1_m", 29, 48..56);

const SHAPE: Shape = Shape {
    bytes: 56,
    scale: Field::at(49, 4, 4).for_each(64).apart(16),
    factor: 1.0 / 8.0,
    sub_scales: Field::at(48, 0, 3).for_each(16).in_groups(4, 16),
    grid: &super::iq1_s::codec::GRID.0,
    indices: Field::at(0, 0, 8).for_each(8),
    high_indices: Field::at(32, 0, 3).for_each(8).apart(4),
    signs: Field::at(32, 3, 1).for_each(8).apart(4),
};
