//! Inputs that have broken other attention kernels, each with its right result.

use lowbit::attention::{Element, Pruning, Visible};
use lowbit_vectors::Attention as Case;
use lowbit_vectors::attention::{Shape, Sight};

use crate::problem::{Problem, Rows, plain};
use crate::support::guarded::{Edge, Guard};
use crate::support::{assert_same_bits, cpus};

const HIDDEN: f32 = f32::NEG_INFINITY;
const SHAPE: Shape =
    Shape { kv_heads: 1, group: 2, head_size: 48, value_size: 48, positions: 33, batch: 1 };

/// A problem with a mask of zeros for each cache type and setting.
fn problems(shape: Shape) -> impl Iterator<Item = Problem> {
    [Element::F16, Element::F32].into_iter().flat_map(move |element| {
        [Pruning::Full, Pruning::Threshold(1e-3), Pruning::Mass(0.01)].map(|pruning| {
            let case = Case { pruning, mask_per_head: Some(false), ..plain(shape, element, 1.0) };
            let mut problem = Problem::new(case);
            problem.mask.fill(0.0);
            problem
        })
    })
}

/// Gives each key the score `unit × multiples[key]`, exactly.
fn set_scores(problem: &mut Problem, unit: f32, multiples: &[[f32; 2]]) {
    problem.case.scale = Some(1.0);
    for query in problem.queries.chunks_mut(SHAPE.head_size) {
        query.fill(0.0);
        (query[0], query[1]) = (unit, 1.0);
    }
    for (position, key) in multiples.iter().enumerate() {
        problem.keys.set_row(position, 0, |column| key.get(column).copied().unwrap_or(0.0));
    }
}

fn v_row_for_both_heads(problem: &Problem, position: usize) -> Vec<f32> {
    problem.values.row(position, 0).collect::<Vec<_>>().repeat(2)
}

#[test]
fn a_query_that_sees_nothing_gives_zeros() {
    for shape in [SHAPE, Shape { positions: 0, ..SHAPE }] {
        for mut problem in problems(shape) {
            problem.mask.fill(HIDDEN);
            let (output, stats) = problem.solve(&cpus());
            assert_same_bits(&output, &vec![0.0; shape.floats()], shape.positions);
            assert_eq!(stats, Default::default());
        }
    }
}

#[test]
fn a_lone_visible_key_gives_its_v_row() {
    for hidden in [HIDDEN, f32::MIN, -1e4] {
        for mut problem in problems(SHAPE) {
            problem.mask[..32].fill(hidden);
            assert_same_bits(
                &problem.solve(&cpus()).0,
                &v_row_for_both_heads(&problem, 32),
                hidden,
            );
        }
    }
}

#[test]
fn a_masked_key_may_hold_anything() {
    for mut problem in problems(SHAPE) {
        problem.mask[17] = HIDDEN;
        let expected = problem.solve(&cpus());
        for poison in [f32::NAN, f32::INFINITY] {
            problem.values.set_row(17, 0, |_| poison);
            assert_eq!(problem.solve(&cpus()), expected);
            problem.keys.set_row(17, 0, |_| poison);
            assert_eq!(problem.solve(&cpus()), expected);
        }
    }
}

#[test]
fn a_nan_at_a_later_position_reaches_only_the_queries_that_see_it() {
    let shape = Shape { batch: 6, ..SHAPE };
    for in_keys in [false, true] {
        for mut problem in problems(shape).filter(|p| in_keys || p.case.pruning == Pruning::Full) {
            problem.case.sight = Sight::Fixed(Visible::Causal);
            let (clean, _) = problem.solve(&cpus());
            let cache = if in_keys { &mut problem.keys } else { &mut problem.values };
            cache.set_row(31, 0, |_| f32::NAN);
            let (output, _) = problem.solve(&cpus());
            let (earlier, later) = output.split_at(shape.floats() / 6 * 4);
            assert_same_bits(earlier, &clean[..earlier.len()], in_keys);
            assert!(later.iter().all(|value| value.is_nan()));
        }
    }
}

#[test]
fn a_bad_query_value_spoils_its_own_head_and_no_other() {
    for poison in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e35] {
        for mut problem in problems(SHAPE) {
            let (clean, _) = problem.solve(&cpus());
            problem.queries[5] = poison;
            let (output, _) = problem.solve(&cpus());
            assert!(output[..48].iter().all(|value| value.is_nan()));
            assert_same_bits(&output[48..], &clean[48..], poison);
        }
    }
}

