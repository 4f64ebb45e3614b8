//! Q4_0, the plainest 4-bit format.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!(dot "q4_0", 2);
