//! The codebook kernels, for IQ1, IQ2 and IQ3. A block has no quants. Each four or eight weights are an index
//! into a *grid*, which lists their *levels*:
//!
//! ```text
//! weight = block scale × (2 × sub-block scale + 1) × level
//! level  = grid[index][column] × sign         in IQ2 and IQ3, with a sign for each weight
//!          grid[index][column] + shift        in IQ1, with a shift of 1 or -1 for 8 or 32 weights
//! ```
//!
//! Levels are integers within a byte, so the arithmetic is that of the [dot kernels](super::dot), and so are the
//! activations and the reference. A format is a [`Shape`]: its grid, and where its bits lie.
//!
//! The blocks are never packed. A decode takes a row's block at a time, and loads its levels and its signs from
//! small tables straight into vectors. A batch stores them instead, and [expands](super::expanded_rows) them into
//! tiles for the dot family's loops.

pub(crate) mod grid;
pub(crate) mod reference;
mod scalar;
pub(crate) mod shape;
mod tables;
arch::on_portable! { mod portable; }
arch::on_aarch64! { mod aarch64; }
arch::on_armv7! { mod armv7; }

use super::backend::{Backend, FormatSpec, KernelSpec};
use super::dot::reference::{Block, multiply};
use crate::Cpu;
use crate::simd::{arch, dispatch};
use shape::Codebook;

pub(crate) const fn kernel<C: Codebook + Block>(
    name: &'static str,
    format: &'static FormatSpec,
) -> KernelSpec {
    assert!(C::SHAPE.bytes == C::BYTES && C::LEN == 256 && C::SHAPE.fields_fit());
    KernelSpec { name, format, max_error: 1e-4, reference: multiply::<C>, backend: backend::<C> }
}

fn backend<C: Codebook>(cpu: Cpu) -> &'static Backend {
    dispatch!(cpu, _isa {
        Scalar => const { &scalar::backend::<C>() },
        Portable | Avxvnni => portable::backend::<C, _>(_isa),
        Armv7 => const { &armv7::backend::<C>() },
        Neon => const { &aarch64::on_neon::<C>() },
        Dotprod => aarch64::on_dotprod::<C>(cpu),
        I8mm => const { &aarch64::on_i8mm::<C>() },
    })
}

arch::with_vectors! {
    use super::backend::{Raw, RowPointers, Task};

    /// Gives a backend that expands rows its loop for one token, which takes so many rows.
    const fn with_decode(expanding: Backend, rows: usize, mul: &'static [unsafe fn(&Task<RowPointers>); 1]) -> Backend {
        Backend { raw: Some(Raw { rows, mul }), ..expanding }
    }
}

arch::on_arm! {
    /// Fills in all but the levels of one row.
    #[inline(always)]
    fn unpack_scales<C: Codebook>(block: &[u8], row: usize, to: &mut super::expanded_rows::Unpacked) {
        to.scales[row] = shape::block_scale::<C>(block).to_le_bytes();
        crate::simd::unroll!(RUN in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
            to.sub_scales[row][RUN] = 2 * const { C::SHAPE.place(C::SHAPE.sub_scales, 16 * RUN) }.get(block) as u8 + 1;
        });
    }
}
