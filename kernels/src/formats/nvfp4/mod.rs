//! NVFP4: MXFP4's quants, with an eight-bit float as the scale of each 16.

pub(crate) mod codec;

use super::mxfp4::TABLE;
use super::quantize::fp4;
use crate::matmul::backend::{FormatSpec, KernelSpec};
use crate::matmul::dot;
use crate::matmul::dot::shape::{Bits, BlockScale, DotFormat, Encoding, Shape, field};

const SHAPE: Shape = Shape {
    block_len: 64,
    ..Shape::without_sub_blocks(
        BlockScale { at: 0, encoding: Encoding::Ue4m3, has_min: false },
        field!(Table(&TABLE), 4, |run| Bits::nibbles(4 + 8 * run)),
    )
};

struct Nvfp4;

impl DotFormat for Nvfp4 {
    const SHAPE: Shape = SHAPE;
}

pub(super) static FORMAT: FormatSpec = FormatSpec {
    name: "nvfp4",
    ggml_type: 40,
    block_len: codec::BLOCK_LEN,
    block_bytes: codec::BLOCK_BYTES,
    scales: &[0..1, 1..2, 2..3, 3..4],
    quantize: Some(|values, block| fp4::with_ue4m3(&SHAPE, values, block)),
    limit: Some(fp4::NVFP4_LIMIT),
    dequantize: codec::dequantize,
};

pub(super) static DOT: KernelSpec = dot::kernel::<Nvfp4>("nvfp4.dot", &FORMAT, codec::multiply);
