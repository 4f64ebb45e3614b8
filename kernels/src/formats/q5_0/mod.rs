//! Q5_0, which K-quantized files fall back on where a row is no multiple of 256.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!(dot "q5_0", 6);
