//! Which of a layer's experts to keep in memory, and where.

use core::fmt;

use super::{Choice, check_count, require};
use crate::error::{self, Result};

/// What a use adds to an expert's frequency. Each token takes a twentieth off, so a frequency stays
/// below 21 times this. Integers decay alike on every CPU.
const USE: u32 = 1 << 24;
const DECAY: u32 = 20;

/// The bookkeeping for one layer's slots, each of which holds one expert. The slots' memory is the
/// caller's, so its threads may fill some while they multiply by others.
///
/// It has two parts:
///
/// - **The resident set** follows from the choices that were [recorded](Self::record), and from nothing
///   else. It has up to one expert for each slot. A chosen expert joins it, and pushes out the member
///   with the lowest frequency, a count of uses that decays by 5% a token. The router's bias sees only
///   this, so its choices are the same for any batch size, hints and timing.
/// - **The slots** follow that set. A read takes a slot whose expert is outside it, or failing that
///   the least frequent, and never one that is held or being read.
///
/// The storage `B` is anything that lends bytes, at any alignment.
#[derive(Clone, Copy)]
pub struct SlotCache<B> {
    experts: usize,
    slots: usize,
    /// A record for each expert, then one for each slot.
    storage: B,
}

/// A slot that is held for an expert until it is [released](SlotCache::release).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// Where the expert is, or is to go.
    pub slot: usize,
    /// Whether it is there yet.
    pub content: Content,
}

/// What a leased slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The expert.
    Ready,
    /// Nothing yet: wait for the read that has begun.
    Reading,
    /// Nothing: read the expert, then call [`SlotCache::finish_read`].
    Missing,
}

/// A read to begin ahead of need, and to end with [`SlotCache::finish_read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prefetch {
    /// What to read.
    pub expert: u32,
    /// Where it goes.
    pub slot: usize,
}

/// The stored form of an [`Expert`] or a [`Slot`], which starts as zeros.
type Record = [u8; 8];
const FLAG: u32 = 1 << 31;

fn decode(record: Record) -> (bool, u32, Option<u32>) {
    let bits = u64::from_le_bytes(record);
    (bits as u32 & FLAG != 0, bits as u32 & !FLAG, ((bits >> 32) as u32).checked_sub(1))
}

fn encode(flag: bool, count: u32, index: Option<u32>) -> Record {
    let low = count.min(!FLAG) | if flag { FLAG } else { 0 };
    (u64::from(low) | index.map_or(0, |index| u64::from(index) + 1) << 32).to_le_bytes()
}

#[derive(Clone, Copy, Default)]
struct Expert {
    is_resident: bool,
    frequency: u32,
    slot: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    is_reading: bool,
    leases: u32,
    expert: Option<u32>,
}

