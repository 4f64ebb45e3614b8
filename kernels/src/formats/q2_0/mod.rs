//! Q2_0, a format of ternary models such as Ternary Bonsai.

pub(crate) mod codec;
pub(super) mod lut;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!("q2_0", 42, [0..2]);
