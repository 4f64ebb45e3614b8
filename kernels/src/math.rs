//! The conversions that a KV cache needs, and short names for two of the [`ops`](crate::ops).

pub use crate::ops::conversions::{to_f16, to_q8_0};
pub use crate::ops::functions::{exp, swiglu};