impl SlotCache<()> {
    /// The storage that [`SlotCache::new`] needs: 8 bytes for each expert and each slot.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) unless there are 1 to
    /// [`MAX_EXPERTS`](super::MAX_EXPERTS) experts, and from one slot to one for each.
    pub fn storage_bytes(experts: usize, slots: usize) -> Result<usize> {
        check_count(experts)?;
        require((1..=experts).contains(&slots), "the slots must be 1 to one for each expert")?;
        Ok((experts + slots) * size_of::<Record>())
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> SlotCache<B> {
    /// A cache whose slots are all empty.
    ///
    /// # Errors
    ///
    /// As for [`SlotCache::storage_bytes`], and [`Error::TooSmall`](crate::Error::TooSmall) if `storage`
    /// is shorter than that.
    pub fn new(experts: usize, slots: usize, mut storage: B) -> Result<Self> {
        let (needed, bytes) = (SlotCache::storage_bytes(experts, slots)?, storage.as_mut());
        error::at_least("slot cache storage", bytes.len(), needed)?;
        bytes[..needed].fill(0);
        Ok(Self { experts, slots, storage })
    }

    /// Moves the resident set on by one token, and returns how many of its choices were outside it.
    /// Call it after routing each token, before the next is routed and before any slot is acquired.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) for an expert that the layer does not have.
    pub fn record(&mut self, choices: &[Choice]) -> Result<usize> {
        self.check(choices)?;
        let (experts, mut residents, mut outside) = (0..self.experts as u32, 0, 0);
        for index in experts.clone() {
            self.change_expert(index, |expert| {
                expert.frequency -= expert.frequency.div_ceil(DECAY);
                residents += usize::from(expert.is_resident);
            });
        }
        for choice in choices {
            self.change_expert(choice.expert, |expert| expert.frequency += USE);
            if self.is_resident(choice.expert) {
                continue;
            }
            outside += 1;
            if residents < self.slots {
                residents += 1;
            } else {
                let idle = |&index: &u32| self.is_resident(index) && !names(choices, index);
                let least = experts.clone().filter(idle).min_by_key(|&i| self.expert(i).frequency);
                let Some(least) = least else { continue };
                self.change_expert(least, |expert| expert.is_resident = false);
            }
            self.change_expert(choice.expert, |expert| expert.is_resident = true);
        }
        Ok(outside)
    }

    /// Holds a slot for `expert`. `None` means that every slot is held or being read: release or finish
    /// one, and ask again. Take a batch's experts in the order of [`group`](super::group).
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) for an expert that the layer does not have.
    pub fn acquire(&mut self, expert: u32) -> Result<Option<Lease>> {
        error::below("expert", expert as usize, self.experts)?;
        let lease = match self.slot_of(expert) {
            Some(slot) if self.slot(slot).is_reading => Some((slot, Content::Reading)),
            Some(slot) => Some((slot, Content::Ready)),
            None => self.begin_read(expert, &[]).map(|slot| (slot, Content::Missing)),
        };
        let lease = lease.map(|(slot, content)| Lease { slot, content });
        Ok(lease.inspect(|lease| self.change_slot(lease.slot, |slot| slot.leases += 1)))
    }

    /// Says what to read ahead, given the choices that the next token is `likely` to make, best first.
    /// Call it until it gives `None`. It evicts none of them, and leaves the resident set alone.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) for an expert that the layer does not have.
    pub fn hint(&mut self, likely: &[Choice]) -> Result<Option<Prefetch>> {
        self.check(likely)?;
        let absent = likely.iter().find(|choice| self.slot_of(choice.expert).is_none());
        Ok(absent.and_then(|&Choice { expert, .. }| {
            self.begin_read(expert, likely).map(|slot| Prefetch { expert, slot })
        }))
    }

    /// Ends the read into `slot`. One that has not `succeeded` leaves the slot empty, so that its
    /// expert is missing again. Leases on it must still be released.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange), and [`Error::Invalid`](crate::Error::Invalid) if
    /// the slot is not being read.
    pub fn finish_read(&mut self, slot: usize, succeeded: bool) -> Result<()> {
        error::below("slot", slot, self.slots)?;
        require(self.slot(slot).is_reading, "the slot is not being read")?;
        self.change_slot(slot, |slot| slot.is_reading = false);
        if !succeeded {
            self.assign(slot, None);
        }
        Ok(())
    }

    /// Ends one lease on `slot`.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange), and [`Error::Invalid`](crate::Error::Invalid) if
    /// the slot is not held.
    pub fn release(&mut self, slot: usize) -> Result<()> {
        error::below("slot", slot, self.slots)?;
        require(self.slot(slot).leases > 0, "the slot is not held")?;
        self.change_slot(slot, |slot| slot.leases = slot.leases.saturating_sub(1));
        Ok(())
    }

    /// Gives `expert` the slot that is worth least, unless all are busy or hold one of `spared`.
    fn begin_read(&mut self, expert: u32, spared: &[Choice]) -> Option<usize> {
        let is_free = |&index: &usize| {
            let Slot { is_reading, leases, expert } = self.slot(index);
            !is_reading && leases == 0 && !expert.is_some_and(|expert| names(spared, expert))
        };
        let slot = (0..self.slots).filter(is_free).min_by_key(|&index| {
            let held = self.slot(index).expert.map(|expert| self.expert(expert));
            held.map(|expert| (expert.is_resident, expert.frequency))
        })?;
        self.assign(slot, Some(expert));
        self.change_slot(slot, |slot| slot.is_reading = true);
        Some(slot)
    }

    fn assign(&mut self, slot: usize, expert: Option<u32>) {
        for (index, place) in [(self.slot(slot).expert, None), (expert, Some(slot as u32))] {
            if let Some(index) = index {
                self.change_expert(index, |expert| expert.slot = place);
            }
        }
        self.change_slot(slot, |slot| slot.expert = expert);
    }

    fn change_expert(&mut self, index: u32, change: impl FnOnce(&mut Expert)) {
        let mut expert = self.expert(index);
        change(&mut expert);
        self.store(index as usize, encode(expert.is_resident, expert.frequency, expert.slot));
    }

    fn change_slot(&mut self, index: usize, change: impl FnOnce(&mut Slot)) {
        let mut slot = self.slot(index);
        change(&mut slot);
        self.store(self.experts + index, encode(slot.is_reading, slot.leases, slot.expert));
    }

    fn store(&mut self, index: usize, record: Record) {
        if let Some(place) = self.storage.as_mut().as_chunks_mut().0.get_mut(index) {
            *place = record;
        }
    }
}

impl<B: AsRef<[u8]>> SlotCache<B> {
    /// Borrows the cache, for a [`Router`](super::Router) or for [`group`](super::group).
    pub fn view(&self) -> SlotCache<&[u8]> {
        SlotCache { experts: self.experts, slots: self.slots, storage: self.storage.as_ref() }
    }

    /// Whether `expert` is in the resident set. Its weights may have yet to be read.
    pub fn is_resident(&self, expert: u32) -> bool {
        self.expert(expert).is_resident
    }

    pub(super) fn slot_of(&self, expert: u32) -> Option<usize> {
        self.expert(expert).slot.map(|slot| slot as usize).filter(|&slot| slot < self.slots)
    }

    pub(super) fn check(&self, choices: &[Choice]) -> Result<()> {
        let check = |choice: &Choice| error::below("expert", choice.expert as usize, self.experts);
        choices.iter().try_for_each(check)
    }

    fn expert(&self, index: u32) -> Expert {
        if index as usize >= self.experts {
            return Expert::default();
        }
        let (is_resident, frequency, slot) = self.load(index as usize);
        Expert { is_resident, frequency, slot }
    }

    fn slot(&self, index: usize) -> Slot {
        let (is_reading, leases, expert) = self.load(self.experts + index);
        Slot { is_reading, leases, expert }
    }

    /// `B` is the caller's type and may lend other bytes each time, so no index is trusted.
    fn load(&self, index: usize) -> (bool, u32, Option<u32>) {
        decode(self.storage.as_ref().as_chunks().0.get(index).copied().unwrap_or_default())
    }
}

impl<B> SlotCache<B> {
    /// The experts in the layer.
    pub fn experts(&self) -> usize {
        self.experts
    }

    /// How many of them are in memory at most.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Gives the storage back, to be used again.
    pub fn into_storage(self) -> B {
        self.storage
    }
}

pub(super) fn names(choices: &[Choice], expert: u32) -> bool {
    choices.iter().any(|choice| choice.expert == expert)
}

impl<B> fmt::Debug for SlotCache<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlotCache")
            .field("experts", &self.experts)
            .field("slots", &self.slots)
            .finish_non_exhaustive()
    }
}
