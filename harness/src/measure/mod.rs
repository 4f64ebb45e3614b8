//! Running the kernels: their inputs, buffers and threads, and the checks and timing of the results.

pub mod buffer;
pub mod check;
pub mod multiply;
pub mod pool;
pub mod random;
pub mod timing;
