//! One call of a head, and top-k.

use std::ffi::c_void;
use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering};

use lowbit::head::{self, Job, Part, Query, Token};

use crate::arguments::{Growable, buffer, pointer, slice, slice_mut};
use crate::cpu::lowbit_cpu;
use crate::handle::{Handle, Slot, load};
use crate::head::{lowbit_head, with_head};
use crate::matrix::{lowbit_matrix, view};
use crate::status::{LOWBIT_ERROR_INVALID, Result, guard, lowbit_status, refuse};

/// What one call of a head scores. The fields after `hidden_len` are optional.
#[repr(C)]
pub struct lowbit_query {
    pub struct_size: usize,
    /// One token's hidden state.
    pub hidden: *const f32,
    pub hidden_len: usize,
    /// Tokens to score whatever the selection, such as those of the prompt. Repeats count once.
    pub extra: *const u32,
    pub extra_len: usize,
    /// For LOWBIT_SELECT_CUT: the matrix before the cut, which scores the extra ids that it lacks.
    pub uncut: *const lowbit_matrix,
}

/// A token and its logit.
#[repr(C)]
pub struct lowbit_token {
    pub id: u32,
    pub logit: f32,
}

const _: () = assert!(
    size_of::<lowbit_token>() == size_of::<Token>()
        && offset_of!(lowbit_token, id) == offset_of!(Token, id)
        && offset_of!(lowbit_token, logit) == offset_of!(Token, logit)
);

/// A call of a head that has begun. It is finished once, and is not to be copied.
#[repr(C)]
pub struct lowbit_head_job {
    opaque: [u64; 192],
}

impl Handle for lowbit_head_job {
    /// With the number of its parts that have yet to run.
    type Value = (Job<'static>, AtomicUsize);
    const NAME: &str = "lowbit_head_job";
    const TAG: [u8; 8] = *b"lb.job..";
}

/// One thread's share of a job. It is run once, and is not to be copied.
#[repr(C)]
pub struct lowbit_head_part {
    opaque: [u64; 64],
}

impl Handle for lowbit_head_part {
    /// Nothing, if the rows ran out before this part.
    type Value = Option<(Part<'static>, &'static AtomicUsize)>;
    const NAME: &str = "lowbit_head_part";
    const TAG: [u8; 8] = *b"lb.part.";
}

/// The logits of a finished job.
#[repr(C)]
pub struct lowbit_scores {
    opaque: [u64; 24],
}

impl Handle for lowbit_scores {
    type Value = head::Scores<'static>;
    const NAME: &str = "lowbit_scores";
    const TAG: [u8; 8] = *b"lb.score";
}

unsafe fn borrow(query: *const lowbit_query) -> Result<Query<'static>> {
    // SAFETY: the caller vouches for the struct and for what it points to.
    unsafe {
        let given = Growable::new("query", query)?.read()?;
        let mut query = Query::new(slice("hidden", given.hidden, given.hidden_len)?);
        query.extra = slice("extra", given.extra, given.extra_len)?;
        query.uncut = (!given.uncut.is_null()).then(|| view(given.uncut)).transpose()?;
        Ok(query)
    }
}

/// Checks a call, and divides most of its work among `parts`. Run each with lowbit_head_run, on any
/// thread, and then call lowbit_head_finish. With no parts, that does all the work. The job borrows
/// `head` itself, the query's buffers and `scratch`, and the parts borrow `job` itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_head_begin(
    job: *mut lowbit_head_job,
    head: *const lowbit_head,
    query: *const lowbit_query,
    scratch: *mut c_void,
    scratch_bytes: usize,
    parts: *mut lowbit_head_part,
    parts_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules, under which the head and the buffers outlive the job.
    guard(|| unsafe {
        let (slot, query) = (Slot::new(job)?, borrow(query)?);
        let parts = buffer("parts", parts, parts_len)?.cast::<lowbit_head_part>();
        let scratch = slice_mut("scratch", scratch.cast(), scratch_bytes)?;
        let begun = with_head!(&*Slot::new(head)?.value()?, |head| head.job(&query, scratch))?;
        slot.store((begun, AtomicUsize::new(0)))?;
        if parts_len > 0 {
            // The parts borrow from the job, so it is split where it will stay.
            let stored = slot.value()?;
            let (mut shares, waiting) = ((*stored).0.split(parts_len), &(*stored).1);
            waiting.store(shares.len(), Ordering::Relaxed);
            for index in 0..parts_len {
                Slot::new(parts.add(index))?.store(shares.next().map(|part| (part, waiting)))?;
            }
        }
        Ok(())
    })
}

/// Computes one part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_head_run(part: *mut lowbit_head_part) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        if let Some((part, waiting)) = Slot::new(part)?.take()? {
            part.run();
            waiting.fetch_sub(1, Ordering::Release);
        }
        Ok(())
    })
}

/// Ends a job whose parts have all run; until then it is LOWBIT_ERROR_INVALID. The scores borrow its
/// scratch and the head's storage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_head_finish(
    scores: *mut lowbit_scores,
    job: *mut lowbit_head_job,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (scores, job) = (Slot::new(scores)?, Slot::new(job)?);
        let waiting = (*job.value()?).1.load(Ordering::Acquire);
        if waiting > 0 {
            let message = format_args!("{waiting} of the job's parts have not run");
            return Err(refuse(LOWBIT_ERROR_INVALID, message));
        }
        scores.store(job.take()?.0.finish())
    })
}

/// Writes each scored token's logit at its id, and negative infinity for every other token. `logits`
/// is exactly as long as the vocabulary.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_scores_scatter(
    scores: *const lowbit_scores,
    logits: *mut f32,
    logits_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Ok(load(scores)?.scatter(slice_mut("logits", logits, logits_len)?)?) })
}

/// What lowbit_top_k gives for the scattered logits, without scattering them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_scores_top_k(
    scores: *const lowbit_scores,
    top: *mut lowbit_token,
    top_len: usize,
    found: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules; the two token types have one layout.
    guard(|| unsafe {
        pointer("found", found)?.write(load(scores)?.top_k(slice_mut("top", top.cast(), top_len)?));
        Ok(())
    })
}

/// Fills `top` with the best of `logits`, best first, and says in `found` how many it wrote. The lower
/// id wins a tie, NaN beats everything, and negative infinity is never chosen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_top_k(
    cpu: *const lowbit_cpu,
    logits: *const f32,
    logits_len: usize,
    top: *mut lowbit_token,
    top_len: usize,
    found: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules; the two token types have one layout.
    guard(|| unsafe {
        let (found, top) = (pointer("found", found)?, slice_mut("top", top.cast(), top_len)?);
        found.write(head::top_k(load(cpu)?, slice("logits", logits, logits_len)?, top)?);
        Ok(())
    })
}
