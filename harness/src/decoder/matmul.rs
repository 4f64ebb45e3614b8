//! Matrix products on the thread pool.

use std::time::Instant;

use anyhow::Result;
use lowbit::{Activations, Kernel, Product};

use super::Profile;
use super::outliers::{self, SplitBatch};
use crate::measure::pool::Pool;
use crate::model::Weights;

/// With more parts than threads, a fast core takes work from a slow or busy one.
const PARTS_PER_THREAD: usize = 4;

/// How many parts to cut a job into.
pub fn parts(pool: &Pool) -> usize {
    if pool.threads() == 1 { 1 } else { pool.threads() * PARTS_PER_THREAD }
}

/// Multiplies, and owns the buffer that activations are prepared in.
#[derive(Debug)]
pub struct Multiplier<'a> {
    pool: &'a Pool,
    prepared: Vec<u8>,
    split: SplitBatch,
}

impl<'a> Multiplier<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self { pool, prepared: Vec::new(), split: SplitBatch::default() }
    }

    /// Multiplies one batch by each named matrix, and sizes each output to fit. The batch is prepared
    /// once for all neighbours that share a kernel.
    pub fn multiply<const N: usize>(
        &mut self,
        input: &[f32],
        mut products: [(&'static str, Weights, &mut Vec<f32>); N],
        profile: &mut Profile,
    ) -> Result<()> {
        let kernel = |weights: &Weights| -> Kernel { weights.layout().kernel() };
        for group in products.chunk_by_mut(|a, b| kernel(&a.1) == kernel(&b.1)) {
            let (start, layout) = (Instant::now(), group[0].1.layout());
            let is_split = layout.kernel().format().block_len() == outliers::BLOCK;
            let input = if is_split { self.split.split(input, layout.cols()) } else { input };
            let (batch, kernel) = (input.len() / layout.cols(), Some(layout.kernel().name()));
            self.prepared.resize(self.prepared.len().max(layout.activation_bytes(batch)?), 0);
            let activations = Activations::prepare(layout, input, &mut self.prepared)?;
            profile.record("activations", kernel, start);
            for (name, weights, output) in group {
                let start = Instant::now();
                output.resize(batch * weights.rows(), 0.0);
                let product = weights.product(&activations, output, weights.rows())?;
                self.pool.for_each(product.split(parts(self.pool)), Product::run);
                if is_split {
                    self.split.merge(output, weights.rows());
                }
                profile.record(name, kernel, start);
            }
        }
        Ok(())
    }
}
