//! Q8_0, the 8-bit format.

pub(crate) mod codec;
pub(super) mod dot;
mod parts;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!("q8_0", 8);
