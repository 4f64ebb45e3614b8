//! Attention on every tier that runs here. `support` lists the variables that steer the suite.

#[path = "../support/mod.rs"]
mod support;

mod accuracy;
mod caches;
mod equality;
mod errors;
mod hard_inputs;
mod long_rows;
mod problem;
