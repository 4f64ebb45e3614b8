//! RoPE, against f64.

use lowbit::Cpu;
use lowbit::ops::{self, Pairing, Ramp, Rope};
use lowbit_vectors::Rng;

use crate::on_every_tier;
use crate::support::assert_refused;

fn speeds(rope: &Rope, divisors: Option<&[f32]>) -> [f64; 32] {
    let mut speeds = [0.0; 32];
    rope.speeds(divisors, &mut speeds).unwrap();
    speeds
}

#[test]
fn a_head_turns_accurately_up_to_position_131_072() {
    let rng = &mut Rng::new(1);
    let head = Vec::from_iter((0..64).map(|_| rng.gaussian()));
    for (base, gain) in [(1e4, 1.0), (5e6, 1.3)] {
        let (speeds, mut angles) = (speeds(&Rope::new(base), None), [0.0; 64]);
        for position in (0..131_072).step_by(1021).chain([-5, 1, 131_072, 10_000_000]) {
            ops::angles(&speeds, position, gain, &mut angles).unwrap();
            for (pairing, step, apart) in [(Pairing::Adjacent, 2, 1), (Pairing::Halves, 1, 32)] {
                let found = on_every_tier(&head, |cpu, head| {
                    ops::rotate(cpu, pairing, &angles, head).unwrap()
                });
                for pair in 0..32 {
                    let (sin, cos) =
                        (f64::from(position) * base.powf(pair as f64 / -32.0)).sin_cos();
                    let misses = [
                        f64::from(angles[pair]) - gain * cos,
                        f64::from(angles[32 + pair]) - gain * sin,
                    ];
                    assert!(
                        misses.iter().all(|miss| miss.abs() < 1e-7 * gain),
                        "{position}, {pair}"
                    );

                    let [[x, y], [u, v]] = [&head, &found]
                        .map(|all| [0, apart].map(|at| f64::from(all[step * pair + at])));
                    let miss =
                        (u - gain * (x * cos - y * sin)).hypot(v - gain * (x * sin + y * cos));
                    assert!(miss < 3e-7 * gain * x.hypot(y), "{pairing:?} at {position}, {pair}");
                }
            }
        }
    }
}

#[test]
fn scaling_slows_the_slow_pairs_and_blends_the_middle_ones() {
    let natural = speeds(&Rope::new(1e4), None);
    let mut rope = Rope::new(1e4);
    (rope.factor, rope.original) = (4.0, 2048.0);
    // Pair 16 turns 20.48 / 2π = 3.2595 times. YaRN's ramp runs from pair 8.064 to pair 20.105, or from 8 to 21.
    for (ramp, fast, sparing, slowdowns, gain) in [
        (Ramp::None, 32.0, 1.0, [4.0, 4.0, 4.0], 1.0),
        (Ramp::Yarn, 32.0, 1.0, [1.0, 13.0 / 7.0, 4.0], 1.138_629),
        (Ramp::Yarn, 32.0, 0.5, [1.6, 104.0 / 41.0, 4.0], 1.138_629),
        (Ramp::UnroundedYarn, 32.0, 1.0, [1.0, 1.977_46, 4.0], 1.138_629),
        (Ramp::Llama3, 4.0, 1.0, [1.0, 1.227_19, 4.0], 1.0),
    ] {
        (rope.ramp, rope.fast, rope.sparing) = (ramp, fast, sparing);
        let (slowed, halved) = (speeds(&rope, None), speeds(&rope, Some(&[2.0; 32])));
        for (pair, expected) in [0, 16, 31].into_iter().zip(slowdowns) {
            assert!((natural[pair] / slowed[pair] - expected).abs() < 1e-4, "{ramp:?}, {pair}");
            assert_eq!(halved[pair], slowed[pair] / 2.0);
        }
        assert!((rope.gain() - gain).abs() < 1e-6);
    }
}

#[test]
fn wrong_arguments_are_refused() {
    let mut ramped = Rope::new(1.0);
    ramped.ramp = Ramp::Yarn;
    for rope in [Rope::new(0.0), Rope::new(f64::NAN), ramped] {
        assert_refused!(rope.speeds(None, &mut [0.0; 4]), Invalid);
    }
    assert_refused!(Rope::new(1e4).speeds(Some(&[1.0; 3]), &mut [0.0; 4]), Length);
    assert_refused!(ops::angles(&[1.0; 4], 0, 1.0, &mut [0.0; 4]), Length);
    assert_refused!(ops::rotate(Cpu::detect(), Pairing::Halves, &[0.0; 4], &mut [0.0; 6]), Length);
    assert_refused!(ops::rotate(Cpu::detect(), Pairing::Halves, &[0.0; 3], &mut [0.0; 3]), Length);
}
