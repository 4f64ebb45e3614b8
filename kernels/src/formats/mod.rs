//! One folder per weight format, and the list that makes them public.

mod format;
pub(crate) mod q1_0;
pub(crate) mod q2_0;
pub(crate) mod q2_k;
pub(crate) mod q8_0;
pub(crate) mod tq2_0;

pub use format::Format;
use format::format_spec;

use crate::Kernel;

/// Names each folder's `FORMAT` and each kernel module's `KERNEL`. A format's first kernel is its
/// default.
macro_rules! formats {
    ($(#[$doc:meta] $format:ident in $folder:ident {
        $(#[$kernel_doc:meta] $kernel:ident in $module:ident,)*
    })+) => {
        impl Format {
            $(#[$doc] pub const $format: Self = Self(&$folder::FORMAT);)+

            /// Every format. Later versions may add more.
            pub const ALL: &[Self] = &[$(Self::$format),+];
        }

        impl Kernel {
            $($(#[$kernel_doc] pub const $kernel: Self = Self(&$folder::$module::KERNEL);)*)+

            /// Every kernel. Later versions may add more.
            pub const ALL: &[Self] = &[$($(Self::$kernel,)*)+];
        }
    };
}

formats! {
    /// 128 signs and an f16 scale in 18 bytes.
    Q1_0 in q1_0 {
        /// `q1_0.lut`: one table lookup for every four weights.
        Q1_0_LUT in lut,
        /// `q1_0.addsub`: masks and adds over the raw blocks, for weights that cannot be packed.
        Q1_0_ADDSUB in addsub,
    }
    /// 256 two-bit codes, with a scale and a minimum for every 16, in 84 bytes.
    Q2_K in q2_k {
        /// `q2_k.lut`: one table lookup for every two weights.
        Q2_K_LUT in lut,
    }
    /// 64 two-bit codes that mean -1, 0, 1 and 2, and an f16 scale, in 18 bytes.
    Q2_0 in q2_0 {
        /// `q2_0.lut`: one table lookup for every two weights.
        Q2_0_LUT in lut,
    }
    /// 256 two-bit codes that mean -1, 0, 1 and 2, and an f16 scale, in 66 bytes.
    TQ2_0 in tq2_0 {
        /// `tq2_0.lut`: one table lookup for every two weights.
        TQ2_0_LUT in lut,
    }
    /// 32 signed bytes and an f16 scale in 34 bytes.
    Q8_0 in q8_0 {
        /// `q8_0.dot`: exact integer sums over each block, packed or raw.
        Q8_0_DOT in dot,
    }
}
