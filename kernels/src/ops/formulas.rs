//! The formulas of `reference.rs` on vectors, step for step.

use core::f32::consts::LOG2_E;

use super::Function;
use super::constants::{
    EXP_HIGHEST, EXP_LOWEST, EXP_TERMS, FLOOR, GELU_ERF_TERMS, GELU_QUICK_FACTOR, GELU_TERMS,
    LN_2_PARTS, LOG_TERMS, RECIPROCAL_LINE, RECIPROCAL_STEPS, ROUNDER, TANH_SERIES_LIMIT,
    TANH_TERMS,
};
use crate::simd::{SIGN, Vector};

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
    let fit = polynomial(r, &EXP_TERMS);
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

/// The polynomial with these terms, highest power first.
#[inline(always)]
fn polynomial<V: Vector>(x: V, terms: &[f32]) -> V {
    let mut sum = x.all(terms[0]);
    for &term in &terms[1..] {
        sum = sum.mul(x).add(x.all(term));
    }
    sum
}

/// The sigmoid of `argument`, which has the sign of `x`.
#[inline(always)]
fn sigmoid<V: Vector>(x: V, argument: V) -> V {
    let (small, reciprocal) = logistic_parts(argument);
    x.if_less(x.all(0.0), small, x.all(1.0)).mul(reciprocal)
}

/// The value of `Function::ALL[FUNCTION]`, before it is floored.
#[inline(always)]
pub(super) fn evaluate<V: Vector, const FUNCTION: usize>(x: V) -> V {
    // With a `match`, every arm would be compiled for every function, and only then dropped.
    macro_rules! choose {
        ($($name:ident => $value:expr,)+) => {{
            // This compiles only if every function has an arm.
            let ($(Function::$name)|+) = const { Function::ALL[FUNCTION] };
            $(if const { matches!(Function::ALL[FUNCTION], Function::$name) } { $value } else)+ { unreachable!() }
        }};
    }
    let (zero, one) = (x.all(0.0), x.all(1.0));
    choose! {
        Exp => {
            let highest = x.all(EXP_HIGHEST);
            exp_above(highest.if_less(x, highest, x), EXP_LOWEST)
        },
        Sigmoid => sigmoid(x, x),
        Tanh => {
            let (small, reciprocal) = logistic_parts(x.add(x));
            let far = one.sub(small).mul(reciprocal).or_bits(x.and_bits(x.all_bits(SIGN)));
            let near = polynomial(x.mul(x), &TANH_TERMS).mul(x);
            x.abs().if_less(x.all(TANH_SERIES_LIMIT), near, far)
        },
        Softplus => {
            let small = exp_above(x.or_bits(x.all_bits(SIGN)), EXP_LOWEST);
            polynomial(small, &LOG_TERMS).mul(small).add(x.if_less(zero, zero, x))
        },
        Silu => x.mul(sigmoid(x, x)),
        Gelu => x.mul(sigmoid(x, polynomial(x.mul(x), &GELU_TERMS).mul(x))),
        GeluErf => x.mul(sigmoid(x, polynomial(x.mul(x), &GELU_ERF_TERMS).mul(x))),
        GeluQuick => x.mul(sigmoid(x, x.mul(x.all(GELU_QUICK_FACTOR)))),
    }
}
