//! Matrix products: the one driver that every kernel shares, and the families of inner loops.
//!
//! | Family | Formats | A weight meets its activation by |
//! |---|---|---|
//! | [`lut`] | Q1_0, Q2_0, TQ2_0, Q2_K | A lookup in a table of sums of activations |
//! | [`dot`] | Those of 3 to 8 bits | An integer multiply |
//! | [`ternary`] | TQ1_0 | The same, once its base-3 digits are taken apart |
//! | [`codebook`] | IQ1, IQ2 and IQ3 | The same, once its level is loaded from a grid |
//! | [`addsub`] | Q1_0, unpacked | A mask and an add |
//! | [`float`] | F32, F16, BF16 | A multiply in f32 |
//!
//! Each family has a reference, a scalar body, one portable vector body, and tuned loops for ARM.

mod activations;
pub(crate) mod addsub;
pub(crate) mod backend;
pub(crate) mod codebook;
pub(crate) mod dot;
pub(crate) mod driver;
mod expanded;
mod expanded_rows;
pub(crate) mod float;
mod kernel;
mod layout;
mod lookahead;
pub(crate) mod lut;
mod matrix;
mod outliers;
mod pieces;
mod preparation;
mod product;
pub(crate) mod reference;
mod stream;
pub(crate) mod ternary;
pub(crate) mod tokens;
crate::simd::arch::on_portable! { mod gather; }

pub use activations::Activations;
pub use kernel::Kernel;
pub use layout::Layout;
pub use matrix::Matrix;
pub use preparation::{Preparation, PreparationPart};
pub use product::Product;
pub use stream::Stream;
pub use tokens::{Outputs, Tokens};
