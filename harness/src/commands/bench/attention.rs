//! Attention of 16 query heads over 8 KV heads, in a position-major f16 cache.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use lowbit::attention::{Attention, Cache, Element, Inputs, Pruning, Stats};
use lowbit::{Cpu, math};

use super::{Args, Cell, Row, Workload};
use crate::commands::options::{Shape, Subject};
use crate::measure::buffer::{Aligned, filled};
use crate::measure::check::{self, Mismatch};
use crate::measure::pool::{Pool, lock};
use crate::measure::random::{Draw, Rng};

const SHAPE: Shape = Shape { rows: 1024, cols: 128 };
const HEADS: usize = 16;
const KV_HEADS: usize = 8;
/// Gaussian scores with this deviation make `threshold:1e-3` keep about a fifth of 1,024 keys, as it
/// does in a trained model.
const SCORE_DEVIATION: f32 = 2.9;

pub(super) fn plan(args: &Args, cpu: Cpu) -> Result<Cell<'_>> {
    ensure!(!args.unpacked, "--unpacked does not apply");
    let shape = args.shape.unwrap_or(SHAPE);
    let attention = Attention::new(cpu, HEADS, KV_HEADS, shape.cols)?;
    let scratch_bytes = attention.scratch_bytes(shape.rows, args.batch)?;
    let queries = (args.batch as u64) * (HEADS * shape.cols) as u64;
    Ok(Cell {
        subject: Subject::Attention,
        cpu,
        shape,
        // One for the score and one for the value, for each key of each query.
        multiply_adds: 2.0 * queries as f64 * shape.rows as f64,
        streamed_bytes: layer_bytes(shape) as u64,
        other_bytes: 2 * 4 * queries + args.threads.unwrap_or(1) as u64 * scratch_bytes as u64,
        build: Box::new(move |copies| {
            let mut rng = Rng::new(0);
            let queries = rng.gaussians(queries as usize, SCORE_DEVIATION)?;
            let scratch = (0..args.threads.unwrap_or(1))
                .map(|_| Aligned::zeroed(scratch_bytes).map(Mutex::new));
            Ok(Box::new(Attend {
                attention,
                layers: Layers::new(shape, copies, &mut rng)?,
                pruning: args.attention.unwrap_or_default(),
                output: filled(queries.len(), f32::NAN)?,
                queries,
                scratch: scratch.collect::<Result<_>>()?,
                stats: Stats::default(),
            }))
        }),
    })
}

fn layer_bytes(shape: Shape) -> usize {
    2 * shape.rows * KV_HEADS * shape.cols * size_of::<u16>()
}

/// Copies of one layer's keys and values.
struct Layers {
    shape: Shape,
    bytes: Aligned,
    next: usize,
}

impl Layers {
    fn new(shape: Shape, copies: usize, rng: &mut Rng) -> Result<Self> {
        let mut bytes = Aligned::zeroed(copies * layer_bytes(shape))?;
        let mut palette = [0; 4096];
        math::to_f16(Cpu::SCALAR, &rng.gaussians(palette.len(), 1.0)?, &mut palette)?;
        let (first, others) = bytes.split_at_mut(layer_bytes(shape));
        first.as_chunks_mut().0.fill_with(|| rng.pick(&palette).to_ne_bytes());
        others.chunks_exact_mut(first.len()).for_each(|copy| copy.copy_from_slice(first));
        Ok(Self { shape, bytes, next: 0 })
    }

    /// Inputs over the copy that has been out of use the longest.
    fn next<'a>(&'a mut self, queries: &'a [f32], pruning: Pruning) -> Inputs<'a> {
        let (start, len, Shape { rows: keys, cols: head_size }) =
            (self.next, layer_bytes(self.shape), self.shape);
        self.next = (start + len) % self.bytes.len();
        let cache = |start| {
            Cache::from_bytes(
                Element::F16,
                &self.bytes[start..][..len / 2],
                KV_HEADS * head_size,
                head_size,
            )
        };
        let mut inputs = Inputs::new(queries, cache(start), cache(start + len / 2), keys);
        inputs.pruning = pruning;
        inputs
    }
}

struct Attend {
    attention: Attention,
    layers: Layers,
    pruning: Pruning,
    queries: Vec<f32>,
    output: Vec<f32>,
    /// One for each thread.
    scratch: Vec<Mutex<Aligned>>,
    stats: Stats,
}

impl Workload for Attend {
    /// The queries all see the same keys, so the last one stands for a batch.
    fn check(&mut self, pool: &Pool) -> Result<()> {
        self.run(pool)?;
        let last = self.queries.len() - HEADS * self.layers.shape.cols;
        let inputs = self.layers.next(&self.queries[last..], self.pruning);
        let mut expected = vec![0.0; inputs.queries.len()];
        let stats =
            self.attention.reference(&inputs, &mut expected, &mut lock(&self.scratch[0]))?;
        ensure!(
            last > 0 || stats == self.stats,
            Mismatch(format!("{:?}, not {stats:?}", self.stats))
        );
        Ok(check::same_bits(&self.output[last..], &expected)?)
    }

    fn run(&mut self, pool: &Pool) -> Result<()> {
        let job =
            self.attention.job(&self.layers.next(&self.queries, self.pruning), &mut self.output)?;
        let total = Mutex::new(Stats::default());
        pool.try_for_each(job.split(pool.threads()), |thread, part| {
            part.run(&mut lock(&self.scratch[thread])).map(|stats| lock(&total).merge(stats))
        })?;
        self.stats = *lock(&total);
        Ok(())
    }

    fn finish(self: Box<Self>, mut row: Row) -> Result<Row> {
        row.setting = Some(self.pruning.to_string());
        row.kept = Some(self.stats.kept as f64 / self.stats.visible as f64);
        Ok(row)
    }
}
