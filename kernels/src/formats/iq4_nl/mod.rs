//! IQ4_NL: four bits that choose among unevenly spaced levels.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!(dot "iq4_nl", 20);
