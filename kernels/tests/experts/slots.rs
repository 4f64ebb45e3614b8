//! The slot cache and grouping, driven by a runtime whose reads end late, out of order or badly.

use std::collections::{BTreeSet, VecDeque};

use lowbit::experts::{Choice, Content, GuessRecord, SlotCache, group};
use lowbit_vectors::Rng;

use crate::support::{assert_refused, drawn, for_all};
use crate::{cache, choices};

struct Runtime {
    cache: SlotCache<Vec<u8>>,
    /// The expert whose weights each slot really has.
    memory: Vec<Option<u32>>,
    /// The slot and the expert of each read under way.
    reading: Vec<(usize, u32)>,
    rng: Rng,
}

impl Runtime {
    fn new(experts: usize, slots: usize, seed: u64) -> Self {
        let (cache, memory) = (cache(experts, slots), vec![None; slots]);
        Self { cache, memory, reading: Vec::new(), rng: Rng::new(seed) }
    }

    fn begin_read(&mut self, slot: usize, expert: u32) {
        assert!(self.reading.iter().all(|read| read.0 != slot), "two reads into one slot");
        assert!(!self.memory.contains(&Some(expert)), "a read of what is in memory");
        self.memory[slot] = None;
        self.reading.push((slot, expert));
    }

    fn finish_any_read(&mut self) {
        let (slot, expert) = self.reading.swap_remove(self.rng.below(self.reading.len()));
        self.memory[slot] = Some(expert);
        self.cache.finish_read(slot, true).unwrap();
    }

    fn hint(&mut self, likely: &[Choice]) {
        while let Some(read) = self.cache.hint(likely).unwrap() {
            assert!(likely.iter().all(|choice| self.memory[read.slot] != Some(choice.expert)));
            self.begin_read(read.slot, read.expert);
            if self.rng.one_in(4) {
                self.reading.pop();
                self.cache.finish_read(read.slot, false).unwrap();
            }
        }
    }

    /// Runs a batch, holding as many slots as it can, and gives the number of reads.
    fn run(&mut self, batch: &[Choice], used: usize) -> usize {
        batch.chunks(used).for_each(|token| _ = self.cache.record(token).unwrap());
        let mut order = vec![0; batch.len()];
        let groups = group(batch, Some(self.cache.view()), &mut order).unwrap();
        let mut seen = Vec::from_iter(groups.clone().flat_map(|(expert, picks)| {
            assert!(picks.is_sorted() && picks.iter().all(|&i| batch[i as usize].expert == expert));
            picks.iter().copied()
        }));
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..batch.len() as u32));

        let (mut waiting, mut held) = (VecDeque::from_iter(groups.map(|g| g.0)), VecDeque::new());
        let is_there = |e| self.memory.contains(&Some(e)) || self.reading.iter().any(|r| r.1 == e);
        let absent = BTreeSet::from_iter(batch.iter().map(|c| c.expert).filter(|&e| !is_there(e)));
        let mut reads = 0;
        while !waiting.is_empty() || !held.is_empty() {
            if let Some(lease) = waiting.front().and_then(|&e| self.cache.acquire(e).unwrap()) {
                let expert = waiting.pop_front().unwrap();
                match lease.content {
                    Content::Ready => assert_eq!(self.memory[lease.slot], Some(expert)),
                    Content::Reading => assert!(self.reading.contains(&(lease.slot, expert))),
                    Content::Missing => {
                        assert!(held.iter().all(|&(slot, _)| slot != lease.slot), "evicted in use");
                        self.begin_read(lease.slot, expert);
                        reads += 1;
                    }
                }
                held.push_back((lease.slot, expert));
            } else if held.front().is_some_and(|&(slot, e)| self.memory[slot] == Some(e)) {
                self.cache.release(held.pop_front().unwrap().0).unwrap();
            } else {
                self.finish_any_read();
            }
        }
        assert_eq!(reads, absent.len(), "each absent expert is read once, and no other");
        reads
    }
}

fn residents(cache: &SlotCache<Vec<u8>>) -> Vec<u32> {
    (0..cache.experts() as u32).filter(|&expert| cache.is_resident(expert)).collect()
}

/// The choices of `tokens` tokens, in which low experts are the more frequent.
fn draw(rng: &mut Rng, experts: usize, used: usize, tokens: usize) -> Vec<Choice> {
    let token = |_| {
        let mut left = Vec::from_iter(0..experts as u32);
        let take = |_| left.remove(rng.below(left.len()).min(rng.below(left.len())));
        choices(&Vec::from_iter((0..used).map(take)))
    };
    (0..tokens).flat_map(token).collect()
}

