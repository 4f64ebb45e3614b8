//! MXFP4, in which gpt-oss keeps its experts: four-bit floats under a power of two.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Encoding, Shape, Table, field};

super::dot_format!("mxfp4", 39, fp4::with_e8m0);

pub(super) const TABLE: Table =
    Table::new([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale { at: 0, encoding: Encoding::E8M0, has_min: false },
    field!(Table(&TABLE), 2, |run| Bits::at(1, 4 * run, 4)),
);
