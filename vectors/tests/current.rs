//! The data files are current and complete, every tier agrees with them, and a wrong bit is noticed.

use lowbit::{Cpu, Format, Kernel};
use lowbit_vectors::{BUFFER_BYTES, Bits, Error, FILES, HEADER, Matmul, Rng, Vector, Weights};
use lowbit_vectors::{all, first_difference};

const REGENERATE: &str = "cargo run -p lowbit-vectors --example regenerate";

#[test]
fn the_expected_bits_are_those_of_the_references() {
    for (name, text) in FILES {
        assert_eq!(text.lines().next(), Some(HEADER), "{name}");
    }
    let mut buffer = vec![0; BUFFER_BYTES];
    for vector in all() {
        let bits = vector.reference(&mut buffer).unwrap();
        assert_eq!(vector.expected(), Ok(bits), "`{vector}` is stale. If on purpose: {REGENERATE}");
    }
}

#[test]
fn every_kernel_has_vectors() {
    for kernel in Kernel::ALL {
        let mut own = all().filter(|vector| vector.kernel() == kernel.name());
        let seeded = own.any(|vector| vector.recipe().text("weights") == Ok("random"));
        assert!(seeded, "{kernel} has no vectors: {REGENERATE}");
    }
    for kernel in ["attention", "deltanet", "experts", "head", "ops"] {
        assert!(all().any(|vector| vector.kernel() == kernel), "{kernel} has no vectors");
    }
}

#[test]
fn every_tier_gives_the_expected_bits() {
    let (cpu, mut buffer) = (Cpu::detect(), vec![0; BUFFER_BYTES + 1]);
    for tier in cpu.tiers() {
        for vector in all() {
            assert_eq!(
                vector.check(cpu.capped(tier), &mut buffer[1..]),
                Ok(()),
                "{tier}: {vector}"
            );
        }
    }
}

#[test]
fn blocks_written_from_the_definitions_give_the_values_worked_out_from_them() {
    let worked_out: Vec<_> = all().filter(|vector| vector.recipe().text("exact").is_ok()).collect();
    assert!(!worked_out.is_empty());
    for vector in worked_out {
        let exact: f64 = vector.recipe().value("exact").unwrap();
        let first = f64::from(f32::from_bits(vector.expected().unwrap().first));
        let bound = Matmul::parse(vector.recipe()).unwrap().kernel.max_error();
        assert!((first / exact - 1.0).powi(2) <= bound, "{vector} gives {first}");
    }
}

#[test]
fn a_wrong_bit_a_bad_line_and_a_short_buffer_all_fail() {
    let (vector, mut buffer) = (all().next().unwrap(), vec![0; BUFFER_BYTES]);
    let actual = vector.expected().unwrap();
    let expected = Bits { digest: actual.digest ^ 1, ..actual };
    let mut check = |line: &str| Vector::from_line(line).unwrap().check(Cpu::SCALAR, &mut buffer);
    assert_eq!(
        check(&format!("{vector} => {expected}")),
        Err(Error::Mismatch { expected, actual })
    );
    assert_eq!(check(&vector.to_string()), Err(Error::Grammar("the expected bits")));
    assert_eq!(check(&format!("q1_0.lut rows=1 => {actual}")), Err(Error::Grammar("cols")));
    assert_eq!(vector.check(Cpu::SCALAR, &mut [0; 64]), Err(Error::Buffer));
}

#[test]
fn comparisons_see_every_bit_but_the_payload_of_a_nan() {
    let values = [0.0, 1.0, f32::NAN];
    let same = [0.0, 1.0, f32::from_bits(0xffc0_0001)];
    assert_eq!((first_difference(&values, &same), Bits::of(&values)), (None, Bits::of(&same)));
    for (at, planted) in [(0, -0.0), (1, 1f32.next_up()), (1, f32::NAN), (2, f32::INFINITY)] {
        let mut other = values;
        other[at] = planted;
        assert_eq!(first_difference(&values, &other), Some(at));
        assert_ne!(Bits::of(&values), Bits::of(&other));
    }
    assert_eq!(first_difference(&values, &values[..2]), Some(2));
}

#[test]
fn only_broken_weights_have_scales_that_are_not_finite() {
    for &format in Format::ALL {
        for kind in Weights::SEEDED {
            let mut blocks = vec![0; 200 * format.block_bytes()];
            let mut values = vec![0.0; 200 * format.block_len()];
            kind.fill(format, &mut Rng::new(1), &mut blocks);
            format.dequantize(&blocks, &mut values).unwrap();
            let finite = values.iter().all(|value| value.is_finite());
            // Every byte is a finite scale in NVFP4.
            let can_break = format != Format::NVFP4;
            assert_eq!(finite, !(can_break && kind == Weights::Broken), "{format} {kind:?}");
        }
    }
}
