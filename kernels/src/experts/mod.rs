//! Mixtures of experts, including those that are larger than memory.
//!
//! | Step | Use |
//! |---|---|
//! | Multiply by the router, which stays in floats | [`FloatMatrix`] |
//! | Choose a token's experts | [`Router`] |
//! | Decide what to read, and into which slot | [`SlotCache`] |
//! | Visit a batch expert by expert | [`group`] |
//! | Decide which guesses are worth an early read | [`GuessRecord`] |
//!
//! The caller owns the slots' memory, does the reads and owns the threads. No result depends on when a
//! read ends.
//!
//! ```
//! use lowbit::Cpu;
//! use lowbit::experts::{Choice, Content, Router, SlotCache, group};
//!
//! let (experts, used, slots) = (4, 2, 2);
//! let mut router = Router::new(experts, used);
//! router.normalize = true;
//! let storage = vec![0; SlotCache::storage_bytes(experts, slots)?];
//! let mut cache = SlotCache::new(experts, slots, storage)?;
//!
//! // A batch of two tokens.
//! let mut logits = [[0.0, 3.0, 1.0, 3.0], [2.0, 1.0, 0.0, -1.0]];
//! let mut choices = [Choice::default(); 4];
//! for (logits, choices) in logits.iter_mut().zip(choices.chunks_mut(used)) {
//!     router.route(Cpu::detect(), logits, Some(cache.view()), choices)?;
//!     cache.record(choices)?;
//! }
//! assert_eq!(choices[..2], [1, 3].map(|expert| Choice { expert, weight: 0.5 }));
//!
//! let (mut order, mut reads) = ([0; 4], Vec::new());
//! for (expert, _picks) in group(&choices, Some(cache.view()), &mut order)? {
//!     let lease = cache.acquire(expert)?.expect("no other slot is held");
//!     if lease.content == Content::Missing {
//!         reads.push(expert); // Read the expert into slot `lease.slot`, and pack it.
//!         cache.finish_read(lease.slot, true)?;
//!     }
//!     // Multiply the tokens `pick / used` by the expert.
//!     cache.release(lease.slot)?;
//! }
//! assert_eq!(reads, [3, 0, 1]); // Three experts went through two slots, once each.
//! # Ok::<(), lowbit::Error>(())
//! ```

mod float_matrix;
mod grouping;
mod guesses;
pub mod reference;
mod router;
mod slots;

pub use float_matrix::{FloatMatrix, FloatType};
pub use grouping::group;
pub use guesses::GuessRecord;
pub use router::{Router, Scoring};
pub use slots::{Content, Lease, Prefetch, SlotCache};

use crate::error::{Error, Result};

/// The most experts in a layer.
pub const MAX_EXPERTS: usize = 1 << 16;

/// An expert that a token uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Choice {
    /// Its index in the layer.
    pub expert: u32,
    /// The factor on its output.
    pub weight: f32,
}

fn require(holds: bool, what: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid { what }) }
}

fn check_count(experts: usize) -> Result<()> {
    require((1..=MAX_EXPERTS).contains(&experts), "a layer must have 1 to 65,536 experts")
}
