//! F32, F16 and BF16. A block is one little-endian float, which is also its block scale.

use crate::matmul::float::{Encoding, Floats, reference};

/// Defines a module that stands for a format's folder.
macro_rules! float_format {
    ($module:ident, $name:literal, $ggml_type:expr, $encoding:ident, rounds: $rounds:expr) => {
        pub(crate) mod $module {
            use super::{Encoding, Floats, dequantize, quantize};
            use crate::matmul::backend::{FormatSpec, KernelSpec};

            struct Codec;

            impl Floats for Codec {
                const ENCODING: Encoding = Encoding::$encoding;
                const ROUNDS: bool = $rounds;
            }

            pub(crate) static FORMAT: FormatSpec = crate::formats::format_spec!(
                $name,
                $ggml_type,
                1,
                Codec::BYTES,
                core::slice::from_ref(&(0..Codec::BYTES)),
                Some(quantize::<Codec>),
                dequantize::<Codec>
            );
            pub(crate) static DOT: KernelSpec =
                crate::matmul::float::kernel::<Codec>(concat!($name, ".dot"), &FORMAT);
        }
    };
}

float_format!(f32, "f32", 0, F32, rounds: false);
float_format!(f16, "f16", 1, F16, rounds: true);
float_format!(bf16, "bf16", 30, Bf16, rounds: false);
// For a router, which is given no buffer to round its activations into. It is not in the list.
float_format!(unrounded_f16, "f16", 1, F16, rounds: false);

/// Rounds to nearest, ties to even.
fn quantize<F: Floats>(values: &[f32], blocks: &mut [u8]) {
    for (&value, block) in values.iter().zip(blocks.chunks_exact_mut(F::BYTES)) {
        match F::ENCODING {
            Encoding::F32 => block.copy_from_slice(&value.to_le_bytes()),
            Encoding::F16 => block.copy_from_slice(&half::f16::from_f32_const(value).to_le_bytes()),
            Encoding::Bf16 => {
                block.copy_from_slice(&half::bf16::from_f32_const(value).to_le_bytes())
            }
        }
    }
}

fn dequantize<F: Floats>(blocks: &[u8], values: &mut [f32]) {
    for (value, block) in values.iter_mut().zip(blocks.chunks_exact(F::BYTES)) {
        *value = reference::weight::<F>(block);
    }
}
