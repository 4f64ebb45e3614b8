//! Choices and weights worked out from the definitions.

use lowbit::Cpu;
use lowbit::experts::{Choice, Router, Scoring, SlotCache};

use crate::support::assert_refused;
use crate::{cache, choices};

#[track_caller]
fn assert_routes(
    router: Router<'_>,
    logits: &[f32],
    cache: Option<SlotCache<&[u8]>>,
    expected: &[(u32, f32)],
) {
    let mut found = vec![Choice::default(); router.used];
    router.route(Cpu::detect(), &mut logits.to_vec(), cache, &mut found).unwrap();
    let is_near = |(found, &(expert, weight)): (&Choice, &(u32, f32))| {
        found.expert == expert && (found.weight - weight).abs() < 1e-6
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_near), "{found:?}");
}

/// The logit whose sigmoid is `score`.
fn logit(score: f32) -> f32 {
    (score / (1.0 - score)).ln()
}

#[test]
fn a_softmax_is_over_all_experts_and_normalizing_is_over_the_chosen() {
    let (mut router, logits) = (Router::new(4, 2), [1.0, 4.0, 2.0, 3.0].map(f32::ln));
    assert_routes(router, &logits, None, &[(1, 0.4), (3, 0.3)]);
    (router.normalize, router.scale) = (true, 3.5);
    assert_routes(router, &logits, None, &[(1, 2.0), (3, 1.5)]);
    assert_routes(router, &[-3e38, -3e38, 3e38, 0.0], None, &[(2, 3.5), (0, 0.0)]);
}

#[test]
fn the_lowest_index_wins_a_tie() {
    assert_routes(Router::new(5, 2), &[0.0; 5], None, &[(0, 0.2), (1, 0.2)]);
    let mut router = Router::new(6, 1);
    (router.scoring, router.groups, router.normalize) = (Scoring::Sigmoid, 3, true);
    assert_routes(router, &[0.0, 0.0, 1.0, 2.0, 2.0, 1.0], None, &[(3, 1.0)]);
    assert_routes(router, &[-1e3; 6], None, &[(0, 0.0)]);
}

#[test]
fn biases_change_the_choice_and_never_the_weights() {
    let (mut router, logits) = (Router::new(4, 2), [0.5, 0.6, 0.7, 0.8].map(logit));
    (router.scoring, router.selection_bias) = (Scoring::Sigmoid, &[0.25, 0.0, 0.0, 0.0]);
    assert_routes(router, &logits, None, &[(3, 0.8), (0, 0.5)]);
    let mut cache = cache(4, 2);
    cache.record(&choices(&[1])).unwrap();
    assert_routes(router, &logits, Some(cache.view()), &[(3, 0.8), (0, 0.5)]);
    router.resident_bias = 0.3;
    assert_routes(router, &logits, Some(cache.view()), &[(1, 0.6), (3, 0.8)]);
}

#[test]
fn a_group_ranks_by_its_two_best() {
    let mut router = Router::new(9, 3);
    (router.scoring, router.groups, router.groups_used) = (Scoring::Sigmoid, 3, 2);
    let logits = [0.9, 0.1, 0.1, 0.5, 0.55, 0.01, 0.01, 0.6, 0.7].map(logit);
    assert_routes(router, &logits, None, &[(8, 0.7), (7, 0.6), (4, 0.55)]);
}

#[test]
fn a_refused_call_writes_nothing() {
    let route = |change: fn(&mut Router<'_>), last: f32, cache| {
        let (mut router, mut logits, mut found) =
            (Router::new(4, 2), [1.0, 2.0, 3.0, last], choices(&[9, 9]));
        change(&mut router);
        let result = router.route(Cpu::detect(), &mut logits, cache, &mut found);
        assert_eq!((logits[0], found), (1.0, choices(&[9, 9])));
        result
    };
    assert_refused!(route(|_| {}, f32::NAN, None), Invalid);
    assert_refused!(route(|_| {}, f32::INFINITY, None), Invalid);
    assert_refused!(route(|router| router.experts = 5, 0.0, None), Length);
    assert_refused!(route(|router| router.used = 1, 0.0, None), Length);
    assert_refused!(route(|router| router.used = 0, 0.0, None), Invalid);
    assert_refused!(route(|router| router.groups = 0, 0.0, None), Invalid);
    assert_refused!(route(|router| router.groups = 3, 0.0, None), Invalid);
    assert_refused!(route(|router| router.groups = 4, 0.0, None), Invalid);
    assert_refused!(route(|router| router.groups_used = 2, 0.0, None), Invalid);
    assert_refused!(route(|router| router.selection_bias = &[0.0], 0.0, None), Length);
    assert_refused!(route(|router| router.resident_bias = f32::NAN, 0.0, None), Invalid);
    let other = cache(5, 1);
    assert_refused!(route(|_| {}, 0.0, Some(other.view())), Invalid);
}
