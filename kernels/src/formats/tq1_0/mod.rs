//! TQ1_0, the densest format of ternary models.

mod codec;

use crate::matmul::backend::{FormatSpec, KernelSpec};
use crate::matmul::ternary;

pub(super) static FORMAT: FormatSpec = super::format_spec!("tq1_0", 34, [52..54]);
pub(super) static DOT: KernelSpec = ternary::kernel::<codec::Codec>("tq1_0.dot", &FORMAT);
