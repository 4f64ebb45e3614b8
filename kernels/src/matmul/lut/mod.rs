//! The table kernels. A row of a 1- or 2-bit format is a string of nibbles, each of which holds the weights
//! of four columns or of two. The 16 sums that those columns' activations can make are worked out once, as a
//! table of bytes. One byte shuffle then reads that table for 8 to 64 rows.
//!
//! ```text
//! once for each token:   table[t][nibble] = the dot product of that nibble's weights with table t's activations
//! for each block:        total += (Σ table[t][the row's nibble t] + bias) × block scale × activation scale
//!
//! one prepared block     | table 0: 16 bytes | table 1 | ... | summary: 64 bytes |
//! ```
//!
//! A format says how its block maps to the string ([`Scheme`]). A tier says where each byte of it lies in a
//! tile ([`tile::RowOrder`]), how to build tables ([`tables::Builder`]) and how to add up the entries.

pub(crate) mod reference;
mod scalar;
mod tables;
mod tile;
arch::on_portable! { mod portable; }
arch::on_x86! { mod avx512; }
arch::on_arm! { mod assembly; }
arch::on_aarch64! { mod neon; }
arch::on_armv7! { mod armv7; }

use crate::Cpu;
use crate::matmul::backend::{Backend, Form, FormatSpec, KernelSpec, Task, Tiles};
use crate::matmul::reference::Reference;
use crate::simd::{arch, dispatch};

/// What a nibble means.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Four signs. Entries are stored plus 128.
    Signs,
    /// Two codes that mean -1, 0, 1 and 2. Each table is shifted by its own amount into 0..=255.
    /// Centring the codes would do that too, but would make zero weights noisy.
    Ternary,
    /// Two codes that mean -1.5 to 1.5, with a scale and a min for every eight nibbles.
    SubScaled,
}

/// A format as the table kernels see it. The defaults suit a block that is an f16 scale followed by
/// codes in column order. Any sub-scales come first in a raw block.
pub(crate) trait Scheme {
    const KIND: Kind;
    /// 16 or 64.
    const CODE_BYTES: usize;
    const RAW_CODES_AT: usize = 2;
    const RAW_SCALES_AT: usize = 0;
    /// Whether a byte of codes holds columns that are 32 apart, as in Q2_K, and not neighbours.
    const IN_PLANES: bool = false;

    const SIGNS: bool = matches!(Self::KIND, Kind::Signs);
    const SUB_SCALED: bool = matches!(Self::KIND, Kind::SubScaled);
    const TABLES: usize = 2 * Self::CODE_BYTES;
    /// The columns that share a table.
    const GROUP: usize = if Self::SIGNS { 4 } else { 2 };
    const BLOCK_LEN: usize = Self::TABLES * Self::GROUP;
    /// The offset of the first f16 scale in a linear block, which has its codes in column order, then
    /// any sub-scales, then its scales.
    const SCALES_AT: usize = Self::CODE_BYTES + if Self::SUB_SCALED { 16 } else { 0 };
    const BLOCK_BYTES: usize = Self::SCALES_AT + if Self::SUB_SCALED { 4 } else { 2 };
    /// A block of prepared activations is its tables, then a [`Summary`]. A loop that loads one
    /// table ahead therefore stays inside the block.
    const SUMMARY_AT: usize = 16 * Self::TABLES;
    const PREPARED_BYTES: usize = Self::SUMMARY_AT + size_of::<Summary>();
}

/// What the inner loops need of a block of activations, beside its tables.
#[derive(Default)]
#[repr(C, align(64))]
struct Summary {
    /// What one unit of a table entry is worth.
    scale: f32,
    /// Without sub-scales: what to add to the sum of one stored entry from every table.
    bias: i32,
    /// With sub-scales: what one unit of `half_sums` is worth in table entries, which is 1, 2 or 4.
    step: i32,
    unused: i32,
    /// With sub-scales: half the sum of each sub-block's activations.
    half_sums: [i8; 16],
    /// With sub-scales: what to add to the sum of each sub-block's stored entries.
    sub_biases: [i16; 16],
}

type TileTask = Task<*const u8>;

impl TileTask {
    /// Where `token`'s prepared block `block` starts.
    #[inline(always)]
    fn prepared_block<S: Scheme>(&self, token: usize, block: usize) -> *const u8 {
        self.token::<u8>(token).wrapping_add(block * S::PREPARED_BYTES)
    }
}

/// The [`Summary`] of the prepared block at `prepared`.
///
/// # Safety
///
/// `prepared` is the start of a prepared block that outlives `'a`.
#[inline(always)]
unsafe fn summary<'a, S: Scheme>(prepared: *const u8) -> &'a Summary {
    // SAFETY: a prepared block is aligned to 64 and ends with its summary.
    unsafe { &*prepared.add(S::SUMMARY_AT).cast() }
}

/// Puts a tier's parts together for one format.
const fn assemble<S: Scheme, O: tile::RowOrder, B: tables::Builder>(
    mul: &'static [unsafe fn(&TileTask)],
) -> Backend {
    let (write_row, read_row) = (tile::write_row::<S, O>, tile::read_row::<S, O>);
    let write_tile = tile::write_tile::<S, O>();
    let tiles = Some(Tiles {
        rows: O::ROWS,
        write_row,
        read_row,
        write_tile,
        mul,
        parts: 1,
        expanded: None,
    });
    let form = match S::KIND {
        Kind::Signs => Form::fine("sign tables"),
        Kind::Ternary => Form::coarse("ternary tables"),
        Kind::SubScaled => Form::coarse("sub-scaled tables"),
    };
    Backend { tiles, ..Backend::new(form, S::PREPARED_BYTES, tables::prepare::<S, B>) }
}

pub(crate) const fn kernel<S: Scheme>(
    name: &'static str,
    format: &'static FormatSpec,
    reference: Reference,
) -> KernelSpec {
    let max_error = if S::SIGNS { 1e-4 } else { 2.5e-4 };
    KernelSpec { name, format, max_error, reference, backend: backend::<S> }
}

fn backend<S: Scheme>(cpu: Cpu) -> &'static Backend {
    dispatch!(cpu, _isa {
        Avx512 => avx512::backend::<S>(),
        Avx2 | Ssse3 | Wasm => portable::backend::<S, _>(_isa),
        Dotprod => neon::backend::<S, true>(),
        I8mm | Neon => neon::backend::<S, false>(),
        Armv7 => armv7::backend::<S>(),
        Scalar => scalar::backend::<S>(),
    })
}
