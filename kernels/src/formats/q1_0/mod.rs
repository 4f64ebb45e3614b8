//! Q1_0, the format of 1-bit models such as Bonsai.

pub(crate) mod codec;
pub(super) mod lut;

use crate::matmul::addsub;
use crate::matmul::backend::{FormatSpec, KernelSpec};

pub(super) static FORMAT: FormatSpec = super::format_spec!("q1_0", 41, [0..2]);
pub(super) static ADDSUB: KernelSpec = addsub::kernel("q1_0.addsub", &FORMAT);
