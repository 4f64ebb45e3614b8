//! Rows with more keys than one run of a sum, and masks that hide long runs of them.

use lowbit::attention::{Attention, Element, Pruning, Visible};
use lowbit_vectors::Attention as Case;
use lowbit_vectors::attention::{Shape, Sight};

use crate::problem::{Problem, Rows, plain};
use crate::support::{assert_same_bits, cpus, cpus_for_large_cases, is_reduced};

const SETTINGS: [Pruning; 3] = [Pruning::Full, Pruning::Threshold(1e-9), Pruning::Mass(1e-3)];

fn shape(group: usize, positions: usize, batch: usize) -> Shape {
    Shape { kv_heads: 1, group, head_size: 4, value_size: 32, positions, batch }
}

/// The first key leads all others, whose weights lie around half a step of its own. The scores are
/// exact, so the bound is that of the sums alone.
#[test]
fn a_dominant_key_does_not_swallow_the_others() {
    let longest = if is_reduced() { 8192 } else { Attention::MAX_POSITIONS };
    let bounds = [(Element::F32, 2e-5), (Element::F16, 2.5e-4), (Element::Q8_0, 3e-5)];
    // One sum of 400 or 512 such keys would lose more than the bound for f32.
    let lengths = [256, 257, 400, 512, longest].into_iter();
    for (positions, (element, bound)) in lengths.flat_map(|len| bounds.map(|bound| (len, bound))) {
        let mut case = Case { scale: Some(1.0), ..Case::new(shape(1, positions, 1), element) };
        case.storage[0].element = Element::F16;
        let mut problem = Problem::zeroed(case);
        let first = |column: usize| if column < 16 { 127.0 } else { 0.0 };
        problem.keys.set_row(0, 0, |column| f32::from(column == 0));
        (0..positions).for_each(|key| {
            problem.values.set_row(key, 0, |column| if key == 0 { first(column) } else { 127.0 })
        });
        for (lead, pruning) in
            [13.0, 16.0, 16.625, 16.75].into_iter().zip(SETTINGS[..2].iter().cycle())
        {
            (problem.queries[0], problem.case.pruning) = (lead, *pruning);
            let others = (positions - 1) as f64 * f64::from(-lead).exp();
            for (column, &actual) in problem.solve(&cpus_for_large_cases()).0.iter().enumerate() {
                let expected = (f64::from(first(column)) + 127.0 * others) / (1.0 + others);
                let error = (f64::from(actual) - expected).abs() / 127.0;
                assert!(
                    error <= bound,
                    "{positions} keys, {element:?}, a lead of {lead}: {actual} is not {expected}"
                );
            }
        }
    }
}

#[test]
fn an_infinite_value_stays_infinite() {
    let mut problem = Problem::new(plain(shape(2, 700, 1), Element::F16, 1.0));
    problem.values.set_row(3, 0, |column| if column == 5 { f32::INFINITY } else { 1.0 });
    for (index, value) in problem.solve(&cpus()).0.into_iter().enumerate() {
        assert!(if index % 32 == 5 { value == f32::INFINITY } else { value.is_finite() });
    }
}

/// Every query of a sliding window starts its runs somewhere else.
#[test]
fn a_mask_gives_the_bits_of_the_range_that_it_leaves() {
    for pruning in SETTINGS {
        let case = plain(shape(2, 900, 5), Element::F16, 1.0);
        let mut problem = Problem::new(Case {
            pruning,
            mask_per_head: Some(false),
            sight: Sight::Fixed(Visible::Window(777)),
            ..case
        });
        problem.mask.fill(f32::NEG_INFINITY);
        for query in 0..5 {
            let [start, end] = problem.seen(query);
            problem.mask[query * 900..][start..end].fill(0.0);
        }
        problem.case.mask_per_head = None;
        let (by_range, stats) = problem.solve(&cpus_for_large_cases());
        (problem.case.mask_per_head, problem.case.sight) =
            (Some(false), Sight::Fixed(Visible::All));
        let by_mask = problem.solve(&cpus_for_large_cases());
        assert_same_bits(&by_mask.0, &by_range, pruning);
        assert_eq!(by_mask.1, stats);
    }
}

#[test]
fn nothing_in_a_hidden_run_reaches_the_output() {
    for (pruning, hole) in
        SETTINGS.into_iter().flat_map(|pruning| [(pruning, 4..1100), (pruning, 300..650)])
    {
        let case = plain(Shape { kv_heads: 2, ..shape(2, 1300, 1) }, Element::F16, 1.0);
        let mut problem = Problem::new(Case { pruning, mask_per_head: Some(false), ..case });
        problem.mask.fill(0.5);
        problem.mask[hole.clone()].fill(f32::NEG_INFINITY);
        let expected = problem.reference();
        for (position, head) in hole.flat_map(|position| [(position, 0), (position, 1)]) {
            problem.keys.set_row(position, head, |_| f32::NAN);
            problem.values.set_row(position, head, |_| f32::NAN);
        }
        assert_eq!(problem.solve(&cpus_for_large_cases()), expected);
    }
}
