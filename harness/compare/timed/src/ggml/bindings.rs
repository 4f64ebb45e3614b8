//! ggml's C interface, as `build.rs` declares it.

#![allow(nonstandard_style, dead_code, clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/ggml.rs"));

#[link(name = "ggml-cpu", kind = "static")]
#[link(name = "ggml-base", kind = "static")]
#[link(name = "stdc++", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
