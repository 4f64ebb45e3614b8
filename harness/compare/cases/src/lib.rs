//! The work that is measured, and lowbit's side of it. Nothing here needs ggml.

// Shared as source, because the harness package would bring a tokenizer into every tier's build.
#[path = "../../../src/measure/mod.rs"]
pub mod measure;

mod catalogue;
mod ours;
pub mod trace;

pub use catalogue::in_ggml;
pub use lowbit_vectors::ops;
pub use measure::cases::{Case, HEADS, KV_HEADS, Tokens, Work};
pub use ours::load;

use anyhow::Result;

/// One implementation with its weights or its KV cache loaded.
pub trait Engine {
    /// `lowbit`, or `ggml/` and the path that ggml takes.
    fn name(&self) -> &'static str;

    /// Allocates all that `case` takes. It differs from the one that was loaded in its batch at most.
    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>>;
}

/// What is measured: everything from `f32` activations to `f32` output.
pub trait Step {
    fn run(&mut self) -> Result<()>;

    /// The results of the last run, token by token. A logit that was not computed is -∞.
    fn output(&self) -> &[f32];

    /// The working memory that a run needs.
    fn scratch_bytes(&self) -> usize;

    /// Stops idle workers from polling, so that they leave the cores to the other side.
    fn rest(&mut self) {}
}
