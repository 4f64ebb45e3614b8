//! The gated delta rule on every tier that runs here. `support` lists the variables that steer the suite.

mod support;

use lowbit::Cpu;
use lowbit::deltanet::{DeltaNet, Grouping, Inputs};
use lowbit_vectors::deltanet::Loaded;
use lowbit_vectors::{DeltaNet as Case, Engine, Run, UNWRITTEN};
use support::guarded::{Guard, TIGHT};
use support::{assert_refused, assert_same_bits, cpus, cpus_for_large_cases, drawn, for_all};

type Problem = Loaded<Guard>;

fn ran(case: Case, engine: Engine, guard: &Guard, change: impl Fn(&mut Problem)) -> Problem {
    let mut problem = case.load(engine, guard).unwrap();
    change(&mut problem);
    problem.run(guard).unwrap();
    problem
}

/// The reference's run, after checking that the tiers leave the same output and the same state.
#[track_caller]
fn solve(case: Case, guard: &Guard, change: impl Fn(&mut Problem)) -> Problem {
    let expected = ran(case, Engine::Reference, guard, &change);
    for cpu in cpus_for_large_cases() {
        let actual = ran(case, Engine::Tier(cpu), guard, &change);
        assert_same_bits(actual.output(), expected.output(), cpu.tier());
        assert_same_bits(&actual.state, &expected.state, cpu.tier());
    }
    expected
}

#[test]
fn every_tier_gives_the_bits_of_the_reference() {
    for_all(200, (drawn(Case::random), Guard::any()), |(case, guard)| {
        drop(solve(case, &guard, |_| ()))
    });
}

#[test]
fn tokens_give_the_same_bits_one_at_a_time() {
    let case = Case::new([2, 1], [32, 16], 19);
    let guard = &Guard::at(TIGHT);
    let (whole, mut p) = (solve(case, guard, |_| ()), case.load(Engine::Reference, guard).unwrap());
    for (token, cpu) in (0..case.tokens).zip(cpus().into_iter().cycle()) {
        let [query, key, value, expected] =
            [&*p.queries, &p.keys, &p.values, whole.output()].map(|all| &all[32 * token..][..32]);
        let inputs = Inputs::new(
            query,
            key,
            value,
            &p.log_decays[2 * token..][..2],
            &p.betas[2 * token..][..2],
        );
        let (layer, mut output) = (case.on(cpu).unwrap(), [UNWRITTEN; 32]);
        layer.run(&inputs, &mut p.state, &mut output, &mut vec![0; layer.scratch_bytes()]).unwrap();
        assert_same_bits(&output, expected, token);
    }
    assert_same_bits(&p.state, &whole.state, "the state");
}

/// The recurrence as it is published, in f64: the outputs, and the last state.
fn exact(case: Case, p: &Problem) -> (Vec<f64>, Vec<f64>) {
    let Case { heads, key_heads, key_size: size, value_size, .. } = case;
    let (mut output, mut state) = (vec![], Vec::from_iter(p.state.iter().copied().map(f64::from)));
    let dot = |a: &[f64], b: &[f32]| a.iter().zip(b).map(|(a, &b)| a * f64::from(b)).sum::<f64>();
    for (index, &beta) in p.betas.iter().enumerate() {
        let (token, head) = (index / heads, index % heads);
        let key_head = if case.grouping == Grouping::Tiled {
            head % key_heads
        } else {
            head * key_heads / heads
        };
        let [query, key] =
            [&p.queries, &p.keys].map(|all| &all[(token * key_heads + key_head) * size..][..size]);
        let log =
            |column| p.log_decays[if case.per_channel { index * size + column } else { index }];
        let decays = Vec::from_iter((0..size).map(|column| f64::from(log(column)).exp()));
        let rows = state[head * value_size * size..].chunks_mut(size);
        for (row, &value) in rows.zip(&p.values[index * value_size..][..value_size]) {
            row.iter_mut().zip(&decays).for_each(|(cell, decay)| *cell *= decay);
            let delta = f64::from(beta) * (f64::from(value) - dot(row, key));
            row.iter_mut().zip(key).for_each(|(cell, &key)| *cell += delta * f64::from(key));
            output.push(dot(row, query) / (size as f64).sqrt());
        }
    }
    (output, state)
}

fn assert_close(case: Case, guard: &Guard) {
    let (output, state) = exact(case, &case.load(Engine::Reference, guard).unwrap());
    let actual = ran(case, Engine::Tier(*cpus().last().unwrap()), guard, |_| ());
    // The last outputs alone, so that a drift is not averaged away.
    let late = output.len().saturating_sub(1000);
    for (actual, expected) in [(&actual.output()[late..], &output[late..]), (&actual.state, &state)]
    {
        let error: f64 =
            actual.iter().zip(expected).map(|(&a, e)| (f64::from(a) - e).powi(2)).sum();
        let error = error / expected.iter().map(|e| e * e).sum::<f64>();
        assert!(error < 1e-12, "{case:?}: {error}");
    }
}

#[test]
fn ten_thousand_steps_do_not_drift_from_the_recurrence() {
    for (per_channel, forgetting) in [(false, 0.0), (true, 0.001)] {
        let case = Case { per_channel, forgetting, ..Case::new([1, 1], [16, 16], 10_000) };
        assert_close(case, &Guard::at(TIGHT));
    }
}

