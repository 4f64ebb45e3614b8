//! The operators between a model's products: activations, norms, RoPE, softmax and the short convolution.
//!
//! Each gives the bits of its [`reference`](mod@reference) on every CPU, which the platform's `exp` and `sin` do not. Where a
//! result is NaN its payload may differ. They work in place on one row of any length, so threads share a
//! batch by its rows.
//!
//! ```
//! use lowbit::Cpu;
//! use lowbit::ops::{self, Function, Norm};
//!
//! let (cpu, mut hidden) = (Cpu::detect(), [3.0, -3.0, 3.0, -3.0]);
//! ops::normalize(cpu, Norm::Rms, 0.0, &mut hidden)?;
//! ops::multiply(cpu, &mut hidden, &[20.0, 50.0, 0.0, -30.0])?; // The norm's weights.
//! ops::gate(cpu, Function::Silu, &mut hidden, &[0.5; 4])?;
//! assert_eq!(hidden, [10.0, 0.0, 0.0, 15.0]);
//! # Ok::<(), lowbit::Error>(())
//! ```

crate::simd::arch::on_armv7! { pub(crate) mod armv7; }
pub(crate) mod constants;
pub(crate) mod conversions;
mod convolution;
pub(crate) mod formulas;
pub(crate) mod functions;
mod loops;
pub mod reference;
mod rope;
mod rows;

pub use convolution::{MAX_TAPS, convolve};
pub use functions::{Function, apply, gate};
pub use rope::{Pairing, Ramp, Rope, angles, rotate};
pub use rows::{Norm, add, multiply, normalize, scale, softmax, sum};

pub(crate) use conversions::{Q8_0_BYTES, Q8_0_LEN};
