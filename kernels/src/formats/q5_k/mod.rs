//! Q5_K: Q4_K with a fifth bit.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!(dot "q5_k", 13);
