//! Finds whether a window of activations has outliers, in one vector pass.
//!
//! ```text
//! for each chunk of 16 values:      sums += |chunk|;  largest = max(largest, |chunk|)
//! limit = (the 16 sums, folded in halves) × 32 / (the number of values)
//! there are outliers if any lane of `largest` is over the limit
//! ```
//!
//! That is a load and three operations for each vector, or four on x86, whose maximum takes two.

crate::simd::arch::on_armv7! { mod armv7; }

use crate::Cpu;
use crate::simd::{Chunk, Simd, Vector, dispatch, enter, fold};

/// An outlier is over this many times its window's mean magnitude.
const RATIO: f32 = 32.0;
/// Each running sum starts at 2^-100. Adding a subnormal to that changes nothing, so it does not matter
/// that ARMv7's NEON flushes subnormals to zero.
const SUM_START: f32 = f32::from_bits((127 - 100) << 23);

/// The magnitude above which a value of `window` is an outlier, if it has one. The window is one or more
/// whole chunks. If a value is not finite, neither is the limit, and then no value is over it.
pub(super) fn limit(cpu: Cpu, window: &[f32]) -> Option<f32> {
    let chunks = window.as_chunks().0;
    let Magnitudes { sum, largest } = dispatch!(cpu, isa {
        Portable | Neon | Scalar => in_vectors(*isa, chunks),
        Armv7 => armv7::magnitudes(*isa, chunks),
    });
    let limit = sum * (RATIO / window.len() as f32);
    (largest > limit).then_some(limit)
}

/// What the search needs to know of a window's magnitudes.
struct Magnitudes {
    sum: f32,
    largest: f32,
}

fn in_vectors(isa: impl Simd, chunks: &[Chunk]) -> Magnitudes {
    enter!(isa, {
        let (mut sums, mut largest) = (isa.splat(SUM_START), isa.splat(0.0));
        for chunk in chunks {
            let magnitudes = isa.load(chunk).abs();
            (sums, largest) = (sums.add(magnitudes), largest.max(magnitudes));
        }
        let larger = |a: f32, b: f32| if a > b { a } else { b };
        let sum = fold(isa.floats(sums), |a, b| a + b);
        Magnitudes { sum, largest: fold(isa.floats(largest), larger) }
    })
}
