//! Q3_K, of which a default Q2_K file holds much.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!(dot "q3_k", 11);
