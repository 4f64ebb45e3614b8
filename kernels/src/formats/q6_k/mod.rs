//! Q6_K, which most files use for their head.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!(dot "q6_k", 14);
