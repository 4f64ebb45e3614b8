//! Runs experts on the pool, a whole one on each thread: one expert's products are too short to share.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use lowbit::ops::{self, Function};
use lowbit::{Activations, Cpu, Layout, Tokens};

use crate::decoder::Profile;
use crate::decoder::matmul::{Multiplier, prepare};
use crate::measure::pool::{Pool, lock};
use crate::model::Weights;

/// What one expert has to do for a batch.
#[derive(Debug)]
pub struct Task<'a> {
    pub expert: u32,
    /// The places among the batch's choices that name it.
    pub picks: &'a [u32],
    /// A row for each of them.
    pub output: &'a mut [f32],
}

/// The buffers of every thread.
#[derive(Debug)]
pub struct Workers {
    cpu: Cpu,
    each: Vec<Mutex<Worker>>,
    shared: Vec<u8>,
}

#[derive(Debug)]
struct Worker {
    /// Has no thread but the caller's.
    serial: Pool,
    multiplier: Multiplier,
    /// The input, then the gate, up and down products.
    rows: [Vec<f32>; 4],
}

impl Workers {
    pub fn new(cpu: Cpu, threads: usize) -> Result<Self> {
        let worker = |_| {
            let (serial, multiplier) = (Pool::new(1)?, Multiplier::default());
            Ok(Mutex::new(Worker { serial, multiplier, rows: Default::default() }))
        };
        Ok(Self { cpu, each: (0..threads).map(worker).collect::<Result<_>>()?, shared: Vec::new() })
    }

    /// For tokens of `width` values that each made `used` choices.
    pub fn batch<'a>(
        &'a mut self,
        pool: &'a Pool,
        input: &'a [f32],
        width: usize,
        used: usize,
    ) -> Batch<'a> {
        let (workers, buffer) = (&self.each, Some(&mut self.shared));
        let buffer = buffer.filter(|_| input.len() == width);
        Batch {
            pool,
            buffer,
            work: Work { cpu: self.cpu, workers, input, width, used, shared: None },
        }
    }
}

/// A batch that is ready for its experts, which may come in several waves.
#[derive(Debug)]
pub struct Batch<'a> {
    pool: &'a Pool,
    /// Room to prepare a lone token once for all its experts, until that is done.
    buffer: Option<&'a mut Vec<u8>>,
    work: Work<'a>,
}

#[derive(Clone, Copy, Debug)]
struct Work<'a> {
    cpu: Cpu,
    workers: &'a [Mutex<Worker>],
    input: &'a [f32],
    width: usize,
    used: usize,
    shared: Option<(Layout, Activations<'a>)>,
}

impl Batch<'_> {
    pub fn run(
        &mut self,
        wave: Vec<([Weights<'_>; 3], Task<'_>)>,
        profile: &mut Profile,
    ) -> Result<()> {
        let (start, Some(&([gate, ..], _))) = (Instant::now(), wave.first()) else { return Ok(()) };
        let layout = gate.layout();
        if let Some(buffer) = self.buffer.take() {
            let token = Tokens::new(self.work.input, 1, self.work.width);
            self.work.shared = Some((layout, prepare(self.pool, layout, token, buffer)?));
        }
        let work = self.work;
        self.pool.try_for_each(wave.into_iter(), |thread, (weights, task)| {
            work.run(&mut lock(&work.workers[thread]), weights, task)
        })?;
        profile.record("experts", Some(layout.kernel().name()), start);
        Ok(())
    }
}

impl Work<'_> {
    fn run(&self, worker: &mut Worker, weights: [Weights<'_>; 3], task: Task<'_>) -> Result<()> {
        let Worker { serial, multiplier, rows: [input, gate, up, down] } = worker;
        let unrecorded = &mut Profile::default();
        match (weights, self.shared) {
            ([a, b, _], Some((layout, token)))
                if [a, b].iter().all(|matrix| matrix.layout().shares_activations(&layout)) =>
            {
                for (matrix, output) in [(a, &mut *gate), (b, &mut *up)] {
                    output.resize(matrix.rows(), 0.0);
                    matrix.mul(&token, output)?;
                }
            }
            _ => {
                input.clear();
                for &pick in task.picks {
                    input.extend(
                        &self.input[pick as usize / self.used * self.width..][..self.width],
                    );
                }
                let products = [("", weights[0], &mut *gate), ("", weights[1], &mut *up)];
                multiplier.multiply(serial, input, products, unrecorded)?;
            }
        }
        ops::gate(self.cpu, Function::Silu, gate, up)?;
        multiplier.multiply(serial, gate, [("", weights[2], &mut *down)], unrecorded)?;
        task.output.copy_from_slice(down);
        Ok(())
    }
}
