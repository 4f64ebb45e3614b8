//! Matrix products: the one driver that every kernel shares, and the two families of inner loops.

mod activations;
pub(crate) mod backend;
pub(crate) mod dot;
pub(crate) mod driver;
mod kernel;
mod layout;
#[cfg(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "arm", target_has_atomic = "64", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
))]
pub(crate) mod lookahead;
pub(crate) mod lut;
mod matrix;
pub(crate) mod outliers;
mod pieces;
mod preparation;
mod product;
mod stream;
mod tokens;

pub use activations::Activations;
pub use kernel::Kernel;
pub use layout::Layout;
pub use matrix::Matrix;
pub use preparation::{Preparation, PreparationPart};
pub use product::Product;
pub use stream::Stream;
pub use tokens::{Outputs, Tokens};
