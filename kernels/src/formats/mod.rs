//! One folder per weight format, and the list that makes them public.

pub(crate) mod floats;
mod format;
mod quantize;

pub(crate) mod int8;
pub(crate) mod iq1_m;
pub(crate) mod iq1_s;
pub(crate) mod iq2_s;
pub(crate) mod iq2_xs;
pub(crate) mod iq2_xxs;
pub(crate) mod iq3_s;
pub(crate) mod iq3_xxs;
pub(crate) mod iq4_nl;
pub(crate) mod iq4_xs;
pub(crate) mod mxfp4;
pub(crate) mod nvfp4;
pub(crate) mod q1_0;
pub(crate) mod q2_0;
pub(crate) mod q2_k;
pub(crate) mod q3_k;
pub(crate) mod q4_0;
pub(crate) mod q4_1;
pub(crate) mod q4_k;
pub(crate) mod q5_0;
pub(crate) mod q5_1;
pub(crate) mod q5_k;
pub(crate) mod q6_k;
pub(crate) mod q8_0;
pub(crate) mod tq1_0;
pub(crate) mod tq2_0;

use floats::{bf16, f16, f32};
pub use format::Format;
use format::{codebook_format, dot_format, format_spec};

use crate::Kernel;

/// Names each folder's `FORMAT` and its kernels. A format's first kernel is its default.
macro_rules! formats {
    ($(#[$doc:meta] $format:ident in $folder:ident {
        $(#[$kernel_doc:meta] $kernel:ident = $($path:ident)::+,)*
    })+) => {
        impl Format {
            $(#[$doc] pub const $format: Self = Self(&$folder::FORMAT);)+

            /// Every format. Later versions may add more.
            pub const ALL: &[Self] = &[$(Self::$format),+];
        }

        impl Kernel {
            $($(#[$kernel_doc] pub const $kernel: Self = Self(&$folder::$($path)::+);)*)+

            /// Every kernel. Later versions may add more.
            pub const ALL: &[Self] = &[$($(Self::$kernel,)*)+];
        }
    };
}

formats! {
    /// 128 signs and an f16 scale in 18 bytes.
    Q1_0 in q1_0 {
        /// `q1_0.lut`: one table lookup for every four weights.
        Q1_0_LUT = lut::LUT,
        /// `q1_0.addsub`: masks and adds over the raw blocks, for weights that cannot be packed.
        Q1_0_ADDSUB = ADDSUB,
    }
    /// 256 two-bit quants, with a scale and a minimum for every 16, in 84 bytes.
    Q2_K in q2_k {
        /// `q2_k.lut`: one table lookup for every two weights.
        Q2_K_LUT = lut::LUT,
    }
    /// 64 two-bit quants that mean -1, 0, 1 and 2, and an f16 scale, in 18 bytes.
    Q2_0 in q2_0 {
        /// `q2_0.lut`: one table lookup for every two weights.
        Q2_0_LUT = lut::LUT,
    }
    /// 256 two-bit quants that mean -1, 0, 1 and 2, and an f16 scale, in 66 bytes.
    TQ2_0 in tq2_0 {
        /// `tq2_0.lut`: one table lookup for every two weights.
        TQ2_0_LUT = lut::LUT,
    }
    /// 32 signed bytes and an f16 scale in 34 bytes.
    Q8_0 in q8_0 {
        /// `q8_0.dot`: exact integer sums over each block, packed or raw.
        Q8_0_DOT = DOT,
    }
    /// 256 four-bit quants, with a scale and a minimum for every 32, in 144 bytes.
    Q4_K in q4_k {
        /// `q4_k.dot`: exact integer sums over each block.
        Q4_K_DOT = DOT,
    }
    /// 256 six-bit quants, with a scale for every 16, in 210 bytes.
    Q6_K in q6_k {
        /// `q6_k.dot`: exact integer sums over each block.
        Q6_K_DOT = DOT,
    }
    /// 32 four-bit quants and an f16 scale in 18 bytes.
    Q4_0 in q4_0 {
        /// `q4_0.dot`: exact integer sums over each block.
        Q4_0_DOT = DOT,
    }
    /// 32 five-bit quants and an f16 scale in 22 bytes.
    Q5_0 in q5_0 {
        /// `q5_0.dot`: exact integer sums over each block.
        Q5_0_DOT = DOT,
    }
    /// 256 three-bit quants, with a scale for every 16, in 110 bytes.
    Q3_K in q3_k {
        /// `q3_k.dot`: exact integer sums over each block.
        Q3_K_DOT = DOT,
    }
    /// 256 five-bit quants, with a scale and a minimum for every 32, in 176 bytes.
    Q5_K in q5_k {
        /// `q5_k.dot`: exact integer sums over each block.
        Q5_K_DOT = DOT,
    }
    /// 32 five-bit quants, an f16 scale and an f16 offset in 24 bytes.
    Q5_1 in q5_1 {
        /// `q5_1.dot`: exact integer sums over each block.
        Q5_1_DOT = DOT,
    }
    /// 32 four-bit quants, an f16 scale and an f16 offset in 20 bytes.
    Q4_1 in q4_1 {
        /// `q4_1.dot`: exact integer sums over each block.
        Q4_1_DOT = DOT,
    }
    /// 32 quants for 16 uneven values, and an f16 scale, in 18 bytes.
    IQ4_NL in iq4_nl {
        /// `iq4_nl.dot`: exact integer sums over each block.
        IQ4_NL_DOT = DOT,
    }
    /// 256 quants for 16 uneven values, with a scale for every 32, in 136 bytes.
    IQ4_XS in iq4_xs {
        /// `iq4_xs.dot`: exact integer sums over each block.
        IQ4_XS_DOT = DOT,
    }
    /// 256 digits that mean -1, 0 and 1, five to a byte, and an f16 scale, in 54 bytes.
    TQ1_0 in tq1_0 {
        /// `tq1_0.dot`: exact integer sums over each block.
        TQ1_0_DOT = DOT,
    }
    /// 32 signed bytes and an f32 scale in 36 bytes, for [`Matrix::set_scaled_rows`](crate::Matrix::set_scaled_rows).
    INT8 in int8 {
        /// `int8.dot`: exact integer sums over each block.
        INT8_DOT = DOT,
    }
    /// IEEE single precision.
    F32 in f32 {
        /// `f32.dot`: sums in f32, of weights where they lie.
        F32_DOT = DOT,
    }
    /// IEEE half precision.
    F16 in f16 {
        /// `f16.dot`: the same, with activations rounded to 13 bits so that the products are exact.
        F16_DOT = DOT,
    }
    /// The upper half of an f32.
    BF16 in bf16 {
        /// `bf16.dot`: sums in f32, of weights where they lie.
        BF16_DOT = DOT,
    }
    /// 32 four-bit floats, and a power of two as their scale, in 17 bytes.
    MXFP4 in mxfp4 {
        /// `mxfp4.dot`: exact integer sums over each block.
        MXFP4_DOT = DOT,
    }
    /// 64 four-bit floats, with an eight-bit float as the scale of every 16, in 36 bytes.
    NVFP4 in nvfp4 {
        /// `nvfp4.dot`: exact integer sums over every 16 weights.
        NVFP4_DOT = DOT,
    }
    /// 256 weights in 50 bytes, with a grid index of 11 bits for every 8 and a scale for every 32.
    IQ1_S in iq1_s {
        /// `iq1_s.dot`: exact integer sums over each block, where it lies.
        IQ1_S_DOT = DOT,
    }
    /// 256 weights in 56 bytes, with a grid index of 11 bits for every 8 and a scale for every 16.
    IQ1_M in iq1_m {
        /// `iq1_m.dot`: exact integer sums over each block, where it lies.
        IQ1_M_DOT = DOT,
    }
    /// 256 weights in 66 bytes, with a grid index of 8 bits for every 8 and a scale for every 32.
    IQ2_XXS in iq2_xxs {
        /// `iq2_xxs.dot`: exact integer sums over each block, where it lies.
        IQ2_XXS_DOT = DOT,
    }
    /// 256 weights in 74 bytes, with a grid index of 9 bits for every 8 and a scale for every 16.
    IQ2_XS in iq2_xs {
        /// `iq2_xs.dot`: exact integer sums over each block, where it lies.
        IQ2_XS_DOT = DOT,
    }
    /// 256 weights in 82 bytes, with a grid index of 10 bits for every 8 and a scale for every 16.
    IQ2_S in iq2_s {
        /// `iq2_s.dot`: exact integer sums over each block, where it lies.
        IQ2_S_DOT = DOT,
    }
    /// 256 weights in 98 bytes, with a grid index of 8 bits for every 4 and a scale for every 32.
    IQ3_XXS in iq3_xxs {
        /// `iq3_xxs.dot`: exact integer sums over each block, where it lies.
        IQ3_XXS_DOT = DOT,
    }
    /// 256 weights in 110 bytes, with a grid index of 9 bits for every 4 and a scale for every 32.
    IQ3_S in iq3_s {
        /// `iq3_s.dot`: exact integer sums over each block, where it lies.
        IQ3_S_DOT = DOT,
    }
}