#[test]
fn grouped_heads_of_a_model_s_size_follow_the_recurrence() {
    for (grouping, per_channel) in [(Grouping::Tiled, false), (Grouping::Adjacent, true)] {
        let case = Case { grouping, per_channel, ..Case::new([4, 2], [128, 48], 20) };
        assert_close(case, &Guard::at(TIGHT));
    }
}

/// On its way, the state passes the sizes that ARMv7 would flush.
#[test]
fn a_state_that_gets_nothing_new_decays_to_exactly_zero() {
    let (guard, fading) = (&Guard::at(TIGHT), |problem: &mut Problem| {
        problem.values.fill(0.0);
        problem.log_decays.fill(-0.5);
    });
    let problem = solve(Case::new([1, 1], [32, 16], 200), guard, fading);
    assert!(problem.state.iter().all(|&cell| cell == 0.0));
    assert!(problem.output().iter().any(|value| (1e-22..1e-18).contains(value)));
    assert!(!problem.output().iter().any(|value| value.is_subnormal()));
}

#[test]
fn a_nan_or_a_huge_decay_stays_in_its_head() {
    for log_decay in [f32::NAN, 41.0] {
        let spoil = |problem: &mut Problem| problem.log_decays[1] = log_decay;
        let problem = solve(Case::new([2, 1], [16, 16], 3), &Guard::at(TIGHT), spoil);
        for (index, value) in problem.output().iter().enumerate() {
            assert_eq!(value.is_nan(), index / 16 % 2 == 1);
        }
    }
}

#[test]
fn the_grouping_must_be_stated_where_the_two_differ() {
    for (heads, key_heads) in [(1, 1), (4, 1), (4, 4), (4, 2), (6, 3)] {
        let layer = DeltaNet::new(Cpu::detect(), heads, key_heads, 16, 16).unwrap();
        let keys = Vec::from_iter((0..16 * key_heads).map(|at| at as f32));
        let (values, betas) = (vec![1.0; 16 * heads], vec![0.5; heads]);
        let [unstated, tiled, adjacent] = [None, Some(Grouping::Tiled), Some(Grouping::Adjacent)]
            .map(|grouping| {
                let mut inputs = Inputs::new(&keys, &keys, &values, &betas, &betas);
                inputs.grouping = grouping.unwrap_or(inputs.grouping);
                let (mut state, mut output) =
                    (vec![0.0; layer.state_len()], vec![0.0; values.len()]);
                let scratch = &mut vec![0; layer.scratch_bytes()];
                layer.run(&inputs, &mut state, &mut output, scratch).map(|()| output)
            });
        if tiled == adjacent {
            assert_eq!(unstated.unwrap(), tiled.unwrap());
        } else {
            assert!(unstated.unwrap_err().to_string().contains("grouping"));
        }
    }
}

#[test]
fn what_does_not_fit_is_refused_before_anything_is_written() {
    for [heads, key_heads, key, value] in [
        [0, 1, 16, 16],
        [2, 0, 16, 16],
        [3, 2, 16, 16],
        [1, 1, 0, 16],
        [1, 1, 16, 24],
        [1, 1, 528, 16],
    ] {
        assert_refused!(DeltaNet::new(Cpu::SCALAR, heads, key_heads, key, value), Invalid);
    }
    assert_refused!(DeltaNet::new(Cpu::SCALAR, usize::MAX / 64, 1, 16, 16), Overflow);

    static ONES: [f32; 64] = [1.0; _];
    let layer = DeltaNet::new(Cpu::detect(), 1, 1, 16, 16).unwrap();
    let good = [256, 32, layer.scratch_bytes()];
    let attempt = |[state, output, scratch]: [usize; 3], change: fn(&mut Inputs<'static>)| {
        let mut inputs = Inputs::new(&ONES[..32], &ONES[..32], &ONES[..32], &ONES[..2], &ONES[..2]);
        change(&mut inputs);
        let (mut state, mut output) = (vec![UNWRITTEN; state], vec![UNWRITTEN; output]);
        let result = layer.run(&inputs, &mut state, &mut output, &mut vec![0; scratch]);
        assert!(state.iter().chain(&output).all(|&value| (value == UNWRITTEN) == result.is_err()));
        result
    };
    assert_eq!(attempt(good, |_| ()), Ok(()));
    assert_refused!(attempt([255, 32, good[2]], |_| ()), Length);
    assert_refused!(attempt([256, 48, good[2]], |_| ()), Length);
    assert_refused!(attempt([256, 32, good[2] - 1], |_| ()), TooSmall);
    assert_refused!(attempt(good, |inputs| inputs.keys = &ONES), Length);
    assert_refused!(attempt(good, |inputs| inputs.log_decays = &ONES[..16]), Length);
    assert_refused!(attempt(good, |inputs| inputs.token_strides = Some([16, 17, 16])), TooSmall);
    assert_refused!(attempt(good, |inputs| inputs.token_strides = Some([usize::MAX; 3])), Overflow);
    assert_refused!(attempt(good, |inputs| inputs.scale = Some(f32::NAN)), Invalid);
}
