//! `tq1_0.dot`. Base-3 digits are not bits, so it has the dot family's activations and reference, but
//! loops of its own.
//!
//! A byte is a fraction of 256 whose first five digits after the point are quants, with a zero point of 1.
//!
//! ```text
//! five times:   tripled = 3 × byte;   digit = tripled >> 8;   byte = tripled & 255
//! ```
//!
//! ARM has no byte multiply that keeps the high part. There the digit is the sum of two carries: the
//! byte's top bit, and whether the wrapped product is less than the byte.

mod block;
mod scalar;
arch::with_vectors! { mod tile; }
arch::on_portable! { mod portable; }
arch::on_aarch64! { mod aarch64; mod i8mm; }
arch::on_armv7! { mod armv7; }

use super::backend::{FormatSpec, KernelSpec};
use super::dot::reference::{self, Block};
use crate::simd::{arch, dispatch};

pub(crate) const fn kernel<B: Block>(
    name: &'static str,
    format: &'static FormatSpec,
) -> KernelSpec {
    assert!(B::BYTES == block::BLOCK_BYTES && B::LEN == 256);
    let backend = |cpu| {
        dispatch!(cpu, _isa {
            Scalar => &scalar::BACKEND,
            Portable | Avxvnni => portable::backend(_isa),
            Armv7 => &armv7::BACKEND,
            Neon => &aarch64::NEON,
            Dotprod => &aarch64::DOTPROD,
            I8mm => &i8mm::BACKEND,
        })
    };
    KernelSpec { name, format, max_error: 1e-4, reference: reference::multiply::<B>, backend }
}
