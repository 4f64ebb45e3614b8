//! Expanding rows of the rarer cache types to one of the three that the inner loops know.
//!
//! ```text
//! Q4_0, IQ4_NL   | scale | 16 bytes of nibbles |                       to Q8_0
//! Q5_0           | scale | 32 fifth bits | 16 bytes of nibbles |       to Q8_0
//! Q4_1           | scale | min | 16 bytes of nibbles |                 to f16
//! Q5_1           | scale | min | 32 fifth bits | 16 bytes of nibbles | to f16
//! ```
//!
//! Byte `i` of the nibbles holds element `i` in its low half, and element `16 + i` in its high half. The
//! scale and the min are f16. BF16 becomes f32, and E4M3 becomes f16.

crate::simd::arch::on_armv7! { mod armv7; }
mod portable;

use core::array::from_fn;

use super::Element;
use crate::Cpu;
use crate::formats::iq4_nl::codec::VALUES as IQ4_NL_VALUES;
use crate::ops::{Q8_0_BYTES, Q8_0_LEN};
use crate::simd::{CHUNK, Isa, dispatch, enter, inlining};

/// The values of a block before its scale is applied.
type Quants = [i8; Q8_0_LEN];

/// The steps that each tier supplies. Floats are bytes in this machine's order, at any alignment.
trait Steps: Isa {
    /// Each quant is `table[nibble]`, plus 16 if its bit of `fifth_bits` is set.
    fn quants(self, nibbles: &[u8; 16], fifth_bits: Option<u32>, table: &[i8; 16]) -> Quants;
    /// Writes `scale × quant + min` as f16. The product is exact in f32. The sum is rounded to f32, and
    /// gets its lowest bit set before it is rounded to f16. That sends ties away from zero, whatever the
    /// conversion would do with them: Bochs, which tests the `avx512` tier, does not round them to even.
    fn scaled(self, quants: &Quants, scale: u16, min: u16, halves: &mut [u8; 2 * Q8_0_LEN]);
    fn bf16_to_f32(self, from: &[u8; 2 * CHUNK], to: &mut [u8; 4 * CHUNK]);
    fn e4m3_to_f16(self, from: &[u8; CHUNK], to: &mut [u8; 2 * CHUNK]);
}

/// Writes `rows`, which hold `element`, side by side as `element.expanded()`, with `row_bytes` for each.
pub(super) fn rows(cpu: Cpu, element: Element, rows: &[&[u8]], row_bytes: usize, to: &mut [u8]) {
    let rows = rows.iter().copied().zip(to.chunks_exact_mut(row_bytes));
    dispatch!(cpu, isa {
        Avx2 | Ssse3 | Wasm | Neon | Armv7 | Scalar => enter!(*isa, expand(*isa, element, rows))
    });
}

#[inline(always)]
fn expand<'a, S: Steps>(
    isa: S,
    element: Element,
    rows: impl Iterator<Item = (&'a [u8], &'a mut [u8])>,
) {
    let counting_from = |first: i8| from_fn(|nibble| first + nibble as i8);
    match element {
        Element::F16 | Element::F32 | Element::Q8_0 => {
            rows.for_each(|(from, to)| to.copy_from_slice(from));
        }
        Element::Bf16 => inlining!(in_steps(rows), |from, to| isa.bf16_to_f32(from, to)),
        Element::F8E4M3 => inlining!(in_steps(rows), |from, to| isa.e4m3_to_f16(from, to)),
        Element::Q4_0 => to_q8_0::<S, 18>(isa, rows, &counting_from(-8)),
        Element::Iq4Nl => to_q8_0::<S, 18>(isa, rows, &IQ4_NL_VALUES.map(|value| value as i8)),
        Element::Q5_0 => to_q8_0::<S, 22>(isa, rows, &counting_from(-16)),
        Element::Q4_1 => to_f16::<S, 20>(isa, rows, &counting_from(0)),
        Element::Q5_1 => to_f16::<S, 24>(isa, rows, &counting_from(0)),
    }
}

/// Converts a chunk of floats at a time. The rest of a row goes through buffers.
#[inline(always)]
fn in_steps<'a, const FROM: usize, const TO: usize>(
    rows: impl Iterator<Item = (&'a [u8], &'a mut [u8])>,
    step: impl Fn(&[u8; FROM], &mut [u8; TO]),
) {
    for (from, to) in rows {
        let ((from, from_rest), (to, to_rest)) = (from.as_chunks(), to.as_chunks_mut());
        for (from, to) in from.iter().zip(to) {
            step(from, to);
        }
        if !from_rest.is_empty() {
            let (mut from, mut to) = ([0; FROM], [0; TO]);
            from[..from_rest.len()].copy_from_slice(from_rest);
            step(&from, &mut to);
            to_rest.copy_from_slice(&to[..to_rest.len()]);
        }
    }
}

/// The quants of a block, from what follows its scale and its min.
#[inline(always)]
fn quants_of<S: Steps>(isa: S, bits: &[u8], table: &[i8; 16]) -> Quants {
    let (fifth_bits, nibbles) = bits.split_last_chunk().expect("every block has its nibbles");
    isa.quants(nibbles, fifth_bits.try_into().ok().map(u32::from_le_bytes), table)
}

#[inline(always)]
fn to_q8_0<'a, S: Steps, const BYTES: usize>(
    isa: S,
    rows: impl Iterator<Item = (&'a [u8], &'a mut [u8])>,
    table: &[i8; 16],
) {
    for (from, to) in rows {
        for (from, to) in from.as_chunks::<BYTES>().0.iter().zip(to.as_chunks_mut::<Q8_0_BYTES>().0)
        {
            to[..2].copy_from_slice(&from[..2]);
            // SAFETY: the two arrays have one size, and any byte is a `u8`.
            let quants = unsafe {
                core::mem::transmute::<Quants, [u8; Q8_0_LEN]>(quants_of(isa, &from[2..], table))
            };
            to[2..].copy_from_slice(&quants);
        }
    }
}

#[inline(always)]
fn to_f16<'a, S: Steps, const BYTES: usize>(
    isa: S,
    rows: impl Iterator<Item = (&'a [u8], &'a mut [u8])>,
    table: &[i8; 16],
) {
    for (from, to) in rows {
        for (from, to) in from.as_chunks::<BYTES>().0.iter().zip(to.as_chunks_mut().0) {
            let [scale, min] = [0, 2].map(|at| u16::from_le_bytes([from[at], from[at + 1]]));
            isa.scaled(&quants_of(isa, &from[4..], table), scale, min, to);
        }
    }
}
