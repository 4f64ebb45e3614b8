//! The work that is measured, and lowbit's side of it. Nothing here needs ggml.

// Shared as source, because the harness package would bring a tokenizer into every tier's build.
#[path = "../../../src/measure/buffer.rs"]
pub mod buffer;
#[path = "../../../src/measure/pool.rs"]
pub mod pool;

mod case;
mod data;
mod ours;
pub mod trace;

pub use case::{Case, HEADS, KV_HEADS, Tokens, Work};
pub use data::{Random, Stored};
pub use ours::load;

use anyhow::Result;

/// One implementation with its weights or its KV cache loaded.
pub trait Engine {
    /// `lowbit`, or `ggml/` and the path that ggml takes.
    fn name(&self) -> &'static str;

    /// Allocates all that it takes to process `input`, a whole number of tokens.
    fn step<'a>(&'a self, input: &'a [f32], threads: usize) -> Result<Box<dyn Step + 'a>>;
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
