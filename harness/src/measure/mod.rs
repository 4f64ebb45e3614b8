//! Running the kernels: the cases that are timed, their inputs, buffers and threads, and the checks
//! and timing of the results.
//!
//! The comparison with ggml compiles this folder too, so it imports nothing else of the harness.

pub mod buffer;
pub mod cases;
pub mod check;
pub mod inputs;
pub mod machine;
pub mod pool;
pub mod timing;
