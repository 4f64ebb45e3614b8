//! A call's work as a value that can be split over threads.

use core::marker::PhantomData;
use core::ops::Range;

use super::head::{self, Head};
use super::inputs::Call;
use crate::error::Result;
use crate::simd::{dispatch, enter};

/// Some or all of the heads of one call, with the right to change their states and write their
/// outputs. How the work is split never changes a bit.
#[derive(Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job<'a> {
    call: Call<'a>,
    /// No two jobs of a call share a head.
    heads: Range<usize>,
    state: *mut f32,
    output: *mut f32,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a job holds shared slices, and the only right to its heads of two `&mut [f32]`.
unsafe impl Send for Job<'_> {}
// SAFETY: nothing is reachable through `&Job` but shared slices.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    /// # Safety
    ///
    /// `call` must have been checked against the lengths of `state` and `output`, whose heads must be
    /// valid for the jobs that have them.
    pub(super) unsafe fn new(call: Call<'a>, state: *mut f32, output: *mut f32) -> Self {
        Self { call, heads: 0..call.shape.heads, state, output, borrow: PhantomData }
    }

    /// Divides the heads among at most `parts` jobs, none of them empty. Zero parts count as one.
    pub fn split(mut self, parts: usize) -> impl Iterator<Item = Job<'a>> + Send {
        (1..=parts.clamp(1, self.heads.len())).rev().map(move |parts_left| {
            let heads = self.heads.start..self.heads.start + self.heads.len().div_ceil(parts_left);
            self.heads.start = heads.end;
            let whole = &self;
            Job { heads, ..*whole }
        })
    }

    /// Does the work. Each thread needs a `scratch` of its own, of any alignment and contents.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`](crate::Error::TooSmall) if `scratch` is shorter than
    /// [`DeltaNet::scratch_bytes`](super::DeltaNet::scratch_bytes).
    pub fn run(self, scratch: &mut [u8]) -> Result<()> {
        let (call, shape) = (&self.call, self.call.shape);
        let channels = head::channels(shape.key_size, scratch)?;
        for index in self.heads {
            // SAFETY: the head's state and its part of each token's output are this job's alone.
            let mut head = unsafe { Head::new(call, index, self.state, self.output) };
            dispatch!(shape.cpu, isa {
                Portable | Neon | Armv7 | Scalar => enter!(*isa, head.run(*isa, channels))
            });
        }
        Ok(())
    }
}
