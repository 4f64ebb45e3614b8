//! The inputs of a product, for a test to change and then run.

use lowbit::{Activations, Cpu, Kernel, Layout};
use lowbit_vectors::{Engine, Input, Matmul, Run, UNWRITTEN, Weights};

use crate::support::guarded::{Edge, Guard, Guarded, TIGHT};
use crate::support::{self, assert_same_bits, cpus, forms};

pub struct Problem {
    pub kernel: Kernel,
    pub cols: usize,
    pub weights: Vec<u8>,
    pub input: Vec<f32>,
}

impl Problem {
    pub fn new(
        kernel: Kernel,
        [rows, cols, batch]: [usize; 3],
        kinds: (Weights<'_>, Input),
        seed: u64,
    ) -> Self {
        let mut weights = vec![0; rows * kernel.format().row_bytes(cols).unwrap()];
        let mut input = vec![0.0; batch * cols];
        let case = Matmul { kinds, seed, ..Matmul::new(kernel, [rows, cols, batch]) };
        support::fill(case, &mut weights, &mut input);
        Self { kernel, cols, weights, input }
    }

    /// Random weights and Gaussian activations.
    pub fn plain(kernel: Kernel, rows: usize, cols: usize, batch: usize) -> Self {
        let seed = (rows ^ cols << 8 ^ batch << 16) as u64;
        Self::new(kernel, [rows, cols, batch], (Weights::Random, Input::Gaussian), seed)
    }

    pub fn row_bytes(&self) -> usize {
        self.kernel.format().row_bytes(self.cols).unwrap()
    }

    pub fn rows(&self) -> usize {
        self.weights.len() / self.row_bytes()
    }

    pub fn batch(&self) -> usize {
        self.input.len() / self.cols
    }

    pub fn layout(&self, cpu: Cpu) -> Layout {
        Layout::new(cpu, self.kernel, self.rows(), self.cols).unwrap()
    }

    pub fn reference(&self) -> Vec<f32> {
        let mut output = vec![UNWRITTEN; self.batch() * self.rows()];
        self.kernel.reference(&self.weights, self.cols, &self.input, &mut output).unwrap();
        output
    }

    /// The product of the dequantized weights, in f64.
    pub fn exact(&self) -> Vec<f64> {
        let mut weights = vec![0.0; self.rows() * self.cols];
        self.kernel.format().dequantize(&self.weights, &mut weights).unwrap();
        let dot = |row: &[f32], token: &[f32]| {
            row.iter().zip(token).map(|(&w, &x)| f64::from(w) * f64::from(x)).sum::<f64>()
        };
        let rows = weights.chunks(self.cols);
        let tokens = self.input.chunks(self.cols);
        tokens.flat_map(|token| rows.clone().map(move |row| dot(row, token))).collect()
    }

    /// The normalized mean squared error of `output`.
    pub fn error_of(&self, output: &[f32]) -> f64 {
        let exact = self.exact();
        let misses = exact.iter().zip(output).map(|(exact, &got)| (exact - f64::from(got)).powi(2));
        misses.sum::<f64>() / exact.iter().map(|exact| exact * exact).sum::<f64>()
    }

    /// Runs `test` on the prepared activations.
    pub fn with_activations<T>(&self, cpu: Cpu, test: impl FnOnce(&Activations<'_>) -> T) -> T {
        let (layout, input) = (self.layout(cpu), Guarded::copy_of(&self.input, TIGHT));
        let mut buffer =
            Guarded::filled(0xa5, layout.activation_bytes(self.batch()).unwrap(), TIGHT);
        test(&Activations::prepare(layout, &input, &mut buffer).unwrap())
    }

    /// The output of `case`, which has this shape, on these inputs.
    pub fn run(&self, case: Matmul<'_>, engine: Engine, guard: &Guard) -> Vec<f32> {
        let fill = |weights: &mut [u8], input: &mut [f32]| {
            weights.copy_from_slice(&self.weights);
            input.copy_from_slice(&self.input);
            Ok(())
        };
        let mut loaded = case.load_from(engine, guard, fill).unwrap();
        loaded.run(guard).unwrap();
        loaded.output().to_vec()
    }

    /// Checks that every tier gives the reference's output, packed and raw, and returns that.
    #[track_caller]
    pub fn agreed(&self) -> Vec<f32> {
        let expected = self.reference();
        self.check(&cpus(), TIGHT, &expected);
        expected
    }

    #[track_caller]
    pub fn check(&self, cpus: &[Cpu], edge: Edge, expected: &[f32]) {
        let shape = [self.rows(), self.cols, self.batch()];
        for &cpu in cpus {
            for loading in forms(self.layout(cpu)) {
                let case = Matmul { loading, ..Matmul::new(self.kernel, shape) };
                let output = self.run(case, Engine::Tier(cpu), &Guard::at(edge));
                assert_same_bits(&output, expected, format!("{case:?} on {cpu:?} at {edge:?}"));
            }
        }
    }

    /// Repeats its rows until there are `rows`, and returns the reference's output for them. That
    /// keeps the slow reference out of a large case.
    pub fn repeat_to(&mut self, rows: usize) -> Vec<f32> {
        let (period, once) = (self.rows(), self.reference());
        let bytes = rows * self.row_bytes();
        self.weights = self.weights.repeat(rows.div_ceil(period));
        self.weights.truncate(bytes);
        once.chunks(period).flat_map(|token| token.iter().copied().cycle().take(rows)).collect()
    }
}
