//! Sums, norms, softmax and the convolution, against f64.

use lowbit::ops::{self, Norm};
use lowbit::{Cpu, Outputs};
use lowbit_vectors::Rng;

use crate::on_every_tier;
use crate::support::{assert_refused, assert_same_bits, cpus};

const LENGTHS: [usize; 7] = [1, 15, 64, 576, 1000, 8192, 131_072];

fn gaussian(len: usize, mean: f32, deviation: f32) -> Vec<f32> {
    let rng = &mut Rng::new(len as u64);
    Vec::from_iter((0..len).map(|_| mean + deviation * rng.gaussian()))
}

fn wide(values: &[f32]) -> impl Iterator<Item = f64> + Clone {
    values.iter().copied().map(f64::from)
}

#[test]
fn a_sum_keeps_its_bound_at_any_length() {
    for len in LENGTHS {
        // Equal terms round the same way each time, and a large one hides the small ones after it.
        let mut dwarfed = vec![5e-8; len];
        dwarfed[0] = 1.0;
        for values in [gaussian(len, 0.0, 1.0), vec![0.1; len], dwarfed] {
            let (exact, size): (f64, f64) =
                (wide(&values).sum(), wide(&values).map(f64::abs).sum());
            for cpu in cpus() {
                assert!((f64::from(ops::sum(cpu, &values)) - exact).abs() < 3e-6 * size, "{len}");
            }
        }
    }
    assert_eq!(ops::sum(Cpu::detect(), &[]), 0.0);
}

#[test]
fn the_norms_keep_their_bound() {
    for len in LENGTHS.into_iter().filter(|&len| len < 10_000) {
        for (norm, (mean, deviation)) in
            [Norm::Rms, Norm::Layer, Norm::L2].into_iter().flat_map(|norm| {
                [(0.0, 1.0), (300.0, 1.0), (0.0, 1e-7), (0.0, 1e15)].map(|kind| (norm, kind))
            })
        {
            let (values, epsilon, count) = (gaussian(len, mean, deviation), 1e-5, len as f64);
            let found =
                on_every_tier(&values, |cpu, row| ops::normalize(cpu, norm, epsilon, row).unwrap());
            let is_layer = f64::from(norm == Norm::Layer);
            let mean = is_layer * wide(&values).sum::<f64>() / count;
            let slack = is_layer * 3e-6 * wide(&values).map(f64::abs).sum::<f64>() / count;
            let squares: f64 = wide(&values).map(|value| (value - mean).powi(2)).sum();
            let divisor = match norm {
                Norm::L2 => squares.sqrt().max(epsilon.into()),
                _ => (squares / count + f64::from(epsilon)).sqrt(),
            };
            for (found, value) in wide(&found).zip(wide(&values)) {
                let exact = (value - mean) / divisor;
                assert!(
                    (found - exact).abs() <= 2e-6 * exact.abs() + slack / divisor,
                    "{norm:?} of {len}"
                );
            }
        }
    }
}

#[test]
fn a_bad_number_spoils_its_whole_row() {
    for (bad, at) in
        [f32::NAN, f32::INFINITY, 1e30].into_iter().flat_map(|bad| [(bad, 3), (bad, 39)])
    {
        let mut values = gaussian(40, 0.0, 1.0);
        values[at] = bad;
        for norm in [Norm::Rms, Norm::Layer, Norm::L2] {
            let found =
                on_every_tier(&values, |cpu, row| ops::normalize(cpu, norm, 1e-5, row).unwrap());
            assert!(found.iter().all(|value| value.is_nan()), "{norm:?} of {bad}");
        }
        let found =
            on_every_tier(&values, |cpu, row| ops::softmax(cpu, row, 1e10, None, None).unwrap());
        assert!(found.iter().all(|value| value.is_nan()), "the softmax of {bad}");
    }
}

#[test]
fn a_softmax_keeps_its_bound() {
    for len in LENGTHS {
        // In the second, the first score leads all the rest by 16.
        let mut led = vec![-1e5; len];
        led[0] += 16.0;
        for (scores, sink) in [(gaussian(len, 0.0, 12.0), Some(3.0)), (led, None)] {
            let found =
                on_every_tier(&scores, |cpu, row| ops::softmax(cpu, row, 1.0, None, sink).unwrap());
            let all = wide(&scores).chain(sink.map(f64::from));
            let best = all.clone().fold(f64::MIN, f64::max);
            let total: f64 = all.map(|score| (score - best).exp()).sum();
            for (found, gap) in wide(&found).zip(wide(&scores).map(|score| best - score)) {
                let exact = (-gap).exp() / total;
                let is_close = (found - exact).abs() <= (1e-6 + 6e-8 * gap) * exact;
                assert!(
                    if gap > 64.0 { found == 0.0 } else { is_close },
                    "{found} for {exact} in {len}"
                );
            }
        }
    }
}

