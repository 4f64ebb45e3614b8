//! Q5_1: five bits, with an offset for each block.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec = super::format_spec!(dot "q5_1", 7);
