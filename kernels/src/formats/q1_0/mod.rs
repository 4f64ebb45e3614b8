//! Q1_0, the format of 1-bit models such as Bonsai.

pub(super) mod addsub;
pub(crate) mod codec;
pub(super) mod lut;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!("q1_0", 41, [0..2]);