#[test]
fn a_weight_that_would_be_subnormal_changes_nothing() {
    for mut problem in problems(Shape { positions: 2, ..SHAPE }) {
        set_scores(&mut problem, 0.0, &[[0.0, 0.0], [0.0, -90.0]]);
        assert_same_bits(&problem.solve(&cpus()).0, &v_row_for_both_heads(&problem, 0), "");
    }
}

#[test]
fn a_key_exactly_at_the_threshold_is_kept_in_every_lane() {
    for (gap, kept) in [(-27.5, 33), (-27.515_625, 1)] {
        for mut problem in problems(SHAPE) {
            // This is the one EPS whose cut is a round number.
            problem.case.pruning = Pruning::Threshold(0.0);
            let mut scores = [[0.0, gap]; 33];
            scores[32] = [0.0; 2];
            set_scores(&mut problem, 0.0, &scores);
            assert_eq!(problem.solve(&cpus()).1.kept, 2 * kept);
        }
    }
}

#[test]
fn scores_near_minus_1e5_make_a_proper_softmax() {
    for mut problem in problems(Shape { positions: 3, ..SHAPE }) {
        set_scores(&mut problem, 1000.0, &[[-100.0, 0.0], [-100.0, 1.0], [-100.0, -1.0]]);
        (0..3).for_each(|key| problem.values.set_row(key, 0, |column| f32::from(column == key)));
        let (output, _) = problem.solve(&cpus());
        for (actual, expected) in output.iter().zip([0.244_728, 0.665_241, 0.090_031]) {
            assert!((actual - expected).abs() < 1e-4, "{actual} is not {expected}");
        }
    }
}

/// A lone key passes its V row through, which shows each tier's widening on its own.
#[test]
fn every_f16_value_is_read_exactly() {
    let shape =
        Shape { kv_heads: 256, group: 1, head_size: 256, value_size: 256, positions: 1, batch: 1 };
    let mut problem = Problem::new(plain(shape, Element::F16, 3.0));
    let value = |index: usize| half::f16::from_bits(index as u16).to_f32();
    (0..256).for_each(|head| problem.values.set_row(0, head, |column| value(head * 256 + column)));
    let expected: Vec<_> = (0..1 << 16).map(|index| value(index) + 0.0).collect();
    assert_same_bits(&problem.solve(&cpus()).0, &expected, "");
}

#[test]
fn caches_and_scratch_may_start_at_any_byte() {
    for element in [Element::F16, Element::F32] {
        let case = plain(SHAPE, element, 3.0);
        let expected = Problem::new(case).reference();
        for edge in (0..16).flat_map(|offset| [Edge::Start(offset), Edge::End(offset)]) {
            assert_eq!(Problem::on(case, Guard::at(edge)).solve(&cpus()), expected);
        }
    }
}

#[test]
fn a_sink_takes_its_share_and_gives_nothing() {
    let shape = Shape { positions: 1, ..SHAPE };
    for (sink, share) in
        [(HIDDEN, 1.0), (0.0, 0.5), (200.0, 0.0), (f32::INFINITY, f32::NAN), (f32::NAN, f32::NAN)]
    {
        let mut problem = Problem::new(Case { sinks: true, ..plain(shape, Element::F16, 1.0) });
        problem.queries.fill(0.0);
        problem.sinks.copy_from_slice(&[sink, HIDDEN]);
        let mut expected = v_row_for_both_heads(&problem, 0);
        expected[..shape.value_size].iter_mut().for_each(|value| *value = *value * share + 0.0);
        assert_same_bits(&problem.solve(&cpus()).0, &expected, sink);
    }
}

/// Two products of -128 and -127 just fit in 16 bits.
#[test]
fn the_extreme_levels_of_q8_0_keys_do_not_wrap() {
    let shape = Shape { head_size: 32, value_size: 32, positions: 2, ..SHAPE };
    let mut problem = Problem::zeroed(Case { scale: Some(1.0), ..Case::new(shape, Element::Q8_0) });
    problem.queries.fill(-1.0 / 4096.0);
    problem.keys.bytes[..34].fill(0x80);
    problem.keys.bytes[..2].copy_from_slice(&half::f16::ONE.to_le_bytes());
    problem.values.set_row(0, 0, |_| 127.0);
    for value in problem.solve(&cpus()).0 {
        assert!((value / 127.0 - 0.731_059).abs() < 1e-5, "{value}");
    }
}