#[test]
fn the_resident_set_ignores_batches_hints_and_timing() {
    for_all(100, drawn(|rng| rng.clone()), |mut rng| {
        let experts = rng.within(1..=20);
        let (slots, used) = (rng.within(1..=experts), rng.within(1..=experts.min(6)));
        let (mut runtime, mut plain) =
            (Runtime::new(experts, slots, rng.bits()), cache(experts, slots));
        for _ in 0..12 {
            let tokens = rng.pick(&[1, 1, 3, 9]);
            let batch = draw(&mut rng, experts, used, tokens);
            runtime.hint(&draw(&mut rng, experts, used, 1));
            runtime.run(&batch, used);
            batch.chunks(used).for_each(|token| _ = plain.record(token).unwrap());
            assert_eq!(residents(&runtime.cache), residents(&plain));
            assert!(residents(&plain).len() <= slots);
        }
    });
}

#[test]
fn token_by_token_the_slots_hold_the_resident_set() {
    let (rng, mut runtime, mut plain) = (&mut Rng::new(1), Runtime::new(32, 10, 2), cache(32, 10));
    for token in draw(rng, 32, 8, 200).chunks(8) {
        assert_eq!(runtime.run(token, 8), plain.record(token).unwrap());
    }
}

#[test]
fn frequency_outweighs_recency_until_it_has_decayed() {
    let mut cache = cache(4, 2);
    let mut after = |experts: &[u32]| {
        experts.iter().for_each(|&expert| _ = cache.record(&choices(&[expert])).unwrap());
        residents(&cache)
    };
    assert_eq!(after(&[0, 0, 0, 1, 2]), [0, 2]);
    assert_eq!(after(&[2; 40]), [0, 2]);
    // Three uses are now worth less than one that is new, but the forty are not.
    assert_eq!(after(&[1]), [1, 2]);
    assert_eq!(after(&[1; 14]), [1, 2]);
    assert_eq!(after(&[3]), [1, 3]);
}

#[test]
fn a_failed_read_leaves_no_stale_expert() {
    let mut cache = cache(2, 1);
    for (expert, succeeded) in [(0, true), (1, false), (1, false), (0, true)] {
        assert_eq!(cache.acquire(expert).unwrap().unwrap().content, Content::Missing);
        cache.finish_read(0, succeeded).unwrap();
        assert_eq!(cache.acquire(1 - expert), Ok(None));
        cache.release(0).unwrap();
    }
    assert_eq!(cache.acquire(0).unwrap().unwrap().content, Content::Ready);
}

#[test]
fn misuse_is_refused() {
    for (experts, slots) in [(0, 0), (4, 0), (4, 5), (usize::MAX, 1)] {
        assert_refused!(SlotCache::storage_bytes(experts, slots), Invalid);
    }
    assert_refused!(SlotCache::new(4, 2, [0; 47]), TooSmall);
    let (mut cache, stray) = (cache(4, 2), choices(&[0, 4]));
    assert_refused!(cache.record(&stray), OutOfRange);
    assert_refused!(cache.hint(&stray), OutOfRange);
    assert_refused!(cache.acquire(4), OutOfRange);
    assert_refused!(cache.release(2), OutOfRange);
    assert_refused!(cache.release(0), Invalid);
    assert_refused!(cache.finish_read(0, true), Invalid);
    assert_refused!(group(&stray, Some(cache.view()), &mut [0; 2]), OutOfRange);
    assert_refused!(group(&stray, None, &mut [0; 3]), Length);
    assert_eq!(residents(&cache), []);
}

#[test]
fn a_guess_is_trusted_only_while_its_rank_is_nearly_always_right() {
    let choices = |experts: [u32; 3]| experts.map(|expert| Choice { expert, weight: 0.0 });
    // The tokens, of 1,000, for which the second guess is trusted, if it is wrong once in each `period`.
    let trusted_tokens = |record: &mut GuessRecord, period: u32| {
        let is_trusted = |token: &u32| {
            let second = if token.is_multiple_of(period) { 9 } else { 1 };
            record.update(&choices([0, second, 2]), &choices([2, 1, 0]));
            assert!(record.trusted() >= 1);
            record.trusted() > 1
        };
        (0..1000).filter(is_trusted).count()
    };
    let record = &mut GuessRecord::default();
    assert!((950..1000).contains(&trusted_tokens(record, 40)));
    assert_eq!(trusted_tokens(record, 40), 1000);
    assert!(trusted_tokens(record, 10) < 20);
    assert_eq!(trusted_tokens(record, 10), 0);
    assert_eq!(trusted_tokens(record, 1), 0);
    assert!(trusted_tokens(record, 100) > 850);
}
