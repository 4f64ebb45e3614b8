//! The cache of a layer's experts.

use std::ffi::c_void;

use lowbit::experts::{Content, GuessRecord, SlotCache};

use crate::arguments::{pointer, slice};
use crate::handle::{Handle, Slot, load};
use crate::matrix::Storage;
use crate::status::{Result, guard, lowbit_status};

/// The bookkeeping for one layer's slots, each of which holds one expert in memory of yours. Its resident
/// set, which the router's bias sees, follows from the recorded choices alone, and evicts by a count of
/// uses that decays by 5% a token. One thread at a time calls it, while any others fill slots and
/// multiply. Copies of the handle share their state.
#[repr(C)]
pub struct lowbit_slot_cache {
    opaque: [u64; 12],
}

impl Handle for lowbit_slot_cache {
    type Value = SlotCache<Storage>;
    const NAME: &str = "lowbit_slot_cache";
    const TAG: [u8; 8] = *b"lb.slots";
}

/// Borrows a cache, if there is one.
pub(crate) unsafe fn view<'a>(
    cache: *const lowbit_slot_cache,
) -> Result<Option<SlotCache<&'a [u8]>>> {
    if cache.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller vouches for the handle.
    unsafe { Ok(Some((*Slot::new(cache)?.value()?).view())) }
}

/// No slot is to be had, or there is nothing to read.
pub const LOWBIT_SLOT_NONE: u32 = 0;
/// The slot holds the expert.
pub const LOWBIT_SLOT_READY: u32 = 1;
/// Wait for the read that has begun.
pub const LOWBIT_SLOT_READING: u32 = 2;
/// Read the expert into the slot, then call lowbit_slot_cache_finish_read.
pub const LOWBIT_SLOT_MISSING: u32 = 3;

/// Where an expert is, or is to go.
#[repr(C)]
pub struct lowbit_placement {
    /// One of `LOWBIT_SLOT_*`.
    pub content: u32,
    pub expert: u32,
    pub slot: usize,
}

const NOWHERE: lowbit_placement =
    lowbit_placement { content: LOWBIT_SLOT_NONE, expert: 0, slot: 0 };

/// The storage that lowbit_slot_cache_init needs. There are 1 to `experts` slots.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_storage_bytes(
    experts: usize,
    slots: usize,
    bytes: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        pointer("bytes", bytes)?.write(SlotCache::storage_bytes(experts, slots)?);
        Ok(())
    })
}

/// A cache whose slots are all empty. It keeps its state in `storage`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_init(
    cache: *mut lowbit_slot_cache,
    experts: usize,
    slots: usize,
    storage: *mut c_void,
    storage_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let slot = Slot::new(cache)?;
        slot.store(SlotCache::new(experts, slots, Storage::new(storage, storage_bytes)?)?)
    })
}

/// Moves the resident set on by one token, after it is routed. Unless it is null, `outside` gets the
/// number of its choices that were not resident.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_record(
    cache: *mut lowbit_slot_cache,
    choices: *const lowbit_choice,
    choices_len: usize,
    outside: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Both kinds of choice are `repr(C)` with the same fields.
    guard(|| unsafe {
        let outside = (!outside.is_null()).then(|| pointer("outside", outside)).transpose()?;
        let count = load(cache)?.record(slice("choices", choices.cast(), choices_len)?)?;
        if let Some(outside) = outside {
            outside.write(count);
        }
        Ok(())
    })
}

/// Sets `is_resident` to 1 if `expert` is in the resident set, else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_is_resident(
    cache: *const lowbit_slot_cache,
    expert: u32,
    is_resident: *mut u32,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        pointer("is_resident", is_resident)?.write(load(cache)?.is_resident(expert).into());
        Ok(())
    })
}

/// Holds a slot for `expert` until it is released. LOWBIT_SLOT_NONE means that every slot is held or
/// being read: release or finish one, and ask again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_acquire(
    cache: *mut lowbit_slot_cache,
    expert: u32,
    placement: *mut lowbit_placement,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let placement = pointer("placement", placement)?;
        let found = load(cache)?.acquire(expert)?.map(|lease| {
            let content = match lease.content {
                Content::Ready => LOWBIT_SLOT_READY,
                Content::Reading => LOWBIT_SLOT_READING,
                Content::Missing => LOWBIT_SLOT_MISSING,
            };
            lowbit_placement { content, expert, slot: lease.slot }
        });
        placement.write(found.unwrap_or(NOWHERE));
        Ok(())
    })
}

/// Says what to read ahead, given the next token's `likely` choices, best first: LOWBIT_SLOT_MISSING, with
/// a slot that is not held. Call it until it gives LOWBIT_SLOT_NONE. The resident set does not change.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_hint(
    cache: *mut lowbit_slot_cache,
    likely: *const lowbit_choice,
    likely_len: usize,
    placement: *mut lowbit_placement,
) -> lowbit_status {
    // SAFETY: as in `lowbit_slot_cache_record`.
    guard(|| unsafe {
        let placement = pointer("placement", placement)?;
        let found = load(cache)?.hint(slice("likely", likely.cast(), likely_len)?)?.map(|read| {
            lowbit_placement { content: LOWBIT_SLOT_MISSING, expert: read.expert, slot: read.slot }
        });
        placement.write(found.unwrap_or(NOWHERE));
        Ok(())
    })
}

/// Ends the read into `slot`. If `succeeded` is zero the slot is left empty; if held, it still is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_finish_read(
    cache: *mut lowbit_slot_cache,
    slot: usize,
    succeeded: u32,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Ok(load(cache)?.finish_read(slot, succeeded != 0)?) })
}

/// Ends one hold on `slot`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_slot_cache_release(
    cache: *mut lowbit_slot_cache,
    slot: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Ok(load(cache)?.release(slot)?) })
}

/// How often the guesses of each rank at one layer's choices were wrong. It starts as zeros.
#[repr(C)]
pub struct lowbit_guess_record {
    excesses: [i16; 16],
}

const _: () = assert!(size_of::<lowbit_guess_record>() == size_of::<GuessRecord>());

/// Compares what was `guessed` for one token, best first, with what was then `chosen`. `trusted` gets the
/// number of the best guesses that are worth an early read: those whose ranks have lately been right 19
/// times in 20, and at most 16.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_guess_record_update(
    record: *mut lowbit_guess_record,
    guessed: *const lowbit_choice,
    guessed_len: usize,
    chosen: *const lowbit_choice,
    chosen_len: usize,
    trusted: *mut usize,
) -> lowbit_status {
    // SAFETY: as in `lowbit_slot_cache_record`. Both kinds of record are the same array, in which any
    // numbers are valid.
    guard(|| unsafe {
        let record = pointer("record", record.cast::<GuessRecord>())?.as_mut();
        let trusted = pointer("trusted", trusted)?;
        let guessed = slice("guessed", guessed.cast(), guessed_len)?;
        record.update(guessed, slice("chosen", chosen.cast(), chosen_len)?);
        trusted.write(record.trusted());
        Ok(())
    })
}

/// An expert that a token uses, and the factor on its output.
#[repr(C)]
pub struct lowbit_choice {
    pub expert: u32,
    pub weight: f32,
}

const _: () = assert!(size_of::<lowbit_choice>() == size_of::<lowbit::experts::Choice>());
