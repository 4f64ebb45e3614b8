//! The operators' loops on ARMv7.
//!
//! NEON flushes subnormals. The functions and the softmax are defined so that this never shows. The rest is plain
//! IEEE arithmetic, so a block in which NEON has flushed one is put back and done again by the scalar unit. Real
//! activations have none.

use core::mem::MaybeUninit;

use crate::Cpu;
use crate::ops::constants::{
    EXP_HIGHEST, GELU_ERF_TERMS, GELU_QUICK_FACTOR, GELU_TERMS, LOG_TERMS, SOFTMAX_LOWEST,
    TANH_SERIES_LIMIT, TANH_TERMS, WEIGHT_ROUNDERS,
};
use crate::ops::loops::{Loops, RUN};
use crate::ops::{Function, Pairing};
use crate::simd::armv7::{Armv7, neon};
use crate::simd::{CHUNK, Chunk, Scalar, dispatch};

/// The routine `$name` of `loops.s`, for a polynomial of so many terms.
macro_rules! routine {
    ($name:literal $(, $terms:expr)?) => {
        named!(
            $name,
            include_str!("loops.s"),
            terms = const 0 $(+ $terms)?,
            softmax_lowest = const SOFTMAX_LOWEST.to_bits(),
            coarse = const WEIGHT_ROUNDERS[0].to_bits(),
            fine = const WEIGHT_ROUNDERS[1].to_bits(),
        )
    };
}

fn scalar() -> Scalar {
    dispatch!(Cpu::SCALAR, isa { Scalar => *isa })
}

/// An address as a parameter of a routine.
fn address<T>(pointer: *const T) -> u32 {
    pointer.expose_provenance() as u32
}

impl Armv7 {
    /// Changes up to a [`RUN`] of chunks by `in_neon`, which first copies them to where its argument points. If
    /// that flushed a subnormal, it puts them back and returns false.
    fn is_exact(self, values: &mut [f32], in_neon: impl FnOnce(&mut [f32], *mut f32)) -> bool {
        let mut room = MaybeUninit::<[Chunk; RUN]>::uninit();
        assert!(values.len() <= RUN * CHUNK);
        let kept = room.as_mut_ptr().cast::<f32>();
        let flushed = self.flushes(|| in_neon(values, kept));
        if flushed {
            // SAFETY: `in_neon` has written that many floats there.
            unsafe { kept.copy_to_nonoverlapping(values.as_mut_ptr(), values.len()) };
        }
        !flushed
    }
}

impl Loops for Armv7 {
    fn map<const FUNCTION: usize>(self, values: &mut [Chunk], up: Option<&[Chunk]>) {
        let (routine, parameter, terms): (_, f32, &[f32]) = match const { Function::ALL[FUNCTION] }
        {
            Function::Exp => (routine!("exp"), EXP_HIGHEST, &[]),
            Function::Sigmoid => (routine!("sigmoid"), 0.0, &[]),
            Function::Tanh => (routine!("tanh", TANH_TERMS.len()), TANH_SERIES_LIMIT, &TANH_TERMS),
            Function::Softplus => (routine!("softplus", LOG_TERMS.len()), 0.0, &LOG_TERMS),
            Function::Silu => (routine!("self_gated"), 0.0, &[]),
            Function::Gelu => (routine!("self_gated", GELU_TERMS.len()), 0.0, &GELU_TERMS),
            Function::GeluErf => {
                (routine!("self_gated", GELU_ERF_TERMS.len()), 0.0, &GELU_ERF_TERMS)
            }
            Function::GeluQuick => (routine!("self_gated", 1), GELU_QUICK_FACTOR, &[]),
        };
        let words = [parameter.to_bits(), address(terms.as_ptr()), 0];
        // SAFETY: each routine changes a chunk of floats at a time, and reads as many terms as it was made for.
        unsafe {
            match up {
                Some(up) => _ = self.run(routine, values, up, words),
                None => _ = self.run_in_place(routine, values, words),
            }
        }
    }

    fn combine<const MULTIPLIES: bool>(self, values: &mut [Chunk], other: &[Chunk]) {
        let routine = if MULTIPLIES { routine!("multiply") } else { routine!("add") };
        for (run, other) in values.chunks_mut(RUN).zip(other.chunks(RUN)) {
            // SAFETY: the routine changes and keeps a chunk of floats at a time.
            let in_neon = |run: &mut [f32], kept: *mut f32| unsafe {
                self.run(routine, run.as_chunks_mut::<CHUNK>().0, other, [0, 0, address(kept)]);
            };
            if !self.is_exact(run.as_flattened_mut(), in_neon) {
                scalar().combine::<MULTIPLIES>(run, other);
            }
        }
    }

    fn rescale(self, values: &mut [Chunk], shift: f32, factor: f32) {
        for run in values.chunks_mut(RUN) {
            // SAFETY: the routine changes and keeps a chunk of floats at a time.
            let in_neon = |run: &mut [f32], kept: *mut f32| unsafe {
                let words = [shift.to_bits(), factor.to_bits(), address(kept)];
                self.run_in_place(routine!("rescale"), run.as_chunks_mut().0, words);
            };
            if !self.is_exact(run.as_flattened_mut(), in_neon) {
                scalar().rescale(run, shift, factor);
            }
        }
    }

    fn total<const SQUARES: bool>(self, values: &[Chunk], shift: f32) -> f64 {
        let (routine, mut total) =
            (if SQUARES { routine!("total", 2) } else { routine!("total") }, 0.0);
        let flushed = self.flushes(|| {
            for run in values.chunks(RUN) {
                // SAFETY: the routine changes nothing.
                let sum =
                    unsafe { self.run(routine, &mut [(); RUN], run, [shift.to_bits(), 0, 0]) };
                total += f64::from(f32::from_bits(sum));
            }
        });
        if flushed { scalar().total::<SQUARES>(values, shift) } else { total }
    }

