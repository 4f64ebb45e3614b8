//! The `lowbit` command, as a library for its own tests and benchmarks. This is not a stable API.

pub mod commands;
pub mod decoder;
pub mod gate;
pub mod gguf;
pub mod host;
pub mod io;
pub mod measure;
pub mod model;

/// Runs the examples of the integration guide.
#[cfg(doctest)]
#[doc = include_str!("../../docs/integration.md")]
struct IntegrationGuide;

/// Compiles the README's example.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