#[test]
fn a_softmax_depends_on_neither_the_order_nor_the_hidden_scores() {
    let (scores, rng) = (gaussian(700, 0.0, 4.0), &mut Rng::new(1));
    let alone = on_every_tier(&scores, |cpu, row| ops::softmax(cpu, row, 0.7, None, None).unwrap());
    let mut places = Vec::from_iter(0..2001);
    (1..places.len()).for_each(|last| places.swap(last, rng.below(last + 1)));
    let (mut scattered, mut mask, mut expected) =
        (vec![99.0; 2001], vec![f32::NEG_INFINITY; 2001], vec![0.0; 2001]);
    for ((&place, &score), &weight) in places.iter().zip(&scores).zip(&alone) {
        (scattered[place], mask[place], expected[place]) = (score, 0.0, weight);
    }
    let found = on_every_tier(&scattered, |cpu, row| {
        ops::softmax(cpu, row, 0.7, Some(&mask), None).unwrap()
    });
    assert_same_bits(&found, &expected, "scattered");

    let hidden = |cpu, row: &mut [f32]| {
        ops::softmax(cpu, row, 1.0, Some(&[f32::NEG_INFINITY; 33]), None).unwrap()
    };
    assert_eq!(on_every_tier(&scores[..33], hidden), [0.0; 33]);
}

#[test]
fn a_convolution_is_accurate_and_threads_can_share_its_channels() {
    let (taps, tokens, channels, stride) = (4, 100, 37, 40);
    let (weights, input) =
        (gaussian(taps * channels, 0.0, 1.0), gaussian((taps - 1 + tokens) * channels, 0.0, 1.0));
    let found = on_every_tier(&vec![-7.0; tokens * stride], |cpu, output| {
        for part in [20..channels, 0..20] {
            let rows = |all: &[f32]| {
                all[all.len() / channels * part.start..all.len() / channels * part.end].to_vec()
            };
            let outputs = Outputs::new(&mut output[part.start..], stride);
            ops::convolve(cpu, taps, &rows(&weights), &rows(&input), outputs).unwrap();
        }
    });
    for (token, row) in found.chunks(stride).enumerate() {
        assert_eq!(row[channels..], [-7.0; 3]);
        for (channel, found) in wide(&row[..channels]).enumerate() {
            let window = wide(&input[channel * (taps - 1 + tokens) + token..][..taps]);
            let terms = window.zip(wide(&weights[channel * taps..])).map(|(x, w)| x * w);
            let (exact, size): (f64, f64) = (terms.clone().sum(), terms.map(f64::abs).sum());
            assert!((found - exact).abs() <= 6e-8 * taps as f64 * size);
        }
    }
}

#[test]
fn wrong_arguments_are_refused_before_anything_is_written() {
    let (cpu, row) = (Cpu::detect(), &mut [1.0; 4]);
    assert_refused!(ops::add(cpu, row, &[0.0; 3]), Length);
    assert_refused!(ops::multiply(cpu, row, &[0.0; 5]), Length);
    assert_refused!(ops::softmax(cpu, row, 2.0, Some(&[0.0; 3]), None), Length);
    for epsilon in [-1e-5, f32::NAN, f32::INFINITY] {
        assert_refused!(ops::normalize(cpu, Norm::Rms, epsilon, row), Invalid);
    }
    let mut convolve = |taps, weights: usize, input: usize, stride| {
        ops::convolve(
            cpu,
            taps,
            &[0.0; 40][..weights],
            &[0.0; 40][..input],
            Outputs::new(row, stride),
        )
    };
    assert_refused!(convolve(0, 0, 0, 2), Invalid);
    assert_refused!(convolve(33, 33, 33, 2), Invalid);
    assert_refused!(convolve(3, 7, 6, 2), Length);
    assert_refused!(convolve(3, 6, 7, 2), Length);
    assert_refused!(convolve(3, 6, 2, 2), TooSmall);
    assert_refused!(convolve(3, 6, 10, 2), TooSmall);
    assert_refused!(convolve(3, 6, 6, 1), TooSmall);
    assert_eq!((convolve(3, 6, 4, 2), convolve(3, 0, 0, 2)), (Ok(()), Ok(())));
    assert_eq!(*row, [1.0; 4]);
}
