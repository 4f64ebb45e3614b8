//! IQ4_XS: IQ4_NL's levels under six-bit scales.

pub(crate) mod codec;
pub(super) mod dot;

pub(super) static FORMAT: crate::matmul::backend::FormatSpec =
    super::format_spec!(dot "iq4_xs", 23);
