//! Int8 weights with f32 scales, as LiteRT, ONNX and compressed-tensors store them for each row.

pub(crate) mod codec;

use crate::matmul::dot::shape::{Bits, BlockScale, Encoding, Shape, field};

super::dot_format!("int8", super::Format::NO_GGML_TYPE, bytes);

const SHAPE: Shape = Shape::without_sub_blocks(
    BlockScale { at: 0, encoding: Encoding::F32, has_min: false },
    field!(Signed, 2, |run| Bits::at(4 + 16 * run, 0, 8)),
);
