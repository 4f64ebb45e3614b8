#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unstable_features)]
#![warn(missing_docs)]

pub mod attention;
mod cpu;
pub mod deltanet;
mod error;
pub mod experts;
mod formats;
pub mod head;
pub mod math;
mod matmul;
mod names;
pub mod ops;
mod simd;

pub use cpu::{Cpu, Tier};
pub use error::Error;
pub use formats::Format;
pub use matmul::{
    Activations, Kernel, Layout, Matrix, Outputs, Preparation, PreparationPart, Product, Stream,
    Tokens,
};
