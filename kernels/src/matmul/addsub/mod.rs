//! `q1_0.addsub`: each int8 activation is added or subtracted, as its weight's sign bit says. The weights
//! are read where they lie.
//!
//! ```text
//! a raw block   | f16 scale | 4 bytes of signs for group 0 | for group 1 | for group 2 | for group 3 |
//!
//! sum of a group = 2 × (sum of the activations whose bit is set) − (sum of all 32)
//! ```

mod reference;
mod scalar;
arch::with_vectors! { mod planes; }
arch::on_portable! { mod portable; }
arch::on_aarch64! { mod aarch64; mod i8mm; mod quarters; }
arch::on_armv7! { mod armv7; }

use super::backend::{Backend, Form, FormatSpec, KernelSpec, Prepare, Raw};
use crate::simd::{arch, dispatch};

const BLOCK_LEN: usize = 128;
const BLOCK_BYTES: usize = 18;

pub(crate) const fn kernel(name: &'static str, format: &'static FormatSpec) -> KernelSpec {
    let backend = |cpu| {
        dispatch!(cpu, _isa {
            Scalar => &scalar::BACKEND,
            Portable | Avxvnni => portable::backend(_isa),
            Armv7 => &armv7::BACKEND,
            Neon => &aarch64::NEON,
            Dotprod => &quarters::BACKEND,
            I8mm => &i8mm::BACKEND,
        })
    };
    KernelSpec { name, format, max_error: 1e-4, reference: reference::multiply, backend }
}

/// The backend of loops that read a `T` for each block.
const fn backend<T>(prepare: Prepare, raw: Raw) -> Backend {
    Backend { raw: Some(raw), ..Backend::new(Form::fine("sign groups"), size_of::<T>(), prepare) }
}
