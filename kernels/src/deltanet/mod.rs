//! The gated delta rule, which hybrid models use in place of most of their attention layers.
//!
//! Each head has a state `S` of `value_size` rows and `key_size` columns. For each token in turn:
//!
//! ```text
//! S = S × exp(log_decay)        one decay for the head, or one for each column
//! S = S + beta (v - S k) kᵀ
//! output = S q × scale
//! ```
//!
//! ```
//! use lowbit::Cpu;
//! use lowbit::deltanet::{DeltaNet, Inputs};
//!
//! let layer = DeltaNet::new(Cpu::detect(), 1, 1, 16, 16)?;
//! let mut state = vec![0.0; layer.state_len()];
//! let mut scratch = vec![0; layer.scratch_bytes()];
//!
//! // With a beta of 1, a key of length 1 stores its value, and the same query reads it back.
//! let (key, value, mut output) = ([0.25; 16], [3.0; 16], [0.0; 16]);
//! let mut inputs = Inputs::new(&key, &key, &value, &[-0.1], &[1.0]);
//! inputs.scale = Some(1.0);
//! layer.run(&inputs, &mut state, &mut output, &mut scratch)?;
//! assert_eq!(output, value);
//! # Ok::<(), lowbit::Error>(())
//! ```

crate::simd::arch::on_aarch64! { mod aarch64; }
crate::simd::arch::on_armv7! { mod armv7; }
mod head;
mod inputs;
mod job;
mod loops;
mod reference;
mod vector;

pub use inputs::{Grouping, Inputs};
pub use job::Job;

use crate::Cpu;
use crate::error::{Error, Result, product};
use crate::simd::CHUNK;
use inputs::Call;

/// The heads of a layer, and the tier that computes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeltaNet {
    cpu: Cpu,
    heads: usize,
    key_heads: usize,
    key_size: usize,
    value_size: usize,
}

impl DeltaNet {
    /// The most values in a key or in a value.
    pub const MAX_SIZE: usize = 512;

    /// Each of `heads` has a state, a value and an output, and shares its query and key with the
    /// others of one of `key_heads`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless `heads` is a positive multiple of `key_heads`, and both sizes are
    /// multiples of 16 up to 512. [`Error::Overflow`] if the state would not fit in memory.
    pub fn new(
        cpu: Cpu,
        heads: usize,
        key_heads: usize,
        key_size: usize,
        value_size: usize,
    ) -> Result<Self> {
        if heads == 0 || heads.checked_rem(key_heads) != Some(0) {
            let what = "the heads must be a positive multiple of the key heads";
            return Err(Error::Invalid { what });
        }
        let fits = |size: usize| (1..=Self::MAX_SIZE).contains(&size) && size.is_multiple_of(CHUNK);
        if !fits(key_size) || !fits(value_size) {
            return Err(Error::Invalid {
                what: "the key and value sizes must be 16 to 512, in steps of 16",
            });
        }
        product(heads, key_size * value_size * size_of::<f32>())?;
        Ok(Self { cpu, heads, key_heads, key_size, value_size })
    }

    /// The floats in the state of one sequence: `heads × value_size × key_size`, in ggml's order. A
    /// sequence starts from zeros.
    #[must_use]
    pub fn state_len(self) -> usize {
        self.heads * self.value_size * self.key_size
    }

    /// The scratch that one thread needs, for any number of tokens.
    #[must_use]
    pub fn scratch_bytes(self) -> usize {
        head::scratch_bytes(self.key_size)
    }

    /// Takes the tokens in on this thread. `output` is `tokens × heads × value_size` floats.
    ///
    /// # Errors
    ///
    /// Those of [`DeltaNet::job`] and [`Job::run`].
    pub fn run(
        self,
        inputs: &Inputs<'_>,
        state: &mut [f32],
        output: &mut [f32],
        scratch: &mut [u8],
    ) -> Result<()> {
        self.job(inputs, state, output)?.run(scratch)
    }

    /// Checks a call and returns its work, to be split over threads.
    ///
    /// # Errors
    ///
    /// [`Error::Length`], [`Error::TooSmall`] or [`Error::Overflow`] if a slice does not fit the shape,
    /// and [`Error::Invalid`] for a scale outside the range that [`Inputs`] gives, or a [`Grouping`]
    /// that must be stated and is not.
    pub fn job<'a>(
        self,
        inputs: &Inputs<'a>,
        state: &'a mut [f32],
        output: &'a mut [f32],
    ) -> Result<Job<'a>> {
        // SAFETY: both are borrowed exclusively for as long as the job lives.
        unsafe { self.job_from_pointers(inputs, state, output) }
    }

    /// [`DeltaNet::job`] for callers whose threads already share the state and the output, so that
    /// none of them can hold a reference to all of it. Equal calls split in the same way.
    ///
    /// # Errors
    ///
    /// As for [`DeltaNet::job`].
    ///
    /// # Safety
    ///
    /// Each must be aligned and lie in one allocation. While a part of the job runs, what belongs to
    /// its heads must be valid for reads and writes by that part alone.
    pub unsafe fn job_from_pointers<'a>(
        self,
        inputs: &Inputs<'a>,
        state: *mut [f32],
        output: *mut [f32],
    ) -> Result<Job<'a>> {
        let call = Call::new(self, inputs, state.len(), output.len())?;
        // SAFETY: the lengths were just checked, and the caller vouches for the rest.
        Ok(unsafe { Job::new(call, state.cast(), output.cast()) })
    }

    /// [`DeltaNet::run`] by the plain scalar code that defines its bits. It is slow.
    ///
    /// # Errors
    ///
    /// As for [`DeltaNet::job`].
    pub fn reference(
        self,
        inputs: &Inputs<'_>,
        state: &mut [f32],
        output: &mut [f32],
    ) -> Result<()> {
        reference::run(&Call::new(self, inputs, state.len(), output.len())?, state, output);
        Ok(())
    }
}
