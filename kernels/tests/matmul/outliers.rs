//! Outlier protection: its accuracy, and that every tier gives the bits of its reference.

use lowbit::head::{Head, Query, Selection};
use lowbit::{Activations, Cpu, Kernel, Layout, Matrix};
use lowbit_vectors::{Rng, UNWRITTEN};

use crate::beside_ggml::assert_no_worse_than_ggml;
use crate::problem::Problem;
use crate::support::guarded::{Guarded, TIGHT};
use crate::support::{assert_same_bits, cpus, drawn, for_all, kinds};

impl Problem {
    pub fn protected_reference(&self) -> Vec<f32> {
        let (mut output, mut scratch) =
            (vec![UNWRITTEN; self.batch() * self.rows()], vec![0.0; self.cols]);
        self.kernel
            .protected_reference(&self.weights, self.cols, &self.input, &mut output, &mut scratch)
            .unwrap();
        output
    }

    /// The product with activations of `layout`, of weights that were packed without protection.
    fn product(&self, layout: Layout) -> Vec<f32> {
        let plain = self.layout(layout.cpu());
        let weights = Matrix::pack(plain, &self.weights, vec![0; plain.packed_bytes()]).unwrap();
        let mut buffer =
            Guarded::filled(0xa5, layout.activation_bytes(self.batch()).unwrap(), TIGHT);
        let mut output = vec![UNWRITTEN; self.batch() * self.rows()];
        weights
            .mul(&Activations::prepare(layout, &self.input, &mut buffer).unwrap(), &mut output)
            .unwrap();
        output
    }

    /// Makes one activation in each 256 a hundred times larger.
    fn plant_outliers(&mut self, rng: &mut Rng) {
        for window in self.input.chunks_mut(self.cols).flat_map(|token| token.chunks_mut(256)) {
            window[rng.below(window.len())] *= 100.0;
        }
    }
}

fn coarse_kernels() -> impl Iterator<Item = Kernel> {
    Kernel::ALL.iter().copied().filter(|kernel| kernel.needs_outlier_protection())
}

#[test]
fn with_one_activation_in_256_a_hundred_times_larger_no_kernel_is_worse_than_ggml() {
    for &kernel in Kernel::ALL {
        let mut problem = Problem::plain(kernel, 32, 1024, 16);
        problem.plant_outliers(&mut Rng::new(1));
        let layout = problem.layout(Cpu::detect());
        let outputs = [layout, layout.protect_outliers()].map(|layout| problem.product(layout));
        assert_no_worse_than_ggml(&problem, &outputs[1]);
        let [plain, protected] = outputs.map(|output| problem.error_of(&output));
        assert!(
            !kernel.needs_outlier_protection() || protected < plain / 4.0,
            "{kernel} gains little"
        );
    }
}

#[test]
fn every_tier_gives_the_bits_of_the_protected_reference() {
    for kernel in coarse_kernels() {
        let block_len = kernel.format().block_len();
        let shapes = drawn(|rng| {
            [rng.within(1..=70), block_len * rng.within(1..=1280 / block_len), rng.within(1..=5)]
        });
        for_all(15, (shapes, kinds(), drawn(Rng::bits)), |(shape, kinds, seed)| {
            let mut problem = Problem::new(kernel, shape, kinds, seed);
            problem.plant_outliers(&mut Rng::new(seed));
            let expected = problem.protected_reference();
            for cpu in cpus() {
                let output = problem.product(problem.layout(cpu).protect_outliers());
                assert_same_bits(&output, &expected, format!("{kernel} on {cpu:?}"));
            }
        });
    }
}

#[test]
fn outliers_reach_every_panel_of_a_tall_matrix_and_a_head() {
    let mut problem = Problem::plain(Kernel::Q2_K_LUT, 7, 512, 1);
    problem.input[300] = 1000.0;
    let once = problem.protected_reference();
    problem.repeat_to(2100);
    let layout = problem.layout(Cpu::detect()).protect_outliers();
    assert_same_bits(&problem.product(layout), &once.repeat(300), "the product");

    let weights = Matrix::pack(layout, &problem.weights, vec![0; layout.packed_bytes()]).unwrap();
    let head = Head::new(weights, Selection::Full, []).unwrap();
    let (mut scratch, mut logits) = (vec![0; head.scratch_bytes(0).unwrap()], [0.0; 2100]);
    head.score(&Query::new(&problem.input), &mut scratch).unwrap().scatter(&mut logits).unwrap();
    assert_same_bits(&logits, &once.repeat(300), "the head");
}

#[test]
fn an_outlier_is_over_32_times_the_mean_and_other_tokens_keep_their_bits() {
    let mut problem = Problem::plain(Kernel::TQ2_0_LUT, 40, 256, 2);
    // With 255 ones, the limit is 255 / 7.
    problem.input.fill(1.0);
    (problem.input[9], problem.input[256 + 9]) = (36.4, -36.5);
    let (plain, protected) =
        (problem.reference(), problem.product(problem.layout(Cpu::detect()).protect_outliers()));
    assert_eq!(protected[..40], plain[..40]);
    assert_ne!(protected[40..], plain[40..]);
}

#[test]
fn a_kernel_needs_protection_on_all_tiers_or_on_none() {
    for &kernel in Kernel::ALL {
        assert!(!(kernel.needs_outlier_protection() && kernel.runs_raw()), "{kernel}");
        for cpu in cpus() {
            let layout = Layout::new(cpu, kernel, 1, 256).unwrap();
            assert_eq!(layout != layout.protect_outliers(), kernel.needs_outlier_protection());
        }
    }
}
