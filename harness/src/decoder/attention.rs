//! The KV cache, and attention over it on the thread pool.

use std::sync::Mutex;

use anyhow::Result;
use lowbit::attention::{Attention, Cache, Inputs, Pruning, Stats, Visible};
use lowbit::{Cpu, math};

use super::matmul::parts;
use crate::host::ensure_room;
use crate::measure::pool::{Pool, lock};
use crate::model::Model;

/// The f16 values in a cache line.
const LINE: usize = 32;

/// Keys and values in f16, by layer, then KV head, then position: the order that attention reads.
#[derive(Debug)]
pub struct KvCache {
    cpu: Cpu,
    attention: Attention,
    query_width: usize,
    kv_heads: usize,
    head_size: usize,
    capacity: usize,
    /// The keys and then the values of each layer, from `start` on. The system provides the pages as
    /// they are first written, so room that is never used costs nothing.
    storage: Vec<u16>,
    start: usize,
    /// The scratch of each thread.
    scratch: Vec<Mutex<Vec<u8>>>,
}

impl KvCache {
    pub fn new(model: &Model, capacity: usize, threads: usize) -> Result<Self> {
        let (cpu, config) = (model.cpu, &model.config);
        let len =
            2 * config.layers as u64 * config.kv_width() as u64 * capacity as u64 + LINE as u64;
        ensure_room(&format!("a context of {capacity} tokens"), len * size_of::<u16>() as u64)?;
        let storage = vec![0u16; len as usize];
        Ok(Self {
            cpu,
            attention: Attention::new(cpu, config.heads, config.kv_heads, config.head_size)?,
            query_width: config.query_width(),
            kv_heads: config.kv_heads,
            head_size: config.head_size,
            capacity,
            start: (storage.as_ptr().addr() / size_of::<u16>()).wrapping_neg() % LINE,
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
        [2 * layer, 2 * layer + 1]
            .map(|part| self.start + part * self.kv_heads * self.head_stride())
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
                    math::to_f16(self.cpu, row, &mut self.storage[at..][..size])?;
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
        let view =
            |start: usize| Cache::f16(&self.storage[start..], self.head_size, self.head_stride());
        let [keys, values] = self.starts(layer).map(view);
        let mut inputs = Inputs::new(queries, keys, values, positions);
        inputs.visible = Visible::Causal;
        inputs.pruning = pruning;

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
