//! The KV cache, and attention over it on the thread pool.

use std::sync::Mutex;

use anyhow::{Context, Result};
use lowbit::attention::{Attention, Cache, Inputs, Pruning, Stats, Visible};
use lowbit::{Cpu, Format, math};

use super::matmul::parts;
use crate::host::ensure_room;
use crate::measure::pool::{Pool, lock};
use crate::model::{Config, Model};

/// The f16 values in a cache line.
const LINE: usize = 32;

/// The type in which keys and values are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum CacheType {
    #[default]
    F16,
    #[value(name = "q8_0")]
    Q8_0,
}

impl CacheType {
    /// The bytes that the keys and values of one token take, in all layers.
    pub fn token_bytes(self, config: &Config) -> Result<u64> {
        let row = match self {
            Self::F16 => config.head_size * size_of::<u16>(),
            Self::Q8_0 => Format::Q8_0.row_bytes(config.head_size).with_context(|| {
                format!("a q8_0 cache cannot hold heads of size {}; use f16", config.head_size)
            })?,
        };
        Ok(2 * config.layers as u64 * config.kv_heads as u64 * row as u64)
    }

    /// Its name, and the least magnitude that it would store as an infinity.
    pub(super) fn limit(self) -> (&'static str, f32) {
        match self {
            Self::F16 => ("f16", 65_520.0),
            Self::Q8_0 => ("q8_0", 127.0 * 65_520.0),
        }
    }
}

/// The keys and then the values of each layer. The system provides the pages as they are first
/// written, so room that is never used costs nothing.
#[derive(Debug)]
enum Storage {
    /// They start at a cache line.
    F16 {
        halves: Vec<u16>,
        start: usize,
    },
    Q8_0(Vec<u8>),
}

impl Storage {
    /// `at` counts values.
    fn write(&mut self, cpu: Cpu, at: usize, row: &[f32]) -> Result<(), lowbit::Error> {
        match self {
            Self::F16 { halves, start } => {
                math::to_f16(cpu, row, &mut halves[*start + at..][..row.len()])
            }
            Self::Q8_0(blocks) => {
                math::to_q8_0(cpu, row, &mut blocks[q8_0_bytes(at)..][..q8_0_bytes(row.len())])
            }
        }
    }

    fn view(&self, at: usize, position_stride: usize, head_stride: usize) -> Cache<'_> {
        match self {
            Self::F16 { halves, start } => {
                Cache::f16(&halves[start + at..], position_stride, head_stride)
            }
            Self::Q8_0(blocks) => {
                Cache::q8_0(&blocks[q8_0_bytes(at)..], position_stride, head_stride)
            }
        }
    }
}

fn q8_0_bytes(values: usize) -> usize {
    values / Format::Q8_0.block_len() * Format::Q8_0.block_bytes()
}

/// Keys and values by layer, then KV head, then position: the order that attention reads.
#[derive(Debug)]
pub struct KvCache {
    pub kind: CacheType,
    cpu: Cpu,
    attention: Attention,
    scale: Option<f32>,
    query_width: usize,
    kv_heads: usize,
    head_size: usize,
    capacity: usize,
    storage: Storage,
    /// The scratch of each thread.
    scratch: Vec<Mutex<Vec<u8>>>,
}

impl KvCache {
    pub fn new(model: &Model, kind: CacheType, capacity: usize, threads: usize) -> Result<Self> {
        let (cpu, config) = (model.cpu, &model.config);
        let bytes = kind.token_bytes(config)? * capacity as u64;
        ensure_room(&format!("a context of {capacity} tokens"), bytes + 2 * LINE as u64)?;
        let storage = match kind {
            CacheType::F16 => {
                let halves = vec![0u16; bytes as usize / size_of::<u16>() + LINE];
                let start = (halves.as_ptr().addr() / size_of::<u16>()).wrapping_neg() % LINE;
                Storage::F16 { halves, start }
            }
            CacheType::Q8_0 => Storage::Q8_0(vec![0; bytes as usize]),
        };
        Ok(Self {
            kind,
            cpu,
            attention: Attention::new(cpu, config.heads, config.kv_heads, config.head_size)?,
            scale: config.scales.attention,
            query_width: config.query_width(),
            kv_heads: config.kv_heads,
            head_size: config.head_size,
            capacity,
            storage,
            scratch: (0..threads).map(|_| Mutex::default()).collect(),
        })
    }

    /// The most tokens that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Where the keys and the values of a layer start.
    fn starts(&self, layer: usize) -> [usize; 2] {
        [2 * layer, 2 * layer + 1].map(|part| part * self.kv_heads * self.head_stride())
    }

    fn head_stride(&self) -> usize {
        self.capacity * self.head_size
    }

    /// Stores the keys and values of a batch whose first token stands at `first`.
    pub fn store(
        &mut self,
        layer: usize,
        first: usize,
        keys: &[f32],
        values: &[f32],
    ) -> Result<()> {
        let (size, head_stride) = (self.head_size, self.head_stride());
        for (start, batch) in self.starts(layer).into_iter().zip([keys, values]) {
            for (position, token) in (first..).zip(batch.chunks(self.kv_heads * size)) {
                for (head, row) in token.chunks(size).enumerate() {
                    let at = start + head * head_stride + position * size;
                    self.storage.write(self.cpu, at, row)?;
                }
            }
        }
        Ok(())
    }

    /// Causal attention from `queries`, which stand at the last of `positions` positions.
    pub fn attend(
        &self,
        pool: &Pool,
        layer: usize,
        positions: usize,
        pruning: Pruning,
        queries: &[f32],
        output: &mut Vec<f32>,
    ) -> Result<Stats> {
        let view = |start: usize| self.storage.view(start, self.head_size, self.head_stride());
        let [keys, values] = self.starts(layer).map(view);
        let mut inputs = Inputs::new(queries, keys, values, positions);
        inputs.visible = Visible::Causal;
        inputs.pruning = pruning;
        inputs.scale = self.scale;

        output.resize(queries.len(), 0.0);
        let batch = queries.len() / self.query_width;
        let scratch_bytes = self.attention.scratch_bytes(self.capacity, batch)?;
        // Parts of one token that share a KV head would each read all of it.
        let parts = parts(pool).min((batch * self.kv_heads).max(pool.threads()));
        let total = Mutex::new(Stats::default());
        pool.try_for_each(self.attention.job(&inputs, output)?.split(parts), |thread, job| {
            let mut scratch = lock(&self.scratch[thread]);
            if scratch.len() < scratch_bytes {
                *scratch = vec![0; scratch_bytes];
            }
            job.run(&mut scratch).map(|stats| lock(&total).merge(stats))
        })?;
        Ok(*lock(&total))
    }
}
