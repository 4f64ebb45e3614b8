//! TQ2_0, a format of ternary models such as BitNet.

pub(crate) mod codec;
pub(super) mod lut;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!("tq2_0", 35, [64..66]);
