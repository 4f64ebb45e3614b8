//! The operators on ARMv7.

use super::conversions::{self, Conversions, NEARLY_HALF, Q8_0_BYTES};
use crate::simd::armv7::Armv7;
use crate::simd::{CHUNK, Chunk, SIGN};

/// The routine `$name` of `formulas.s`, or of a further file that builds on its formulas and has these
/// `const` operands.
macro_rules! named {
    ($name:literal $(, $file:expr, $($operands:tt)*)?) => {{
        use $crate::ops::constants as math;
        $crate::simd::armv7::chunks::routine!(
            $name,
            [
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/simd/armv7/chunks.s")),
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/armv7/formulas.s"))
                $(, $file)?
            ],
            floor = const math::FLOOR.to_bits(),
            exp_lowest = const math::EXP_LOWEST.to_bits(),
            log2_e = const core::f32::consts::LOG2_E.to_bits(),
            rounder = const math::ROUNDER.to_bits(),
            ln_2_high = const math::LN_2_PARTS[0].to_bits(),
            ln_2_low = const math::LN_2_PARTS[1].to_bits(),
            term5 = const math::EXP_TERMS[0].to_bits(),
            term4 = const math::EXP_TERMS[1].to_bits(),
            term3 = const math::EXP_TERMS[2].to_bits(),
            term2 = const math::EXP_TERMS[3].to_bits(),
            term1 = const math::EXP_TERMS[4].to_bits(),
            term0 = const math::EXP_TERMS[5].to_bits(),
            line_slope = const math::RECIPROCAL_LINE[0].to_bits(),
            line_intercept = const math::RECIPROCAL_LINE[1].to_bits(),
            newton_steps = const math::RECIPROCAL_STEPS,
            $($($operands)*)?
        )
    }};
}
pub(crate) use named;

mod loops;

impl Conversions for Armv7 {
    fn to_q8_0(&self, blocks: &mut [[u8; Q8_0_BYTES]], values: &[[Chunk; 2]]) {
        for (block, values) in blocks.iter_mut().zip(values) {
            // SAFETY: the routine changes nothing.
            let largest = unsafe { self.run(named!("largest"), &mut [(); 2], values, [0; 3]) };
            conversions::write_block(block, values, f32::from_bits(largest), |inverse| {
                let (mut quants, words) =
                    ([[0; CHUNK]; 2], [inverse.to_bits(), NEARLY_HALF.to_bits(), SIGN]);
                // SAFETY: the routine writes 16 bytes at a time.
                unsafe { self.run(named!("quants"), &mut quants, values, words) };
                quants
            });
        }
    }

    fn to_f16(&self, halves: &mut [[u16; CHUNK]], values: &[Chunk]) {
        // SAFETY: the routine writes 16 halves at a time.
        unsafe { self.run(named!("to_f16"), halves, values, [0; 3]) };
    }
}
