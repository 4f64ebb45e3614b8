//! The operators on every tier that runs here. `support` lists the variables that steer the suite.

mod functions;
mod rope;
mod rows;
#[path = "../support/mod.rs"]
mod support;

use lowbit::Cpu;
use lowbit_vectors::ops::Operator;
use lowbit_vectors::{Engine, Ops, Run};
use support::guarded::{Edge, Guard, Guarded};
use support::{assert_same_bits, cpus, cpus_for_large_cases, drawn, for_all};

/// What `function` makes of `values`, after checking that every tier agrees.
#[track_caller]
fn on_every_tier(values: &[f32], function: impl Fn(Cpu, &mut [f32])) -> Vec<f32> {
    let mut expected = values.to_vec();
    function(Cpu::SCALAR, &mut expected);
    for cpu in cpus().into_iter().skip(1) {
        let mut actual = Guarded::copy_of(values, Edge::End(0));
        function(cpu, &mut actual);
        assert_same_bits(&actual, &expected, cpu.tier());
    }
    expected
}

fn assert_tiers_match_the_reference(case: Ops, guard: &Guard) {
    let output = |engine| {
        let mut loaded = case.load(engine, guard).unwrap();
        loaded.run(guard).unwrap();
        loaded.output().to_vec()
    };
    let expected = output(Engine::Reference);
    for cpu in cpus_for_large_cases() {
        assert_same_bits(&output(Engine::Tier(cpu)), &expected, cpu.tier());
    }
}

#[test]
fn every_tier_gives_the_bits_of_the_reference() {
    for (_, operator) in Operator::NAMED {
        for_all(60, (drawn(|rng| Ops::random_of(operator, rng)), Guard::any()), |(case, guard)| {
            assert_tiers_match_the_reference(case, &guard);
        });
    }
    // These also make a gate of every function.
    for_all(400, (drawn(Ops::random), Guard::any()), |(case, guard)| {
        assert_tiers_match_the_reference(case, &guard)
    });
}
