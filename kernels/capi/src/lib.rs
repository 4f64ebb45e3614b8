//! The C interface. Its doc comments become `include/lowbit.h`.
//!
//! The rules at the top of that header, which `cbindgen.toml` holds, are the safety contract of every
//! function here.

#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for all")]

#[cfg(all(panic = "abort", not(target_family = "wasm")))]
compile_error!("the C interface turns panics into a status, which needs panic = \"unwind\"");

// The header declares things in this order.
mod status;

mod cpu;

mod catalog;

mod matrix;

mod product;

mod attention;

mod deltanet;

mod ops;

mod head;

mod scoring;

mod routing;

mod slots;

mod arguments;
mod handle;
