//! IQ4_NL: four bits that choose among unevenly spaced levels.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Shape, Table, field};

super::dot_format!("iq4_nl", 20, search);

pub(super) const TABLE: Table =
    Table::new([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale::f16(0),
    field!(Table(&TABLE), 2, |run| Bits::at(2, 4 * run, 4)),
);
