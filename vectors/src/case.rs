//! What every kind of case has in common.
//!
//! A case describes one call of a kernel: its shape, how its inputs are drawn, and the manner of the
//! call, which must not change a bit. It can be read from a recipe or drawn at random. Loading it for
//! an [`Engine`] gives a [`Run`], and that one body is what the vectors, the property tests and the
//! harness check and time.

use core::ops::DerefMut;

use bytemuck::Pod;
use lowbit::Cpu;

use crate::bits::canonical;
use crate::{Bits, Error};

/// Fills outputs beforehand, and stays in the gaps where nothing may be written. No case gives it.
pub const UNWRITTEN: f32 = -1.234_567e-5;
/// Fills storage beforehand, as reused memory holds junk.
pub(crate) const JUNK: u8 = 0xa5;
/// Junk that is a NaN in any width, which shows if it is ever read.
pub(crate) const POISON: u8 = 0xff;

/// The memory and the threads that a case runs on.
pub trait Platform {
    /// Memory that lasts as long as its owner.
    type Buffer<T: Pod>: DerefMut<Target = [T]> + AsRef<[T]> + AsMut<[T]>;
    /// Holds the platform's own failures too.
    type Error: From<Error> + From<lowbit::Error>;

    /// Exactly `len` copies of `value`.
    fn filled<T: Pod>(&self, value: T, len: usize) -> Result<Self::Buffer<T>, Self::Error>;

    /// How many parts can run at once.
    fn threads(&self) -> usize {
        1
    }

    /// Runs each part on any thread, and hands the results to `done`, one at a time.
    fn share<T: Send, R: Send>(
        &self,
        parts: impl Iterator<Item = T> + Send,
        run: impl Fn(T) -> R + Sync,
        done: impl FnMut(R) + Send,
    ) {
        parts.map(run).for_each(done);
    }
}

/// The code that computes a case's output.
#[derive(Clone, Copy, Debug)]
pub enum Engine {
    /// The kernel's definition.
    Reference,
    /// The fast path of this CPU's tier.
    Tier(Cpu),
}

impl Engine {
    pub(crate) fn cpu(self) -> Cpu {
        if let Self::Tier(cpu) = self { cpu } else { Cpu::SCALAR }
    }
}

/// A case that is loaded: its inputs are made, its weights packed and its buffers allocated.
pub trait Run<P: Platform> {
    /// Everything from f32 input to f32 output. It may be repeated.
    fn run(&mut self, platform: &P) -> Result<(), P::Error>;

    /// The output of the last run, token by token.
    fn output(&self) -> &[f32];

    /// The bytes of working memory that a run takes.
    fn scratch_bytes(&self) -> usize;

    /// Gives `word` the results of the last run that are not in the output.
    fn rest(&self, _word: &mut dyn FnMut(u32)) {}

    /// For a kernel that can prune, the share of the work that the last run did exactly.
    fn kept(&self) -> Option<f64> {
        None
    }

    /// The value that a summary of the last run shows in full.
    fn first(&self) -> f32 {
        self.output().first().copied().unwrap_or(0.0)
    }

    /// The summary of the last run.
    fn bits(&self) -> Bits {
        let mut bits = Bits { first: canonical(self.first()), ..Bits::of(self.output()) };
        self.rest(&mut |word| bits = bits.then([word]));
        bits
    }
}

/// A length, or one that no platform can allocate.
pub(crate) fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// Repeats the first `len` bytes every `stride` bytes.
pub(crate) fn repeat(bytes: &mut [u8], len: usize, stride: usize) {
    (stride..bytes.len()).step_by(stride.max(1)).for_each(|start| bytes.copy_within(..len, start));
}
