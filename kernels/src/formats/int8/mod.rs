//! Int8 weights with f32 scales, as LiteRT, ONNX and compressed-tensors store them for each row.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!(dot "int8", super::Format::NO_GGML_TYPE);
