//! The results against a softmax in f64: the output's error, the bound on the dropped mass, and how much
//! each setting drops.

use lowbit::attention::{Attention, Element, Pruning, Stats};
use lowbit_vectors::Attention as Case;
use lowbit_vectors::CacheType;
use lowbit_vectors::Numbers::{Gaussian, Ties};
use lowbit_vectors::attention::Shape;
use proptest::prelude::*;
use proptest::sample::select;

use crate::problem::{Problem, Rows, cases, plain};
use crate::support::guarded::Guard;
use crate::support::{cpus, cpus_for_large_cases, for_all, is_thorough};

/// Any case on numbers that an f64 softmax can judge.
fn ordinary_cases() -> impl Strategy<Value = (Case, Guard)> {
    let numbers = [(); 4].map(|()| select(&[Gaussian, Gaussian, Ties][..]));
    (cases(), numbers)
        .prop_map(|((case, guard), numbers)| (Case { numbers, strided: false, ..case }, guard))
}

/// One query head in f64.
struct Exact {
    /// The softmax of the visible keys, in ascending order.
    shares: Vec<f64>,
    /// That of the best key, or of the sink.
    best_share: f64,
    output: Vec<f64>,
    /// The largest magnitude in a visible V row.
    peak: f64,
    /// The documented bound on the error of a score.
    score_error: f64,
}

fn exact(problem: &Problem, row: usize) -> Exact {
    let shape = problem.case.shape;
    let (query, head) = (row / shape.heads(), row % shape.heads());
    let ([start, end], kv_head) = (problem.seen(query), head / shape.group);
    let factors = &problem.queries[row * shape.head_size..][..shape.head_size];
    let element = CacheType::of(problem.case.storage[0].element).behaves_as;
    let rounding = match element {
        Element::F16 => 1.3e-4,
        Element::F32 => 3e-6,
        _ => 4e-3,
    };
    // Against Q8_0, a value is rounded to a step of the largest in its block.
    let sizes: Vec<f32> = match element {
        Element::Q8_0 => factors
            .chunks(32)
            .flat_map(|block| [block.iter().fold(0f32, |a, b| a.max(b.abs())); 32])
            .collect(),
        _ => factors.to_vec(),
    };
    let scale = problem.case.scale.map_or((shape.head_size as f64).sqrt().recip(), f64::from);
    let cap = problem.case.soft_cap.map(f64::from);
    let (mut scores, mut score_error) = (Vec::new(), 0f64);
    for position in start..end {
        let (mut score, mut size) = (0.0, 0.0);
        for ((&q, &q_size), k) in
            factors.iter().zip(&sizes).zip(problem.keys.row(problem.place(position), kv_head))
        {
            score += f64::from(q) * f64::from(k) * scale;
            size += (f64::from(q_size) * f64::from(k) * scale).abs();
        }
        let bias = f64::from(problem.bias(query, head, position));
        if bias != f64::NEG_INFINITY {
            scores.push((position, cap.map_or(score, |cap| cap * (score / cap).tanh()) + bias));
            score_error =
                score_error.max(rounding * size + 3e-7 * (cap.unwrap_or(0.0) + bias.abs()));
        }
    }

    let sink = problem.sinks.get(head).map_or(f64::NEG_INFINITY, |&sink| sink.into());
    let best = scores.iter().map(|&(_, score)| score).fold(sink, f64::max);
    let total =
        scores.iter().map(|(_, score)| (score - best).exp()).sum::<f64>() + (sink - best).exp();
    let mut exact = Exact {
        shares: vec![],
        output: vec![0.0; shape.value_size],
        best_share: 1.0 / total,
        peak: 0.0,
        score_error,
    };
    for (position, score) in scores {
        let share = (score - best).exp() / total;
        exact.shares.push(share);
        for (sum, value) in
            exact.output.iter_mut().zip(problem.values.row(problem.place(position), kv_head))
        {
            *sum += share * f64::from(value);
            exact.peak = exact.peak.max(value.abs().into());
        }
    }
    exact.shares.sort_by(f64::total_cmp);
    exact
}

impl Exact {
    /// How many of the lightest keys fit in `mass`.
    fn keys_within(&self, mass: f64) -> usize {
        let mut sum = 0.0;
        self.shares
            .iter()
            .take_while(|&share| {
                sum += share;
                sum <= mass
            })
            .count()
    }

    /// How many keys are lighter than `eps` times the heaviest.
    fn keys_below(&self, eps: f64) -> usize {
        self.shares.iter().filter(|&&share| share < eps * self.best_share).count()
    }
}

fn check_output(problem: &Problem, exact: &Exact, output: &[f32], dropped_mass: f32) {
    let rounding = match CacheType::of(problem.case.storage[1].element).behaves_as {
        Element::F16 => 2.5e-4,
        Element::F32 => 2e-5,
        _ => 3e-5,
    };
    let bound = exact.peak * (2.0 * f64::from(dropped_mass) + 2.0 * exact.score_error + rounding);
    for (&actual, expected) in output.iter().zip(&exact.output) {
        let error = (f64::from(actual) - expected).abs();
        assert!(error <= bound, "{actual} is not within {bound} of {expected}");
    }
}

