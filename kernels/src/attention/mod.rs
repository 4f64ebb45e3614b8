//! Softmax attention over a KV cache of any of llama.cpp's types, optionally pruned.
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

crate::simd::arch::on_armv7! { mod armv7; }
mod cache;
mod element;
mod expand;
mod inputs;
mod job;
mod loops;
mod mask;
mod numerics;
mod picks;
mod q8_0;
mod reference;
mod row;
mod row_set;
mod scratch;
mod selection;
mod softmax;
mod source;
mod strip;
mod sums;
mod vector;

pub use cache::Cache;
pub use element::Element;
pub use inputs::{Inputs, Pruning, Strides, Visible};
pub use job::Job;
pub use mask::Mask;

use crate::Cpu;
use crate::error::{Error, Result, product};
use crate::simd::dispatch;
use inputs::Call;
use scratch::Scratch;

/// The heads of an attention layer, and the tier that computes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    cpu: Cpu,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    value_size: usize,
}

impl Attention {
    /// The most positions that one call attends to.
    pub const MAX_POSITIONS: usize = 131_072;
    /// The most values in a K or a V row.
    pub const MAX_HEAD_SIZE: usize = 576;

    /// Query head `h` of `heads` reads KV head `h / (heads / kv_heads)`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless `heads` is a positive multiple of `kv_heads`, and `head_size` is a
    /// multiple of 4 from 4 to 576. [`Error::Overflow`] if one query would not fit in memory.
    pub fn new(cpu: Cpu, heads: usize, kv_heads: usize, head_size: usize) -> Result<Self> {
        if heads == 0 || heads.checked_rem(kv_heads) != Some(0) {
            let what = "the query heads must be a positive multiple of the KV heads";
            return Err(Error::Invalid { what });
        }
        Self::check_size(heads, head_size)?;
        Ok(Self { cpu, heads, kv_heads, head_size, value_size: head_size })
    }

    /// The same layer with V rows, and so rows of the output, of another size than the K rows.
    ///
    /// # Errors
    ///
    /// As for the head size in [`Attention::new`].
    pub fn with_value_size(self, value_size: usize) -> Result<Self> {
        Self::check_size(self.heads, value_size)?;
        Ok(Self { value_size, ..self })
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

    /// Attends on this thread. `output` is `batch × heads` rows of the size of a V row.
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

    fn check_size(heads: usize, size: usize) -> Result<()> {
        if !(4..=Self::MAX_HEAD_SIZE).contains(&size) || !size.is_multiple_of(4) {
            return Err(Error::Invalid { what: "the head size must be 4 to 576, in steps of 4" });
        }
        product(heads, size * size_of::<f32>()).map(drop)
    }

    fn check_positions(positions: usize) -> Result<()> {
        if positions > Self::MAX_POSITIONS {
            return Err(Error::Invalid { what: "attention takes at most 131,072 positions" });
        }
        Ok(())
    }
}

fn loops_of(cpu: Cpu) -> &'static dyn loops::Loops {
    dispatch!(cpu, isa { Portable | Dotprod | Neon | Armv7 | Scalar => isa as &dyn loops::Loops })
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
