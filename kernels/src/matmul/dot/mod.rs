//! The dot kernels: small integer weights times int8 activations, summed exactly over each block.
//!
//! ```text
//! weight = block scale × sub-block scale × (quant − zero point) − block min × sub-block min
//!
//! for each block of a row:
//!     sum  = Σ over sub-blocks of  sub-block scale × Σ (quant − zero point) × activation     in int32
//!     mins = Σ over sub-blocks of  sub-block min × Σ activation                              in int32
//!     output += (sum × block scale − mins × block min) × activation scale                    in f32
//! ```
//!
//! Zero points and mins never touch a weight: they multiply sums of activations, which are made once,
//! when those are [rounded](rounding).
//!
//! A format gives a [`Shape`], which says where its bits lie, and a plain reading of its block for the
//! [`reference`]. Packing and every tier's loops follow from the shape.

arch::with_vectors! { mod bytes; }
pub(crate) mod reference;
pub(super) mod rounding;
mod scalar;
pub(crate) mod shape;
pub(super) mod widened;
arch::with_vectors! { mod tile; }
arch::on_portable! { pub(super) mod portable; }
arch::on_aarch64! { pub(super) mod aarch64; }
arch::on_armv7! { pub(super) mod armv7; }

use super::backend::{Backend, FormatSpec, KernelSpec};
use super::reference::Reference;
use crate::Cpu;
use crate::simd::{arch, dispatch};
use shape::DotFormat;

pub(crate) const fn kernel<F: DotFormat>(
    name: &'static str,
    format: &'static FormatSpec,
    reference: Reference,
) -> KernelSpec {
    assert!(F::BLOCK_BYTES == format.block_bytes && F::SHAPE.block_len == format.block_len);
    assert!(F::SHAPE.runs_fit());
    KernelSpec { name, format, max_error: 1e-4, reference, backend: backend::<F> }
}

fn backend<F: DotFormat>(cpu: Cpu) -> &'static Backend {
    dispatch!(cpu, _isa {
        Scalar => const { &scalar::backend::<F>() },
        Portable | Avxvnni => portable::backend::<F, _>(_isa),
        Armv7 => const { &armv7::backend::<F>() },
        Neon => const { &aarch64::neon::backend::<F>() },
        Dotprod => aarch64::dotprod::backend::<F>(cpu),
        I8mm => const { &aarch64::i8mm::backend::<F>() },
    })
}
