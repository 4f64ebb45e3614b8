//! Every matmul kernel on every tier of this CPU. `support` lists the variables that steer it.

#[path = "../support/mod.rs"]
mod support;

mod accuracy;
mod batches;
mod beside_ggml;
mod codecs;
mod equality;
mod errors;
mod hard_inputs;
mod hints;
mod int8;
mod outliers;
mod packing;
mod problem;
mod shapes;
