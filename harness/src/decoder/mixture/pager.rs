//! Keeps some of each layer's experts in slots, and reads the others when they are chosen.
//!
//! It only ever waits for a read, and never asks whether one has ended, so even its counts are the same
//! in every run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use lowbit::experts::{Choice, Content, GuessRecord, Lease, SlotCache};

use super::Traffic;
use super::readers::{Pending, Readers, Request};
use super::workers::{Batch, Task};
use crate::decoder::Profile;
use crate::host::ensure_room;
use crate::model::{EmptySlot, Experts, FeedForward, FullSlot, MixtureShape, Model, PagedExperts};

#[derive(Debug)]
pub struct Pager {
    layers: Vec<Slots>,
    readers: Readers,
}

/// One layer's.
#[derive(Debug)]
struct Slots {
    experts: Arc<PagedExperts>,
    cache: SlotCache<Vec<u8>>,
    slots: Vec<Slot>,
    /// What the layer before guessed that this one would choose, until it has chosen.
    guessed: Vec<Choice>,
    record: GuessRecord,
}

#[derive(Debug, Default)]
enum Slot {
    Empty(EmptySlot),
    Reading(Pending),
    Full(FullSlot),
    /// Its memory went with a read that failed.
    #[default]
    Lost,
}

impl Pager {
    /// Takes the memory of all the slots now, so that a run cannot fail for want of it later.
    pub fn new(model: &Model, shape: MixtureShape, count: usize) -> Result<Self> {
        let paged = model.layers.iter().filter_map(|layer| match &layer.ffn {
            FeedForward::Mixture { experts: Experts::Paged(experts), .. } => Some(experts),
            _ => None,
        });
        let bytes: u64 = paged.clone().map(|experts| experts.slot_bytes()).sum();
        ensure_room(&format!("--expert-slots {count}"), bytes.saturating_mul(count as u64))?;
        let slots = |experts: &Arc<PagedExperts>| {
            let storage = vec![0; SlotCache::storage_bytes(shape.experts, count)?];
            Ok(Slots {
                experts: Arc::clone(experts),
                cache: SlotCache::new(shape.experts, count, storage)?,
                slots: (0..count)
                    .map(|_| experts.new_slot().map(Slot::Empty))
                    .collect::<Result<_>>()?,
                guessed: Vec::new(),
                record: GuessRecord::default(),
            })
        };
        Ok(Self { layers: paged.map(slots).collect::<Result<_>>()?, readers: Readers::new()? })
    }

    pub fn cache(&mut self, layer: usize) -> &mut SlotCache<Vec<u8>> {
        &mut self.layers[layer].cache
    }

    /// Compares a layer's guesses with what it has `chosen`, and waits for their reads, so that the slots
    /// of wrong ones can be used again. A read that failed is no error yet: if its expert is needed, it
    /// is read a second time.
    pub fn settle(&mut self, layer: usize, chosen: &[Choice], profile: &mut Profile) {
        let (start, slots) = (Instant::now(), &mut self.layers[layer]);
        slots.record.update(&std::mem::take(&mut slots.guessed), chosen);
        (0..slots.slots.len()).for_each(|slot| drop(slots.wait(slot)));
        profile.record("expert reads", None, start);
    }

