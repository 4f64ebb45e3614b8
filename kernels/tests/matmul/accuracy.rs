//! The references are within their stated error of the exact product.

use std::f64::consts::TAU;

use lowbit::Kernel;
use lowbit_vectors::{Rng, Weights};
use proptest::prelude::*;

use crate::problem::Problem;
use crate::support::{for_all, some_kernels};

#[test]
fn the_stated_errors_are_those_of_the_contract() {
    for kernel in Kernel::ALL {
        // Table kernels of two or three bits, with their scales, may round more.
        let bits = (8 * kernel.format().block_bytes()) as f64 / kernel.format().block_len() as f64;
        let coarse = kernel.name().ends_with(".lut") && (1.5..4.0).contains(&bits);
        assert!(kernel.max_error() <= if coarse { 2.5e-4 } else { 1e-4 }, "{kernel}");
    }
}

/// The bound is on a mean. Rows share the rounding of the activations, so it takes many tokens as well
/// as many rows for a sample to come near it. `tq2_0.lut` is closest to its bound of 2.5e-4: with 64
/// of each, its samples have a mean of 2.06e-4 and a standard deviation of 0.09e-4.
#[test]
fn the_references_are_within_their_stated_error() {
    // The references have the same bits everywhere, so a short run makes do with some of them.
    for kernel in some_kernels() {
        for weights in [Weights::Random, Weights::Quantized] {
            for_all(2, (1..=3usize, -20..=20, any::<u64>()), |(width, exponent, seed)| {
                let mut problem = Problem::plain(kernel, 64, 256 * width, 64);
                let rng = &mut Rng::new(seed);
                // `Problem::new` would repeat a few quantized blocks, which is too small a sample.
                weights.fill(kernel.format(), rng, &mut problem.weights);
                problem.input.fill_with(|| (normal(rng) * 2f64.powi(exponent)) as f32);
                let error = problem.error_of(&problem.reference());
                println!("{kernel}, {weights:?} weights: {error:.1e}");
                assert!(error <= kernel.max_error(), "{kernel}, {weights:?} weights: {error:e}");
            });
        }
    }
}

/// By Box and Muller's method, with the full tails that the vectors' generator lacks.
fn normal(rng: &mut Rng) -> f64 {
    let [radius, angle] = [(); 2].map(|()| ((rng.bits() >> 11) + 1) as f64 / 2f64.powi(53));
    (-2.0 * radius.ln()).sqrt() * (TAU * angle).cos()
}
