//! Q2_K, the 2-bit format for models that were not trained for it.

pub(crate) mod codec;
pub(super) mod lut;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!("q2_k", 10, [80..82, 82..84]);
