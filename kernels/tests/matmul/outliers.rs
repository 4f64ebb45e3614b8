//! Outliers: what counts as one, the accuracy that keeping them apart gives, and its bits on every tier.

use lowbit::head::{Head, Query, Selection};
use lowbit::{Cpu, Format, Kernel, Matrix};
use lowbit_vectors::Rng;

use crate::beside_ggml::assert_no_worse_than_ggml;
use crate::problem::Problem;
use crate::support::guarded::TIGHT;
use crate::support::{assert_same_bits, drawn, for_all, kinds};

impl Problem {
    /// Makes one activation in each 256 a hundred times larger.
    fn plant_outliers(&mut self, rng: &mut Rng) {
        for window in self.input.chunks_mut(self.cols).flat_map(|token| token.chunks_mut(256)) {
            window[rng.below(window.len())] *= 100.0;
        }
    }

    /// The sum of two products: of the activations in `columns` alone, and of all the others.
    fn in_two(&self, columns: &[usize]) -> Vec<f32> {
        let [apart, rest] = [true, false].map(|listed| {
            let kept =
                |(column, &value)| if columns.contains(&column) == listed { value } else { 0.0 };
            let input = self.input.iter().enumerate().map(kept).collect();
            Self { input, weights: self.weights.clone(), ..*self }.reference()
        });
        rest.iter().zip(apart).map(|(rest, apart)| rest + apart).collect()
    }
}

/// The 2-bit table kernels, and those that round 256 activations with one scale.
fn coarse_kernels() -> impl Iterator<Item = Kernel> {
    let is_coarse = |format: Format| format.block_len() == 256 || format == Format::Q2_0;
    Kernel::ALL.iter().copied().filter(move |kernel| is_coarse(kernel.format()))
}

#[test]
fn with_one_activation_in_256_a_hundred_times_larger_no_kernel_is_worse_than_ggml() {
    for &kernel in Kernel::ALL {
        let mut problem = Problem::plain(kernel, 32, 1024, 16);
        problem.plant_outliers(&mut Rng::new(1));
        let output = problem.agreed();
        assert_no_worse_than_ggml(&problem, &output);
        if coarse_kernels().any(|coarse| coarse == kernel) {
            let error = problem.error_of(&output);
            assert!(error <= kernel.max_error(), "{kernel}: {error:e}");
        }
    }
}

/// Rounded with the outlier's scale, every other activation would be zero.
#[test]
fn a_huge_activation_that_meets_no_weight_costs_no_accuracy() {
    for kernel in coarse_kernels().filter(|kernel| kernel.format().has_quantizer()) {
        let (format, rng) = (kernel.format(), &mut Rng::new(2));
        let mut problem = Problem::plain(kernel, 32, 512, 16);
        // Whole runs of 32 zeros stay zeros in every format.
        let weight = |at: usize| if at % 512 < 32 { 0.0 } else { rng.pick(&[-1.0, 1.0]) };
        format.quantize(&Vec::from_iter((0..32 * 512).map(weight)), &mut problem.weights).unwrap();
        problem.input.iter_mut().step_by(512).for_each(|value| *value = 3000.0);
        let error = problem.error_of(&problem.agreed());
        assert!(error <= kernel.max_error(), "{kernel}: {error:e}");
    }
}

/// This needs no weight of zero to hide the outlier behind, which a codebook may lack.
#[test]
fn the_other_activations_are_rounded_as_if_the_outlier_were_zero() {
    for kernel in coarse_kernels() {
        let mut problem = Problem::plain(kernel, 32, 512, 1);
        problem.input[300] = 3000.0;
        assert_same_bits(&problem.agreed(), &problem.in_two(&[300]), kernel);
    }
}

#[test]
fn every_tier_gives_the_bits_of_the_reference() {
    for kernel in coarse_kernels() {
        let block_len = kernel.format().block_len();
        let shapes = drawn(|rng| {
            [rng.within(1..=70), block_len * rng.within(1..=1280 / block_len), rng.within(1..=5)]
        });
        for_all(15, (shapes, kinds(), drawn(Rng::bits)), |(shape, kinds, seed)| {
            let mut problem = Problem::new(kernel, shape, kinds, seed);
            problem.plant_outliers(&mut Rng::new(seed));
            problem.agreed();
        });
    }
}

#[test]
fn outliers_reach_every_panel_of_a_tall_matrix_and_a_head() {
    let mut problem = Problem::plain(Kernel::Q2_K_LUT, 7, 512, 1);
    problem.input[300] = 1000.0;
    let expected = problem.in_two(&[300]).repeat(300);
    problem.repeat_to(2100);
    problem.check(&[Cpu::detect()], TIGHT, &expected);

    let layout = problem.layout(Cpu::detect());
    let weights = Matrix::pack(layout, &problem.weights, vec![0; layout.packed_bytes()]).unwrap();
    let head = Head::new(weights, Selection::Full, []).unwrap();
    let (mut scratch, mut logits) = (vec![0; head.scratch_bytes(0).unwrap()], [0.0; 2100]);
    head.score(&Query::new(&problem.input), &mut scratch).unwrap().scatter(&mut logits).unwrap();
    assert_same_bits(&logits, &expected, "the head");
}

#[test]
fn an_outlier_is_over_32_times_the_mean_of_its_window() {
    // Beside 255 ones the limit is 255 / 7, and beside the 63 ones of a short last window it is 63.
    for (kernel, cols, limit) in [(Kernel::TQ2_0_LUT, 512, 36.45), (Kernel::Q2_0_LUT, 320, 63.0)] {
        // Each of the search's 16 lanes gets its turn.
        for column in (cols - 64..cols).step_by(3) {
            let mut problem = Problem::plain(kernel, 9, cols, 1);
            problem.input.fill(1.0);
            problem.input[column] = -limit - 0.05;
            assert_eq!(problem.agreed(), problem.in_two(&[column]), "{kernel}, column {column}");
            problem.input[column] = limit - 0.05;
            assert_ne!(problem.agreed(), problem.in_two(&[column]), "{kernel}, column {column}");
        }
    }
}
