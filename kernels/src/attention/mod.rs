//! Softmax attention over an f16 or f32 KV cache, optionally pruned.
//!
//! All scores come first, each K row being read once for the query heads that share it. Then only the
//! keys that [`Pruning`] keeps get an exponential, and only their V rows are read.
//!
//! ```
//! use lowbit::Cpu;
//! use lowbit::attention::{Attention, Cache, Inputs, Pruning, Visible};
//!
//! let (heads, kv_heads, head_size, positions) = (8, 2, 64, 100);
//! let attention = Attention::new(Cpu::detect(), heads, kv_heads, head_size)?;
//!
//! // Position-major f16 caches: all keys zero, all values one.
//! let stride = kv_heads * head_size;
//! let (keys, values) = (vec![0; positions * stride], vec![0x3c00; positions * stride]);
//! let [keys, values] = [&keys, &values].map(|data| Cache::f16(data, stride, head_size));
//!
//! let queries = vec![0.5; heads * head_size];
//! let mut inputs = Inputs::new(&queries, keys, values, positions);
//! inputs.visible = Visible::Window(64);
//! inputs.pruning = Pruning::Threshold(1e-3);
//!
//! let mut output = vec![0.0; queries.len()];
//! let mut scratch = vec![0; attention.scratch_bytes(positions, 1)?];
//! let stats = attention.run(&inputs, &mut output, &mut scratch)?;
//! assert_eq!((output[0], stats.kept, stats.dropped_mass), (1.0, 8 * 64, 0.0));
//! # Ok::<(), lowbit::Error>(())
//! ```

#[cfg(all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"))]
mod armv7;
mod cache;
mod inputs;
mod job;
mod loops;
mod numerics;
mod picks;
mod reference;
mod row;
mod row_set;
mod scratch;
mod softmax;
mod vector;

pub use cache::{Cache, Element};
pub use inputs::{Inputs, Mask, Pruning, Visible};
pub use job::Job;

use crate::Cpu;
use crate::error::{Error, Result, product};
use inputs::Call;
use scratch::Scratch;

/// The heads of an attention layer, and the tier that computes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    cpu: Cpu,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
}

impl Attention {
    /// The most positions that one call attends to.
    pub const MAX_POSITIONS: usize = 131_072;
    const MAX_HEAD_SIZE: usize = 256;

    /// Query head `h` of `heads` reads KV head `h / (heads / kv_heads)`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless `heads` is a positive multiple of `kv_heads`, and `head_size` is a
    /// multiple of 16 from 32 to 256. [`Error::Overflow`] if one query would not fit in memory.
    pub fn new(cpu: Cpu, heads: usize, kv_heads: usize, head_size: usize) -> Result<Self> {
        if heads == 0 || heads.checked_rem(kv_heads) != Some(0) {
            let what = "the query heads must be a positive multiple of the KV heads";
            return Err(Error::Invalid { what });
        }
        if !(32..=Self::MAX_HEAD_SIZE).contains(&head_size) || !head_size.is_multiple_of(16) {
            return Err(Error::Invalid { what: "the head size must be 32 to 256, in steps of 16" });
        }
        product(heads, head_size * size_of::<f32>())?;
        Ok(Self { cpu, heads, kv_heads, head_size })
    }

    /// The scratch that one thread needs for calls of up to `positions` positions and `batch` queries.
    ///
    /// It is the same for every tier and setting.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] beyond [`Attention::MAX_POSITIONS`].
    pub fn scratch_bytes(self, positions: usize, batch: usize) -> Result<usize> {
        Self::check_positions(positions)?;
        Ok(scratch::bytes(self, positions, batch))
    }

    /// Attends on this thread. `output` has the shape of the queries.
    ///
    /// A query head that sees no key gives zeros. One with a score that is NaN or +∞ gives NaN.
    ///
    /// # Errors
    ///
    /// Those of [`Attention::job`] and [`Job::run`].
    pub fn run(self, inputs: &Inputs<'_>, output: &mut [f32], scratch: &mut [u8]) -> Result<Stats> {
        self.job(inputs, output)?.run(scratch)
    }

    /// Checks a call and returns its work, to be split over threads.
    ///
    /// # Errors
    ///
    /// [`Error::Length`], [`Error::TooSmall`] or [`Error::Overflow`] if a slice does not fit the shape,
    /// [`Error::OutOfRange`] if a visible range ends beyond the last position, and [`Error::Invalid`]
    /// for a setting outside the range that [`Inputs`] gives.
    pub fn job<'a>(self, inputs: &Inputs<'a>, output: &'a mut [f32]) -> Result<Job<'a>> {
        // SAFETY: `output` is borrowed exclusively for as long as the job lives.
        unsafe { self.job_from_pointer(inputs, output) }
    }

    /// [`Attention::job`] for callers whose threads already share an output, so that none of them can
    /// hold a reference to all of it. Equal calls split in the same way.
    ///
    /// # Errors
    ///
    /// As for [`Attention::job`].
    ///
    /// # Safety
    ///
    /// `output` must be aligned and lie in one allocation. While a part of the job runs, the rows that
    /// it writes must be valid for reads and writes by that part alone.
    pub unsafe fn job_from_pointer<'a>(
        self,
        inputs: &Inputs<'a>,
        output: *mut [f32],
    ) -> Result<Job<'a>> {
        let call = Call::new(self, inputs, output.len())?;
        // SAFETY: the length was just checked, and the caller vouches for the rest.
        Ok(unsafe { Job::new(call, output) })
    }

    /// [`Attention::run`] by the plain scalar code that defines its bits. It is slow.
    ///
    /// # Errors
    ///
    /// The same as [`Attention::run`].
    pub fn reference(
        self,
        inputs: &Inputs<'_>,
        output: &mut [f32],
        scratch: &mut [u8],
    ) -> Result<Stats> {
        let call = Call::new(self, inputs, output.len())?;
        let Scratch { scores, estimates, .. } = Scratch::new(&call, scratch)?;
        Ok(reference::attend(&call, output, scores, estimates))
    }

    /// The query heads per KV head.
    fn group(self) -> usize {
        self.heads / self.kv_heads
    }

    fn check_positions(positions: usize) -> Result<()> {
        if positions > Self::MAX_POSITIONS {
            return Err(Error::Invalid { what: "attention takes at most 131,072 positions" });
        }
        Ok(())
    }
}

/// What pruning did. Like the output, it is the same on every tier and for every split.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The keys in range that the mask did not hide, summed over queries and query heads.
    pub visible: u64,
    /// How many of those were kept.
    pub kept: u64,
    /// An upper bound on the share of its softmax that any one query head lost.
    pub dropped_mass: f32,
}

impl Stats {
    /// Adds the figures of another part, layer or token.
    pub fn merge(&mut self, other: Self) {
        self.visible = self.visible.saturating_add(other.visible);
        self.kept = self.kept.saturating_add(other.kept);
        self.dropped_mass = self.dropped_mass.max(other.dropped_mass);
    }

    fn row(visible: usize, kept: usize, dropped_mass: f32) -> Self {
        Self { visible: visible as u64, kept: kept as u64, dropped_mass }
    }
}