/// Checks the counts of a call that had one query head.
fn check_counts(pruning: Pruning, exact: &Exact, stats: Stats) {
    assert_eq!(stats.visible, exact.shares.len() as u64);
    let (dropped, slack) =
        ((stats.visible - stats.kept) as usize, (2.0 * exact.score_error).exp() * 1.0001);
    let allowed = match pruning {
        Pruning::Threshold(eps) => {
            let eps = f64::from(eps).max((-27.5f64).exp());
            exact.keys_below(eps / slack)..=exact.keys_below(eps * slack)
        }
        Pruning::Mass(delta) if delta >= 1e-6 => {
            assert!(stats.dropped_mass <= delta, "{stats:?}");
            // The estimates and the last band of the search may leave this much of the share unused.
            let surely_used = f64::from(delta) * 0.9 / slack - 1.2e-12 * stats.visible as f64;
            exact.keys_within(surely_used).saturating_sub(1)..=exact.keys_within(delta.into())
        }
        _ => 0..=0,
    };
    assert!(allowed.contains(&dropped), "{dropped} keys dropped, not {allowed:?}");
}

#[test]
fn outputs_are_within_the_documented_error() {
    for_all(150, ordinary_cases(), |(case, guard)| {
        let problem = Problem::on(case, guard);
        let (output, stats) = problem.reference();
        for (row, output) in output.chunks(case.shape.value_size).enumerate() {
            check_output(&problem, &exact(&problem, row), output, stats.dropped_mass);
        }
    });
}

#[test]
fn the_unpruned_error_is_far_below_that_bound_on_average() {
    let shape =
        Shape { kv_heads: 2, group: 4, head_size: 128, value_size: 128, positions: 300, batch: 1 };
    for (element, bound) in [(Element::F16, 1e-7), (Element::F32, 1e-11)] {
        let problem = Problem::new(plain(shape, element, 3.0));
        let (output, _) = problem.solve(&cpus());
        let expected = (0..shape.heads()).flat_map(|row| exact(&problem, row).output);
        let (error, power) =
            output.iter().zip(expected).fold((0.0, 0.0), |(error, power), (&a, e)| {
                (error + (f64::from(a) - e).powi(2), power + e * e)
            });
        assert!(error / power < bound, "{element:?}: {}", error / power);
    }
}

/// With one V column for each key, the zeros in the output name the keys that were dropped.
#[test]
fn the_mass_of_the_very_keys_that_were_dropped_is_within_the_bound() {
    for_all(200, (ordinary_cases(), 1..=256usize), |((case, guard), positions)| {
        let head_size = positions.next_multiple_of(32);
        let shape =
            Shape { kv_heads: 1, group: 1, head_size, value_size: head_size, positions, batch: 1 };
        let same_spread = (case.shape.head_size as f32 / head_size as f32).sqrt();
        let scale = case.scale.map(|scale| scale * same_spread);
        // IQ4_NL has no zero.
        let mut storage = case.storage;
        storage[1].element = CacheType::of(storage[1].element).behaves_as;
        let mut problem = Problem::on(Case { shape, scale, storage, listed: false, ..case }, guard);
        for key in 0..positions {
            problem.values.set_row(key, 0, |column| f32::from(column == key));
        }
        let ((output, stats), exact) = (problem.solve(&cpus()), exact(&problem, 0));
        check_counts(case.pruning, &exact, stats);
        if stats.kept < stats.visible {
            let dropped = output.iter().zip(&exact.output).filter(|&(&kept, _)| kept == 0.0);
            let mass: f64 = dropped.map(|(_, share)| share).sum();
            let bound = f64::from(stats.dropped_mass);
            // The bound is about the scores as computed, and its margin does not cover those of Q8_0.
            let rounded = CacheType::of(case.storage[0].element).behaves_as == Element::Q8_0;
            let slack = if rounded { (2.0 * exact.score_error).exp() } else { 1.0 };
            assert!(mass <= bound * slack, "{mass} was dropped, but {bound} reported");
            assert!(bound <= mass * slack * 1.03 + 1e-9, "{bound} is loose: {mass} was dropped");
            assert_eq!(output.iter().filter(|&&kept| kept != 0.0).count() as u64, stats.kept);
        } else {
            assert_eq!(stats.dropped_mass, 0.0);
        }
    });
}

#[test]
fn mass_drops_its_share_of_keys_that_all_weigh_the_same() {
    let shape =
        Shape { kv_heads: 1, group: 1, head_size: 32, value_size: 32, positions: 1000, batch: 1 };
    let mut problem =
        Problem::new(Case { pruning: Pruning::Mass(0.1), ..plain(shape, Element::F16, 3.0) });
    problem.queries.fill(0.0);
    let (_, stats) = problem.solve(&cpus());
    assert!((900..=903).contains(&stats.kept), "{stats:?}");
}

#[test]
fn the_longest_context_is_as_accurate() {
    let positions = Attention::MAX_POSITIONS;
    let shape = Shape { kv_heads: 1, group: 1, head_size: 32, value_size: 32, positions, batch: 1 };
    let mut problem = Problem::new(Case {
        numbers: [Gaussian, Ties, Ties, Ties],
        ..plain(shape, Element::F16, 6.0)
    });
    let exact = exact(&problem, 0);
    let settings = [Pruning::Mass(0.01), Pruning::Full, Pruning::Threshold(1e-3)];
    for pruning in settings.into_iter().take(if is_thorough() { 3 } else { 1 }) {
        problem.case.pruning = pruning;
        let (output, stats) = problem.solve(&cpus_for_large_cases());
        check_output(&problem, &exact, &output, stats.dropped_mass);
        check_counts(pruning, &exact, stats);
    }
}
