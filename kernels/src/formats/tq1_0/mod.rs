//! TQ1_0, the densest format of ternary models.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!("tq1_0", 34, [52..54]);
