//! Mixtures of experts on every tier of this CPU. `support` lists the variables that steer it.

#[path = "../support/mod.rs"]
mod support;

mod floats;
mod routing;
mod slots;

use lowbit::experts::{Choice, SlotCache};
use lowbit_vectors::{Engine, Experts, Run};

use support::guarded::Guard;
use support::{assert_same_bits, cpus, drawn, for_all};

fn cache(experts: usize, slots: usize) -> SlotCache<Vec<u8>> {
    let bytes = SlotCache::storage_bytes(experts, slots).unwrap();
    SlotCache::new(experts, slots, vec![0xa5; bytes]).unwrap()
}

fn choices(experts: &[u32]) -> Vec<Choice> {
    experts.iter().map(|&expert| Choice { expert, weight: 1.0 }).collect()
}

fn assert_tiers_match_the_reference(case: Experts, guard: &Guard) {
    let results = |engine| {
        let (mut loaded, mut choices) = (case.load(engine, guard).unwrap(), Vec::new());
        loaded.run(guard).unwrap();
        loaded.rest(&mut |word| choices.push(word));
        (loaded.output().to_vec(), choices)
    };
    let (logits, choices) = results(Engine::Reference);
    for cpu in cpus() {
        let found = results(Engine::Tier(cpu));
        assert_same_bits(&found.0, &logits, cpu.tier());
        assert_eq!(found.1, choices, "{}", cpu.tier());
    }
}

#[test]
fn every_tier_gives_the_logits_and_the_choices_of_the_reference() {
    for_all(400, (drawn(Experts::random), Guard::any()), |(case, guard)| {
        assert_tiers_match_the_reference(case, &guard);
    });
}
