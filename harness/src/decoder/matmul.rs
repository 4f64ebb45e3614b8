//! Matrix products on the thread pool.

use std::time::Instant;

use anyhow::Result;
use lowbit::{Activations, Layout, Preparation, PreparationPart, Product, Tokens};

use super::Profile;
use crate::measure::pool::Pool;
use crate::model::Weights;

/// With more parts than threads, a fast core takes work from a slow or busy one.
const PARTS_PER_THREAD: usize = 4;

/// Fewer activations than this take less time to prepare than to hand to another thread.
const ACTIVATIONS_PER_PART: usize = 4096;

/// How many parts to cut a job into.
pub fn parts(pool: &Pool) -> usize {
    if pool.threads() == 1 { 1 } else { pool.threads() * PARTS_PER_THREAD }
}

/// Multiplies, and owns the buffer that activations are prepared in.
#[derive(Debug, Default)]
pub struct Multiplier {
    prepared: Vec<u8>,
}

impl Multiplier {
    /// Multiplies one batch by each named matrix, and sizes each output to fit. The batch is prepared
    /// once for all neighbours that can share it.
    pub fn multiply<const N: usize>(
        &mut self,
        pool: &Pool,
        input: &[f32],
        mut products: [(&'static str, Weights<'_>, &mut Vec<f32>); N],
        profile: &mut Profile,
    ) -> Result<()> {
        for group in products.chunk_by_mut(|a, b| a.1.layout().shares_activations(&b.1.layout())) {
            let (start, layout) = (Instant::now(), group[0].1.layout());
            let tokens = Tokens::new(input, input.len() / layout.cols(), layout.cols());
            let activations = prepare(pool, layout, tokens, &mut self.prepared)?;
            profile.record("activations", Some(layout.kernel().name()), start);
            for (name, weights, output) in group {
                let (start, rows) = (Instant::now(), weights.rows());
                output.resize(tokens.batch() * rows, 0.0);
                let product = weights.product(&activations, output, rows)?;
                pool.for_each(product.split(parts(pool)), Product::run);
                profile.record(name, Some(weights.layout().kernel().name()), start);
            }
        }
        Ok(())
    }
}

/// Prepares `tokens` on the pool, in a `buffer` that grows to fit.
pub fn prepare<'a>(
    pool: &Pool,
    layout: Layout,
    tokens: Tokens<'_>,
    buffer: &'a mut Vec<u8>,
) -> Result<Activations<'a>> {
    buffer.resize(buffer.len().max(layout.activation_bytes(tokens.batch())?), 0);
    let mut preparation = Preparation::new(layout, tokens, buffer)?;
    let parts = parts(pool).min(tokens.batch() * layout.cols() / ACTIVATIONS_PER_PART);
    if parts > 1 {
        pool.for_each(preparation.split(parts), PreparationPart::run);
    }
    Ok(preparation.finish())
}
