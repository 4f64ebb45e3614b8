//! F32, F16 and BF16 weights, which are read where they lie. A block is one weight, so a row has any length.
//!
//! An output is 16 interleaved sums, folded in halves. A *chunk* of 16 columns adds one product to each:
//!
//! ```text
//! columns   |  0 |  1 | ... | 15 || 16 | 17 | ... | 31 || 32 | ...
//! sum       |  0 |  1 | ... | 15 ||  0 |  1 | ... | 15 ||  0 | ...
//! ```
//!
//! ARMv7 cannot fuse a multiply with an add, so no tier may, unless the product is exact. For F16 it is made
//! so: an activation is rounded to 13 bits, which with the weight's 11 fill an f32.

pub(crate) mod reference;
mod vector;
arch::on_aarch64! { mod aarch64; }
arch::on_armv7! { mod armv7; }

use super::backend::{Backend, Form, FormatSpec, KernelSpec, Raw, RowPointers, Task, loops};
use super::lookahead;
use crate::Cpu;
use crate::simd::{CHUNK, Chunk, Isa, arch, dispatch, enter};

/// The rows of one call of an inner loop, which share each load of activations into the L1 cache. Their sums lie
/// on the stack, of which 32-bit targets may have little.
const ROWS: usize = if usize::BITS == 64 { 16 } else { GROUP };
/// The rows that a loop takes side by side.
const GROUP: usize = 4;

/// How a weight is stored, little-endian.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    F32,
    F16,
    Bf16,
}

/// What tells the kernels of this family apart.
pub(crate) trait Floats: 'static {
    const ENCODING: Encoding;
    /// Whether activations are rounded, so that every product is exact.
    const ROUNDS: bool = false;
    const BYTES: usize = if matches!(Self::ENCODING, Encoding::F32) { 4 } else { 2 };
}

pub(crate) const fn kernel<F: Floats>(
    name: &'static str,
    format: &'static FormatSpec,
) -> KernelSpec {
    let backend = |cpu| {
        dispatch!(cpu, _isa {
            Portable | Neon | Scalar => vector::backend::<_, F>(_isa),
            Armv7 => const { &armv7::backend::<F>() },
        })
    };
    let max_error = if F::ROUNDS { 1e-8 } else { 1e-12 };
    KernelSpec { name, format, max_error, reference: reference::multiply::<F>, backend }
}

/// The interleaved sums of each token with each row.
type Sums<const TOKENS: usize> = [[Chunk; ROWS]; TOKENS];

/// Whole chunks of some rows and tokens, at any alignment.
struct Operands<const TOKENS: usize> {
    rows: [*const u8; ROWS],
    tokens: [*const f32; TOKENS],
    chunks: usize,
    /// Where to start prefetching weights.
    next: *const u8,
}

/// A tier's part of the inner loop.
trait Loops: Isa {
    /// What prepared activations are multiplied by, if they are rounded. It is a power of two.
    const FACTOR: f32 = 1.0;

    /// # Safety
    ///
    /// The operands have that many chunks, and at least one.
    unsafe fn add_products<F: Floats, const TOKENS: usize>(
        self,
        operands: &Operands<TOKENS>,
        sums: &mut Sums<TOKENS>,
    );

    /// Folds each row's sums in halves.
    fn fold(self, sums: &[Chunk; GROUP]) -> [f32; GROUP];
}

const fn backend<L: Loops, F: Floats>(mul: &'static [unsafe fn(&Task<RowPointers>)]) -> Backend {
    let form = Form::fine(if F::ROUNDS { "13-bit floats" } else { "floats" });
    let raw = Some(Raw { rows: ROWS, mul });
    Backend { raw, ..Backend::new(form, size_of::<f32>(), prepare::<L, F>) }
}

/// # Safety
///
/// `cpu` must include the tier, and `prepared` be aligned and have room for as many floats.
unsafe fn prepare<L: Loops, F: Floats>(cpu: Cpu, input: &[f32], prepared: *mut u8) {
    // SAFETY: passed on from the caller.
    let (isa, prepared) =
        unsafe { (*L::of(cpu), core::slice::from_raw_parts_mut(prepared.cast(), input.len())) };
    if !F::ROUNDS {
        return prepared.copy_from_slice(input);
    }
    enter!(isa, {
        for (prepared, &value) in prepared.iter_mut().zip(input) {
            *prepared = rounded(value) * L::FACTOR;
        }
    });
}

