//! The formulas of `reference.rs` on vectors, step for step.

use core::f32::consts::LOG2_E;

use super::Elementwise;
use super::constants::{
    EXP_HIGHEST, EXP_LOWEST, EXP_TERMS, FLOOR, LN_2_PARTS, RECIPROCAL_LINE, RECIPROCAL_STEPS,
    ROUNDER,
};
use super::q8_0::{self, NEARLY_HALF, Q8_0_BYTES};
use crate::simd::{CHUNK, Chunk, SIGN, Simd, Vector, compiled_for};

#[inline(always)]
pub(crate) fn floored<V: Vector>(x: V) -> V {
    x.abs().if_less(x.all(FLOOR), x.all(0.0), x)
}

/// `exp(x)` for x up to `EXP_HIGHEST`, or zero below `lowest`, which is at least `EXP_LOWEST`.
#[inline(always)]
pub(crate) fn exp_above<V: Vector>(x: V, lowest: f32) -> V {
    let rounded = x.mul(x.all(LOG2_E)).add(x.all(ROUNDER));
    let n = rounded.sub(x.all(ROUNDER));
    let r = x.sub(n.mul(x.all(LN_2_PARTS[0]))).sub(n.mul(x.all(LN_2_PARTS[1])));
    let mut fit = x.all(EXP_TERMS[0]);
    for &term in &EXP_TERMS[1..] {
        fit = fit.mul(r).add(x.all(term));
    }
    x.if_less(x.all(lowest), x.all(0.0), fit.mul(rounded.bits_to_exponent()))
}

/// `exp(-|x|)` and `1 / (1 + exp(-|x|))`, of which both the sigmoid and tanh are made.
#[inline(always)]
pub(crate) fn logistic_parts<V: Vector>(x: V) -> (V, V) {
    let small = exp_above(x.or_bits(x.all_bits(SIGN)), EXP_LOWEST);
    let sum = small.add(x.all(1.0));
    let mut guess = sum.mul(x.all(RECIPROCAL_LINE[0])).add(x.all(RECIPROCAL_LINE[1]));
    for _ in 0..RECIPROCAL_STEPS {
        guess = guess.mul(x.all(2.0).sub(sum.mul(guess)));
    }
    (small, guess)
}

impl<S: Simd> Elementwise for S {
    compiled_for! {
        fn exp(&self, values: &mut [Chunk]) {
            let highest = self.splat(EXP_HIGHEST);
            for chunk in values {
                let x = self.load(chunk);
                *chunk = self.floats(exp_above(highest.if_less(x, highest, x), EXP_LOWEST));
            }
        }

        fn swiglu(&self, gate: &mut [Chunk], up: &[Chunk]) {
            for (gate, up) in gate.iter_mut().zip(up) {
                let x = self.load(gate);
                let (small, reciprocal) = logistic_parts(x);
                let sigmoid = x.if_less(x.all(0.0), small, x.all(1.0)).mul(reciprocal);
                *gate = self.floats(floored(x.mul(sigmoid)).mul(floored(self.load(up))));
            }
        }

        fn to_q8_0(&self, blocks: &mut [[u8; Q8_0_BYTES]], values: &[[Chunk; 2]]) {
            for (block, values) in blocks.iter_mut().zip(values) {
                let both = [self.load(&values[0]), self.load(&values[1])];
                let lanes = self.floats(self.splat(0.0).max(both[0].abs()).max(both[1].abs()));
                let largest = lanes.iter().map(|lane| lane.abs().to_bits()).fold(0, u32::max);
                q8_0::write(block, values, f32::from_bits(largest), #[inline(always)] |inverse| {
                    let x = both.mul(both.all(inverse));
                    let [low, high] = x.add(x.and_bits(x.all_bits(SIGN)).or_bits(x.all(NEARLY_HALF)));
                    [self.truncate_to_bytes(low), self.truncate_to_bytes(high)]
                });
            }
        }

        fn to_f16(&self, halves: &mut [[u16; CHUNK]], values: &[Chunk]) {
            for (halves, values) in halves.iter_mut().zip(values) {
                // SAFETY: `halves` has an element for each lane.
                unsafe { self.load(values).store_f16(halves.as_mut_ptr()) }
            }
        }
    }
}
