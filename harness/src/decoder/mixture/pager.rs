//! Keeps some of each layer's experts in slots, and reads the others when they are chosen.
//!
//! It only ever waits for a read, and never asks whether one has ended, so even its counts are the same
//! in every run.
//!
//! An expert that is read on a guess goes to spare memory, and changes places with a slot's memory only once it
//! is chosen. Read straight into a slot, it would now and then push out an expert that is about to be chosen,
//! which costs more than the guess can save.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use lowbit::experts::{Choice, Content, GuessRecord, Lease, SlotCache};

use super::Traffic;
use super::readers::{Pending, READERS, Readers, Request};
use super::workers::{Batch, Task};
use crate::decoder::Profile;
use crate::host::ensure_room;
use crate::model::{EmptySlot, Experts, FeedForward, FullSlot, MixtureShape, Model, PagedExperts};

#[derive(Debug)]
pub struct Pager {
    layers: Vec<Slots>,
    readers: Readers,
    early: EarlyReads,
}

/// The experts of one layer that are being read on a guess, at most one for each reader.
#[derive(Debug, Default)]
struct EarlyReads {
    layer: usize,
    reads: Vec<(u32, Pending)>,
    spare: Vec<EmptySlot>,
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
        let layers = paged.map(slots).collect::<Result<_>>()?;
        Ok(Self { layers, readers: Readers::new()?, early: EarlyReads::default() })
    }

    pub fn cache(&mut self, layer: usize) -> &mut SlotCache<Vec<u8>> {
        &mut self.layers[layer].cache
    }

    /// Compares what was guessed for a layer with what it has `chosen`.
    pub fn judge_guesses(&mut self, layer: usize, chosen: &[Choice]) {
        let Slots { record, guessed, .. } = &mut self.layers[layer];
        record.update(&std::mem::take(guessed), chosen);
    }

    /// Runs a layer's `tasks` while their experts arrive. Once all their reads have begun, it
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
                if lease.content != Content::Missing {
                    traffic.hits += 1;
                } else if let Some(pending) = self.early.take(layer, expert) {
                    traffic.hits += 1;
                    self.early.spare.extend(own.vacate(lease.slot));
                    own.slots[lease.slot] = Slot::Reading(pending);
                } else {
                    traffic.misses += 1;
                    let memory = own.vacate(lease.slot);
                    let begun = own.begin_read(expert, memory, &self.readers, traffic);
                    let pending =
                        begun.inspect_err(|_| _ = own.cache.finish_read(lease.slot, false))?;
                    own.slots[lease.slot] = Slot::Reading(pending);
                }
            }
            let are_all_held = tasks.peek().is_none();
            if let Some(next) = later.first_mut().filter(|_| are_all_held && !likely.is_empty()) {
                next.guessed = std::mem::take(&mut likely);
                self.early.begin(layer + 1, next, &self.readers, traffic)?;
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
        // After a failure, the reads that are still under way must end before their slots can be used again.
        (0..own.slots.len()).for_each(|slot| drop(own.wait(slot)));
        held.iter().try_for_each(|(lease, _)| own.cache.release(lease.slot))?;
        result
    }
}

impl EarlyReads {
    /// Gives up the last guesses, and begins to read those of a layer's that are trusted and not resident.
    fn begin(
        &mut self,
        layer: usize,
        slots: &Slots,
        readers: &Readers,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let unused = self.reads.drain(..).filter_map(|(_, pending)| pending.wait().ok());
        self.spare.extend(unused.map(FullSlot::emptied));
        self.layer = layer;
        let trusted = slots.guessed.iter().take(slots.record.trusted()).map(|choice| choice.expert);
        for expert in trusted.filter(|&expert| !slots.cache.is_resident(expert)).take(READERS) {
            let fitting = self.spare.iter().position(|memory| slots.experts.fits(memory));
            let memory = fitting.map(|place| self.spare.swap_remove(place));
            self.reads.push((expert, slots.begin_read(expert, memory, readers, traffic)?));
            traffic.prefetches += 1;
        }
        Ok(())
    }

    fn take(&mut self, layer: usize, expert: u32) -> Option<Pending> {
        let place = self.reads.iter().position(|read| (self.layer, read.0) == (layer, expert))?;
        Some(self.reads.swap_remove(place).1)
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
                Slot::Full(full) => Ok((full.weights(), task)),
                _ => bail!("expert {} is not in its slot", task.expert),
            });
            batch.run(wave.collect::<Result<_>>()?, profile)
        });
        slots.into_iter().try_for_each(|slot| self.cache.release(slot))?;
        result
    }

    /// Takes the memory out of a slot that is to get another expert.
    fn vacate(&mut self, slot: usize) -> Option<EmptySlot> {
        match std::mem::take(&mut self.slots[slot]) {
            Slot::Empty(memory) => Some(memory),
            Slot::Full(full) => Some(full.emptied()),
            Slot::Reading(_) | Slot::Lost => None,
        }
    }

    /// Reads into new memory if none is given.
    fn begin_read(
        &self,
        expert: u32,
        memory: Option<EmptySlot>,
        readers: &Readers,
        traffic: &mut Traffic,
    ) -> Result<Pending> {
        let memory = memory.map_or_else(|| self.experts.new_slot(), Ok)?;
        traffic.bytes_read += self.experts.stored_bytes(expert)?;
        Ok(readers.begin(Request { experts: Arc::clone(&self.experts), expert, memory }))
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
