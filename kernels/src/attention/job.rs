//! A call's work as a value that can be split over threads.

use core::ops::Range;

use super::Stats;
use super::inputs::Call;
use super::row::{Output, Row};
use super::row_set::RowSet;
use super::scratch::Scratch;
use crate::error::Result;

/// What a row costs apart from its keys, in keys.
const ROW_COST: u64 = 16;

/// Some or all of the work of one call, with the right to write its share of the output.
///
/// The unit of work is one query head of one query, so a model with 2 KV heads and 16 query heads
/// can use 16 threads for a single token. How the work is split never changes a bit.
#[derive(Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job<'a> {
    call: Call<'a>,
    /// Rows are numbered by KV head, then query, then query head, so that a run of them reads as
    /// little of the cache as it can. No two jobs of a call share a row.
    rows: Range<usize>,
    output: Output<'a>,
}

// SAFETY: a job holds shared slices, and the only right to its rows of a `&mut [f32]`.
unsafe impl Send for Job<'_> {}
// SAFETY: nothing is reachable through `&Job` but shared slices.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    /// # Safety
    ///
    /// `call` must have been checked against the length of `output`, whose rows must be valid for the
    /// jobs that write them.
    pub(super) unsafe fn new(call: Call<'a>, output: *mut [f32]) -> Self {
        let output = Output::new(output, call.strides.output, call.shape.value_size);
        Self { call, rows: 0..call.batch * call.shape.heads, output }
    }

    /// Divides the job into at most `parts` jobs of about equal work, none of them empty.
    ///
    /// Zero parts count as one.
    pub fn split(mut self, parts: usize) -> impl Iterator<Item = Job<'a>> + Send {
        let mut work_left: u64 = self.costs().sum();
        (1..=parts.clamp(1, self.rows.len().max(1)) as u64).rev().map_while(move |parts_left| {
            let share = work_left.div_ceil(parts_left);
            let (mut count, mut taken) = (0, 0);
            for cost in self.costs() {
                if count > 0 && taken + cost / 2 > share {
                    break;
                }
                (count, taken) = (count + 1, taken + cost);
            }
            work_left -= taken;
            let rows = self.rows.start..self.rows.start + count;
            self.rows.start = rows.end;
            (count > 0).then_some(Job { rows, ..self })
        })
    }

    /// Does the work. Each thread needs a `scratch` of its own, of any alignment and contents.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`](crate::Error::TooSmall) if `scratch` is shorter than
    /// [`Attention::scratch_bytes`](super::Attention::scratch_bytes).
    pub fn run(mut self, scratch: &mut [u8]) -> Result<Stats> {
        let call = self.call;
        let mut scratch = Scratch::new(&call, scratch)?;
        let mut stats = Stats::default();
        let mut rows = self.rows().peekable();
        let mut set = RowSet::new(&call);
        while set.refill(&mut rows, &mut scratch) {
            // SAFETY: the set took its rows from this job.
            stats.merge(unsafe { set.run(&mut scratch, &mut self.output) });
        }
        Ok(stats)
    }

    fn costs(&self) -> impl Iterator<Item = u64> {
        self.rows().map(|row| self.call.seen(row.query).len() as u64 + ROW_COST)
    }

    /// This job's rows, in order. It divides only once, because ARMv7 may have no instruction for it.
    fn rows(&self) -> impl Iterator<Item = Row> + use<> {
        let shape = self.call.shape;
        let (group, batch) = (shape.group(), self.call.batch.max(1));
        let (groups, mut member) = (self.rows.start / group, self.rows.start % group);
        let (mut kv_head, mut query) = (groups / batch, groups % batch);
        self.rows.clone().map(move |_| {
            let row = Row { query, head: kv_head * group + member, kv_head };
            member += 1;
            if member == group {
                (member, query) = (0, query + 1);
            }
            if query == batch {
                (query, kv_head) = (0, kv_head + 1);
            }
            row
        })
    }
}