/// Rounds to 13 significant bits, ties to even. Between the two limits, no product with an f16 overflows or
/// is subnormal, which are the cases in which fusing it would show.
#[inline(always)]
fn rounded(value: f32) -> f32 {
    const SPARE: u32 = (1 << 11) - 1;
    let [least, limit] = [127 - 70, 127 + 100].map(|exponent: u32| exponent << 23);
    let (bits, magnitude) = (value.to_bits(), value.abs().to_bits());
    let nearest = bits.wrapping_add(SPARE / 2 + (bits >> 11 & 1)) & !SPARE;
    let finite = if magnitude < least { 0 } else { nearest };
    f32::from_bits(if magnitude < limit { finite } else { f32::NAN.to_bits() })
}

/// The inner loop. It asks for no alignment of the activations, so unrounded ones need not be prepared.
///
/// # Safety
///
/// The task is valid for [`ROWS`] rows and that many tokens, on a CPU that has the tier.
unsafe fn mul<L: Loops, F: Floats, const TOKENS: usize>(task: &Task<RowPointers>) {
    // SAFETY: the caller vouches for the tier.
    let isa = *unsafe { L::of(task.cpu) };
    let (chunks, rest) = (task.blocks / CHUNK, task.blocks % CHUNK);
    // A decode prefetches its next group of rows, and a prefill those of the next call.
    let distance = lookahead::distance(task, ROWS, F::BYTES).filter(|_| task.cpu.prefetches_rows());
    let ahead = distance.unwrap_or(0) / if TOKENS == 1 { ROWS / GROUP } else { 1 };
    let whole = Operands::<TOKENS> {
        rows: core::array::from_fn(|row| task.weights[row]),
        tokens: core::array::from_fn(|token| task.token(token)),
        chunks,
        next: task.weights[0].wrapping_add(ahead),
    };
    let mut sums = [[[0.0; CHUNK]; ROWS]; TOKENS];
    // SAFETY: every row and token has those chunks and that rest, and each output has room for the rows.
    unsafe {
        if chunks > 0 {
            isa.add_products::<F, TOKENS>(&whole, &mut sums);
        }
        if rest > 0 {
            add_rest::<L, F, TOKENS>(isa, &whole, rest, &mut sums);
        }
        enter!(isa, {
            for (token, sums) in sums.iter().enumerate() {
                for (group, sums) in sums.as_chunks().0.iter().enumerate() {
                    task.output(token).cast::<[f32; GROUP]>().add(group).write(isa.fold(sums));
                }
            }
        });
    }
}

/// Adds the columns after the last whole chunk. They are padded with zeros, which change no sum.
///
/// # Safety
///
/// Every row and token has `rest` more columns after its chunks; fewer than a chunk.
#[inline(never)]
unsafe fn add_rest<L: Loops, F: Floats, const TOKENS: usize>(
    isa: L,
    whole: &Operands<TOKENS>,
    rest: usize,
    sums: &mut Sums<TOKENS>,
) {
    let first = whole.chunks * CHUNK;
    let (mut rows, mut tokens) = ([[0; size_of::<Chunk>()]; ROWS], [[0.0; CHUNK]; TOKENS]);
    // SAFETY: the caller vouches for what is copied, and the copies are whole chunks.
    unsafe {
        for (padded, row) in rows.iter_mut().zip(whole.rows) {
            row.add(first * F::BYTES).copy_to_nonoverlapping(padded.as_mut_ptr(), rest * F::BYTES);
        }
        for (padded, token) in tokens.iter_mut().zip(whole.tokens) {
            token.add(first).copy_to_nonoverlapping(padded.as_mut_ptr(), rest);
        }
        let last = Operands {
            rows: rows.each_ref().map(|row| row.as_ptr()),
            tokens: tokens.each_ref().map(|token| token.as_ptr()),
            chunks: 1,
            next: whole.next,
        };
        isa.add_products::<F, TOKENS>(&last, sums);
    }
}
