//! The functions of one value, and the conversions: accurate, and the same on every tier.

use std::f64::consts::{PI, SQRT_2};

use half::f16;
use lowbit::ops::{self, Function};
use lowbit::{Cpu, Format, math};
use lowbit_vectors::{Bits, Numbers, Rng};

use crate::on_every_tier;
use crate::support::guarded::{Edge, Guarded};
use crate::support::{assert_refused, assert_same_bits, cpus};

/// A spread of all bit patterns, a fine sweep of the range where `exp` is finite, and its edges.
fn arguments() -> Vec<f32> {
    let patterns = (0..=u32::MAX).step_by(104_729).map(f32::from_bits);
    let sweep = (-23_000..23_000).map(|step| step as f32 / 251.0);
    let edges = [0.0, 86.0, 88.722_83, 89.0, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY];
    let edges = edges.into_iter().flat_map(|x: f32| [x.next_down(), x, x.next_up()]);
    patterns.chain(sweep).chain(edges.flat_map(|x| [x, -x])).collect()
}

fn assert_close(actual: f32, expected: f64, tolerance: f64, argument: f32) {
    let close = (f64::from(actual) - expected).abs() <= tolerance * expected.abs();
    let same = actual == expected as f32 || actual.is_nan() && expected.is_nan();
    assert!(close || same, "{argument} gives {actual}, not {expected}");
}

#[test]
fn exp_is_accurate_and_its_bits_are_fixed() {
    let arguments = arguments();
    let results = on_every_tier(&arguments, math::exp);
    for (&x, &actual) in arguments.iter().zip(&results) {
        assert_close(actual, if x < -86.0 { 0.0 } else { f64::from(x).exp() }, 3e-7, x);
    }
    assert_eq!(Bits::of(&results).digest, 0xe722_3e99_72cd_9639);
}

#[test]
fn swiglu_is_accurate_and_its_bits_are_fixed() {
    let (gate, rng) = (arguments(), &mut Rng::new(1));
    let up: Vec<_> =
        gate.iter().map(|_| rng.gaussian() * rng.pick(&[1.0, 1.0, 1e-12, 1e-39])).collect();
    let results = on_every_tier(&gate, |cpu, gate| math::swiglu(cpu, gate, &up).unwrap());
    let floored = |x: f64| if x.abs() < 0.5f64.powi(40) { 0.0 } else { x };
    for ((&x, &up), &actual) in gate.iter().zip(&up).zip(&results) {
        let silu = f64::from(x) / (1.0 + f64::from(-x).exp());
        assert_close(actual, floored(silu) * floored(up.into()), 1e-6, x);
    }
    assert_eq!(Bits::of(&results).digest, 0x845b_f70a_4f3a_2f0b);
}

#[test]
fn every_function_keeps_its_bound() {
    let (arguments, floor) = (arguments(), 0.5f64.powi(40));
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    for &function in Function::ALL.iter().filter(|&&function| function != Function::Exp) {
        let results = on_every_tier(&arguments, |cpu, values| ops::apply(cpu, function, values));
        for (&x, &actual) in arguments.iter().zip(&results).filter(|(x, _)| x.is_finite()) {
            let x = f64::from(x);
            let (exact, is_relative) = match function {
                Function::Sigmoid => (sigmoid(x), true),
                Function::Tanh => (x.tanh(), true),
                Function::Softplus => (x.max(0.0) + (-x.abs()).exp().ln_1p(), true),
                Function::Silu => (x * sigmoid(x), true),
                Function::Gelu => (
                    x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044_715 * x * x * x)).tanh()),
                    false,
                ),
                Function::GeluErf => (x / 2.0 * libm::erfc(-x / SQRT_2), false),
                Function::GeluQuick => (x * sigmoid(1.702 * x), false),
                other => panic!("{other:?} has no definition here"),
            };
            let bound = if is_relative { 1e-6 * exact.abs() } else { 5e-7 * x.abs() };
            let slack = if actual == 0.0 { floor } else { 0.0 };
            assert!(
                (f64::from(actual) - exact).abs() <= bound + slack,
                "{function:?} of {x} is {actual}, not {exact}"
            );
        }
        assert!(arguments.iter().zip(&results).all(|(x, y)| !x.is_nan() || y.is_nan()));
    }
}

#[test]
fn to_f16_rounds_every_tie_to_even() {
    let ties = (0..0x7c00).map(|bits| {
        let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32().min(65_536.0));
        (low + high) / if bits % 3 == 0 { -2.0 } else { 2.0 }
    });
    let values: Vec<_> =
        ties.flat_map(|x| [x.next_down(), x, x.next_up()]).chain(arguments()).collect();
    let expected: Vec<_> = values.iter().map(|&x| f16::from_f32_const(x).to_f32()).collect();
    for cpu in cpus() {
        let mut halves = Guarded::filled(0, values.len(), Edge::End(0));
        math::to_f16(cpu, &values, &mut halves).unwrap();
        let actual: Vec<_> = halves.iter().map(|&bits| f16::from_bits(bits).to_f32()).collect();
        assert_same_bits(&actual, &expected, cpu.tier());
    }
}

#[test]
fn any_length_works_and_unequal_ones_are_refused() {
    let values: Vec<_> = (0..40).map(|index| index as f32 / 4.0 - 5.0).collect();
    let exps = on_every_tier(&values, math::exp);
    let gated = on_every_tier(&values, |cpu, gate| math::swiglu(cpu, gate, &values).unwrap());
    for len in 0..values.len() {
        let some = Guarded::copy_of(&values[..len], Edge::End(0));
        assert_eq!(on_every_tier(&some, math::exp), exps[..len]);
        assert_eq!(
            on_every_tier(&some, |cpu, gate| math::swiglu(cpu, gate, &some).unwrap()),
            gated[..len]
        );
        for cpu in cpus() {
            let mut halves = Guarded::filled(0, len, Edge::End(0));
            math::to_f16(cpu, &some, &mut halves).unwrap();
            assert!(
                halves.iter().map(|&bits| f16::from_bits(bits).to_f32()).eq(some.iter().copied())
            );
        }
    }
    assert_refused!(math::swiglu(Cpu::SCALAR, &mut [0.0; 3], &[0.0; 4]), Length);
    assert_refused!(math::to_f16(Cpu::SCALAR, &[0.0; 3], &mut [0; 4]), Length);
}

#[test]
fn to_q8_0_gives_the_bytes_of_the_format_s_quantizer() {
    let rng = &mut Rng::new(1);
    let mut values = arguments();
    values.truncate(values.len() / 32 * 32);
    for numbers in Numbers::ALL {
        values.extend((0..8192).map(|_| numbers.draw(rng)));
    }
    // Ties, and their neighbours, at a step of 1.
    for tie in (-127..127).map(|level| level as f32 + 0.5) {
        values.extend([127.0, tie, tie.next_down(), tie.next_up()].repeat(8));
    }
    values.extend([0.0; 32]);
    let mut expected = vec![0; values.len() / 32 * 34];
    Format::Q8_0.quantize(&values, &mut expected).unwrap();
    for cpu in cpus() {
        let mut blocks = Guarded::filled(0xa5, expected.len(), Edge::End(0));
        math::to_q8_0(cpu, &values, &mut blocks).unwrap();
        let wrong = blocks.chunks(34).zip(expected.chunks(34)).position(|(a, b)| a != b);
        assert_eq!(wrong, None, "{}", cpu.tier());
        assert_refused!(math::to_q8_0(cpu, &values[..33], &mut blocks[..34]), Length);
        assert_refused!(math::to_q8_0(cpu, &values[..32], &mut blocks[..35]), Length);
    }
}