    /// A subnormal maximum becomes zero, which changes no difference that a softmax can tell.
    fn largest(self, values: &[Chunk]) -> f32 {
        if values.is_empty() {
            return f32::NEG_INFINITY;
        }
        let words = [f32::NEG_INFINITY.to_bits(), 0, 0];
        // SAFETY: the routine changes nothing.
        f32::from_bits(unsafe {
            self.run(routine!("maximum"), &mut [(); usize::MAX], values, words)
        })
    }

    fn weigh(self, scores: &mut [Chunk], best: f32) -> [u32; 2] {
        // SAFETY: the routine writes a chunk for each that it reads.
        let [coarse, fine, _] =
            unsafe { self.run_in_place(routine!("weights"), scores, [best.to_bits(), 0, 0]) };
        [coarse, fine]
    }

    fn turn(self, pairing: Pairing, angles: &[f32], head: &mut [f32]) {
        let in_neon = |head: &mut [f32], kept: *mut f32| {
            // SAFETY: `self` proves the CPU, there is room for the head, and the angles are as long as it.
            unsafe {
                kept.copy_from_nonoverlapping(head.as_ptr(), head.len());
                match pairing {
                    Pairing::Adjacent => turn::<1>(angles, head),
                    Pairing::Halves => turn::<0>(angles, head),
                }
            }
        };
        if !(2 * CHUNK..=RUN * CHUNK).contains(&head.len()) || !self.is_exact(head, in_neon) {
            scalar().turn(pairing, angles, head);
        }
    }

    #[inline(never)]
    unsafe fn transpose(self, rows: *const f32, stride: usize, columns: &mut [Chunk]) {
        for (group, columns) in columns.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            // SAFETY: `self` proves the CPU. The block reads four floats of each row, and writes four chunks.
            unsafe {
                neon!(
                    [r"
                    .irp row, q0, q4, q8, q12, q1, q5, q9, q13, q2, q6, q10, q14, q3, q7, q11, q15
                        vld1.32 {{\row}}, [{rows}], {stride}
                    .endr
                    @ Each four rows lie a chunk apart, where their columns belong.
                    vtrn.32 q0, q4
                    vtrn.32 q8, q12
                    vtrn.32 q1, q5
                    vtrn.32 q9, q13
                    vtrn.32 q2, q6
                    vtrn.32 q10, q14
                    vtrn.32 q3, q7
                    vtrn.32 q11, q15
                    vswp d1, d16
                    vswp d3, d18
                    vswp d5, d20
                    vswp d7, d22
                    vswp d9, d24
                    vswp d11, d26
                    vswp d13, d28
                    vswp d15, d30
                    vstm {columns}!, {{d0-d15}}
                    vstm {columns}, {{d16-d31}}"],
                    rows = inout(reg) rows.add(4 * group) => _,
                    stride = in(reg) stride * size_of::<f32>(),
                    columns = inout(reg) columns.as_mut_ptr() => _,
                );
            }
        }
    }

    fn slide(self, columns: &mut [Chunk], taps: &[Chunk]) {
        assert!((1..=columns.len()).contains(&taps.len()));
        let (windows, mut words) = (columns.len() - taps.len() + 1, [taps.len() as u32, 0, 0]);
        // SAFETY: `self` proves the CPU. The routine reads the taps and each window, and writes its first column.
        unsafe {
            routine!("slide")(
                columns.as_mut_ptr().cast(),
                taps.as_ptr().cast(),
                windows,
                &mut words,
            )
        };
    }
}

/// # Safety
///
/// The CPU must have NEON. The angles are as long as the head, which has at least a chunk of pairs.
#[inline(never)]
unsafe fn turn<const IS_ADJACENT: u8>(angles: &[f32], head: &mut [f32]) {
    let (pairs, x) = (head.len() / 2, head.as_mut_ptr());
    // SAFETY: passed on from the caller. The loop takes eight pairs at a time, of the whole chunks.
    unsafe {
        neon!(
            [r"
            2:  vld1.32 {{q8, q9}}, [{cos}]!
                vld1.32 {{q10, q11}}, [{sin}]!
              .if {is_adjacent}
                add {y}, {x}, #32
                vld2.32 {{q0, q1}}, [{x}]
                vld2.32 {{q2, q3}}, [{y}]
              .else
                vld1.32 {{q0, q1}}, [{x}]
                vld1.32 {{q2, q3}}, [{y}]
                vswp q1, q2
              .endif
                @ q0 and q2 hold the first values of the pairs, and q1 and q3 the second.
                vmul.f32 q12, q0, q8
                vmul.f32 q14, q2, q9
                vmul.f32 q13, q0, q10
                vmul.f32 q15, q2, q11
                vmls.f32 q12, q1, q10
                vmls.f32 q14, q3, q11
                vmla.f32 q13, q1, q8
                vmla.f32 q15, q3, q9
              .if {is_adjacent}
                vst2.32 {{q12, q13}}, [{x}]!
                vst2.32 {{q14, q15}}, [{x}]!
              .else
                vst1.32 {{q12}}, [{x}]!
                vst1.32 {{q14}}, [{x}]!
                vst1.32 {{q13}}, [{y}]!
                vst1.32 {{q15}}, [{y}]!
              .endif
                subs {steps}, {steps}, #1
                bne 2b"],
            is_adjacent = const IS_ADJACENT,
            x = inout(reg) x => _,
            y = inout(reg) x.add(pairs) => _,
            cos = inout(reg) angles.as_ptr() => _,
            sin = inout(reg) angles.as_ptr().add(pairs) => _,
            steps = inout(reg) pairs / CHUNK * 2 => _,
        );
    }
}