    /// Runs a settled layer's `tasks` while their experts arrive. Once all their reads have begun, it
    /// begins those of the surest experts that the next layer is `likely` to choose.
    pub fn run(
        &mut self,
        layer: usize,
        tasks: Vec<Task<'_>>,
        mut likely: Vec<Choice>,
        batch: &mut Batch<'_>,
        traffic: &mut Traffic,
        profile: &mut Profile,
    ) -> Result<()> {
        let (own, later) = self.layers[layer..].split_first_mut().context("no such layer")?;
        let (mut tasks, mut held) = (tasks.into_iter().peekable(), VecDeque::new());
        let mut serve = || loop {
            while let Some(task) = tasks.peek()
                && let Some(lease) = own.cache.acquire(task.expert)?
            {
                let expert = task.expert;
                held.extend(tasks.next().map(|task| (lease, task)));
                if lease.content == Content::Missing {
                    traffic.misses += 1;
                    own.begin_read(expert, lease.slot, &self.readers, traffic)?;
                } else {
                    traffic.hits += 1;
                }
            }
            let are_all_held = tasks.peek().is_none();
            if let Some(next) = later.first_mut().filter(|_| are_all_held && !likely.is_empty()) {
                next.prefetch(std::mem::take(&mut likely), &self.readers, traffic)?;
            }
            if held.is_empty() {
                ensure!(are_all_held, "every slot of layer {layer} is held");
                return Ok(());
            }
            // First those that need no read. Then, while others want a slot, half of the rest, so that
            // the disk goes on with the other half.
            let count =
                match held.iter().take_while(|held| held.0.content == Content::Ready).count() {
                    0 if are_all_held => held.len(),
                    0 => held.len().div_ceil(2),
                    ready => ready,
                };
            own.run(held.drain(..count).collect(), batch, profile)?;
        };
        let result = serve();
        held.iter().try_for_each(|(lease, _)| own.cache.release(lease.slot))?;
        result
    }
}

impl Slots {
    /// Runs the tasks together, and ends their leases whatever happens.
    fn run(
        &mut self,
        wave: Vec<(Lease, Task<'_>)>,
        batch: &mut Batch<'_>,
        profile: &mut Profile,
    ) -> Result<()> {
        let (start, slots) = (Instant::now(), Vec::from_iter(wave.iter().map(|held| held.0.slot)));
        let result = slots.iter().try_for_each(|&slot| self.wait(slot)).and_then(|()| {
            profile.record("expert reads", None, start);
            let wave = wave.into_iter().map(|(lease, task)| match &self.slots[lease.slot] {
                Slot::Full(full) => Ok((full.weights()?, task)),
                _ => bail!("expert {} is not in its slot", task.expert),
            });
            batch.run(wave.collect::<Result<_>>()?, profile)
        });
        slots.into_iter().try_for_each(|slot| self.cache.release(slot))?;
        result
    }

    fn prefetch(
        &mut self,
        likely: Vec<Choice>,
        readers: &Readers,
        traffic: &mut Traffic,
    ) -> Result<()> {
        // A doubtful guess is not worth a read, but naming a resident one keeps it in its slot.
        let (sure, doubtful) = likely.split_at(self.record.trusted().min(likely.len()));
        let kept = doubtful.iter().filter(|choice| self.cache.is_resident(choice.expert));
        let hinted = Vec::from_iter(sure.iter().chain(kept).copied());
        self.guessed = likely;
        while let Some(read) = self.cache.hint(&hinted)? {
            traffic.prefetches += 1;
            self.begin_read(read.expert, read.slot, readers, traffic)?;
        }
        Ok(())
    }

    fn begin_read(
        &mut self,
        expert: u32,
        slot: usize,
        readers: &Readers,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let memory = match std::mem::take(&mut self.slots[slot]) {
            Slot::Empty(memory) => Ok(memory),
            Slot::Full(full) => Ok(full.emptied()),
            Slot::Reading(_) | Slot::Lost => self.experts.new_slot(),
        };
        let memory = memory.inspect_err(|_| _ = self.cache.finish_read(slot, false))?;
        let request = Request { experts: Arc::clone(&self.experts), expert, memory };
        self.slots[slot] = Slot::Reading(readers.begin(request));
        traffic.bytes_read += self.experts.stored_bytes(expert)?;
        Ok(())
    }

    /// Waits for the read into `slot`, if there is one.
    fn wait(&mut self, slot: usize) -> Result<()> {
        self.slots[slot] = match std::mem::take(&mut self.slots[slot]) {
            Slot::Reading(pending) => {
                let read = pending.wait();
                self.cache.finish_read(slot, read.is_ok())?;
                Slot::Full(read?)
            }
            other => other,
        };
        Ok(())
    }
}
