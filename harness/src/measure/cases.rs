//! The work that `bench`, the criterion benchmarks and the comparison with ggml time. Each piece is a
//! case of `lowbit_vectors`, so it runs the body that `verify` and the tests check.

use anyhow::{Result, ensure};
use lowbit::attention::{Element, Pruning};
use lowbit::head::{Selection, Sketch};
use lowbit::{Cpu, Error, Kernel};
use lowbit_vectors::attention::Shape;
use lowbit_vectors::matmul::{Loading, View};
use lowbit_vectors::ops::Operator;
use lowbit_vectors::{Attention, DeltaNet, Engine, Head, Matmul, Ops, Platform, Run};

use super::buffer::filled;
use super::check::{self, Mismatch};
use super::inputs::{Blocks, Random, fill_caches};
use super::machine::Machine;

/// The query heads of all attention.
pub const HEADS: usize = 16;
/// Its KV heads, in position-major f16 caches as llama.cpp keeps them.
pub const KV_HEADS: usize = 8;
/// The standard deviation of attention scores. With it, `threshold:1e-3` keeps about a fifth of 1,024
/// keys, as it does in a trained model.
const SCORE_SPREAD: f32 = 2.9;
/// The kernel of every head.
pub const HEAD_KERNEL: Kernel = Kernel::Q8_0_DOT;

pub type Workload = Box<dyn Run<Machine>>;

/// A format's name alone stands for its default kernel.
pub fn alias(kernel: Kernel) -> Option<&'static str> {
    (Kernel::for_format(kernel.format()) == kernel).then(|| kernel.format().name())
}

/// A kernel and its setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Packed(Kernel),
    /// On blocks where they lie.
    Raw(Kernel),
    Attention(Pruning),
    /// The gated delta rule, with a key and a decay for each head.
    DeltaNet,
    /// From hidden states to the logits of the whole vocabulary.
    Head(Tokens),
    /// One of `lowbit::ops`, on a copy of its input.
    Op(Operator),
}

/// The tokens that a head gives logits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tokens {
    All,
    /// These ids, ascending and distinct, or else an evenly spread quarter.
    Subset(Option<&'static [u32]>),
    /// This many, or else one in 48 as 1,024 are of 49,152, chosen by the two-bit sketch.
    Shortlist(Option<usize>),
}

impl Tokens {
    pub fn scored(self, vocabulary: usize) -> usize {
        match self {
            Self::All => vocabulary,
            Self::Subset(ids) => ids.map_or(vocabulary.div_ceil(4), <[u32]>::len),
            Self::Shortlist(count) => count.unwrap_or(vocabulary.div_ceil(48)).min(vocabulary),
        }
    }

    /// The ids of a subset.
    fn ids(self, vocabulary: usize) -> Vec<u32> {
        let count = self.scored(vocabulary);
        match self {
            Self::Subset(Some(ids)) => ids.to_vec(),
            Self::Subset(None) => (0..).step_by(vocabulary / count).take(count).collect(),
            _ => Vec::new(),
        }
    }
}

impl Work {
    pub fn matmul(kernel: Kernel, unpacked: bool) -> Self {
        if unpacked { Self::Raw(kernel) } else { Self::Packed(kernel) }
    }

    /// The kernel that reads its weights, if it has any.
    pub fn kernel(self) -> Option<Kernel> {
        match self {
            Self::Packed(kernel) | Self::Raw(kernel) => Some(kernel),
            Self::Attention(_) | Self::DeltaNet | Self::Op(_) => None,
            Self::Head(_) => Some(HEAD_KERNEL),
        }
    }

    pub fn case(self, rows: usize, cols: usize, batch: usize) -> Case {
        Case { work: self, rows, cols, batch }
    }
}

/// Work of one shape. For attention, `rows` counts keys and `cols` is the head size. For the
/// delta rule, `rows` counts heads. For an operator, each token has `rows` rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Case {
    pub work: Work,
    pub rows: usize,
    pub cols: usize,
    pub batch: usize,
}

/// The memory that a case takes.
#[derive(Clone, Copy, Debug)]
pub struct Bytes {
    /// What one run reads from memory: the weights, the KV cache, or the state.
    pub streamed: u64,
    /// With everything else that it allocates.
    pub total: u64,
}

impl Case {
    /// Those of the unpruned work. Attention has one for the score and one for the value. The delta
    /// rule has three for each cell of its state: two to read it and one to write it. An operator counts one for each value.
    pub fn multiply_adds(&self) -> f64 {
        let products = match self.work {
            Work::Attention(_) => 2 * HEADS,
            Work::DeltaNet => self.cols.saturating_mul(3),
            _ => 1,
        };
        [products, self.rows, self.cols, self.batch].iter().map(|&n| n as f64).product()
    }

    /// It refuses a shape that the kernel does not take.
    pub fn bytes(&self, cpu: Cpu, machine: &Machine) -> Result<Bytes> {
        let floats = |each: u64| each.saturating_mul(4 * self.batch as u64);
        let (rows, cols) = (self.rows as u64, self.cols as u64);
        if self.work == Work::DeltaNet {
            let streamed = 4 * self.deltanet().on(cpu)?.state_len() as u64;
            // The inputs are made once and then copied.
            return Ok(Bytes {
                streamed,
                total: (2 * streamed).saturating_add(floats(8 * rows * cols)),
            });
        }
        if let Work::Op(_) = self.work {
            let streamed = floats(rows.saturating_mul(cols));
            return Ok(Bytes {
                streamed,
                total: streamed.saturating_mul(3).saturating_add(32 * cols),
            });
        }
        let Some(kernel) = self.work.kernel() else {
            let scratch = self.shape().scratch_bytes(cpu)? as u64 * machine.threads() as u64;
            let streamed = 2 * rows * (KV_HEADS * self.cols * size_of::<u16>()) as u64;
            return Ok(Bytes {
                streamed,
                total: streamed + floats(2 * HEADS as u64 * cols) + scratch,
            });
        };
        let matmul = self.matmul(kernel, machine);
        let layout = matmul.layout(cpu)?;
        ensure!(kernel.runs_raw() || matmul.loading != Loading::Raw, Error::NeedsPacking);
        let working = match self.work {
            // A head's scratch takes a few words for each token.
            Work::Head(tokens) => {
                let ids = tokens.ids(self.rows);
                self.head(tokens, machine).selection(&ids).storage_bytes(layout)? as u64 + 16 * rows
            }
            _ => matmul.prepared_bytes(cpu)? as u64,
        };
        let weights = layout.packed_bytes() as u64 + layout.scratch_bytes() as u64;
        let total = weights.saturating_add(working).saturating_add(floats(rows + cols));
        Ok(Bytes { streamed: layout.raw_bytes() as u64, total })
    }

    /// The activations or the queries.
    pub fn input(&self) -> Result<Vec<f32>> {
        let vectors = if matches!(self.work, Work::Attention(_)) { HEADS } else { 1 };
        let mut input = filled(self.batch.saturating_mul(vectors * self.cols), 0.0)?;
        self.fill_input(&mut input);
        Ok(input)
    }

    pub fn fill_input(&self, input: &mut [f32]) {
        let deviation = if matches!(self.work, Work::Attention(_)) { SCORE_SPREAD } else { 1.0 };
        Random::new(2).fill(deviation, input);
    }

    fn fill(&self, kernel: Kernel, weights: &mut [u8], input: &mut [f32]) -> Result<()> {
        self.fill_input(input);
        Blocks::write(kernel.format(), weights)
    }

    pub fn matmul(&self, kernel: Kernel, machine: &Machine) -> Matmul<'static> {
        // A shortlist reads single rows, so it would only undo the packing.
        let raw = matches!(self.work, Work::Raw(_) | Work::Head(Tokens::Shortlist(_)));
        Matmul {
            loading: if raw { Loading::Raw } else { Loading::InPlace },
            parts: machine.parts(),
            ..Matmul::new(kernel, [self.rows, self.cols, self.batch])
        }
    }

    fn shape(&self) -> Shape {
        let Self { rows: positions, cols: head_size, batch, .. } = *self;
        Shape {
            kv_heads: KV_HEADS,
            group: HEADS / KV_HEADS,
            head_size,
            value_size: head_size,
            positions,
            batch,
        }
    }

    fn deltanet(&self) -> DeltaNet {
        DeltaNet::new([self.rows; 2], [self.cols; 2], self.batch)
    }

    /// The delta rule's queries, keys, values, logarithms of decays, betas and first state.
    pub fn deltanet_inputs(&self) -> Result<[Vec<f32>; 6]> {
        let (mut random, mut arrays) = (Random::new(2), <[Vec<f32>; 6]>::default());
        let Self { cols: size, batch, .. } = *self;
        let lens = [size * batch, size * batch, size * batch, batch, batch, size * size];
        for (array, len) in arrays.iter_mut().zip(lens) {
            *array = filled(len.saturating_mul(self.rows), 0.0)?;
            random.fill((size as f32).sqrt().recip(), array);
        }
        arrays[3].iter_mut().for_each(|log_decay| *log_decay = -log_decay.abs());
        arrays[4].iter_mut().for_each(|beta| *beta += 0.5);
        Ok(arrays)
    }

    fn step(&self, engine: Engine, machine: &Machine) -> Result<Workload> {
        let case =
            DeltaNet { parts: machine.parts().map(|_| machine.threads()), ..self.deltanet() };
        let arrays = self.deltanet_inputs()?;
        Ok(Box::new(case.load_from(engine, machine, |to| {
            let buffers = [
                &mut to.queries,
                &mut to.keys,
                &mut to.values,
                &mut to.log_decays,
                &mut to.betas,
                &mut to.state,
            ];
            buffers
                .into_iter()
                .zip(arrays)
                .for_each(|(buffer, array)| buffer.copy_from_slice(&array));
        })?))
    }

    pub fn ops(&self, operator: Operator) -> Ops {
        Ops::new(operator, self.rows.saturating_mul(self.batch), self.cols)
    }

    fn head(&self, tokens: Tokens, machine: &Machine) -> Head<'static> {
        let (matmul, candidates) = (self.matmul(HEAD_KERNEL, machine), tokens.scored(self.rows));
        match tokens {
            Tokens::All => Head::new(matmul, Selection::Full, 0),
            Tokens::Subset(_) => {
                Head::new(matmul, Selection::Subset { ids: &[], keep: &[] }, candidates)
            }
            Tokens::Shortlist(_) => {
                Head::new(matmul, Selection::Shortlist { sketch: Sketch::TwoBit, candidates }, 0)
            }
        }
    }

    /// Makes it ready to run, taking turns among `copies` of its streamed data. A head has one.
    pub fn load(&self, cpu: Cpu, copies: usize, machine: &Machine) -> Result<Workload> {
        let engine = Engine::Tier(cpu);
        Ok(match self.work {
            Work::Packed(kernel) | Work::Raw(kernel) => {
                let view = if copies > 1 { View::Copies(copies) } else { View::Whole };
                let case = Matmul { view, ..self.matmul(kernel, machine) };
                Box::new(case.load_from(engine, machine, |raw, x| self.fill(kernel, raw, x))?)
            }
            Work::Attention(pruning) => {
                let parts = machine.parts().map(|_| machine.threads());
                let case = Attention {
                    pruning,
                    copies,
                    parts,
                    ..Attention::new(self.shape(), Element::F16)
                };
                self.attend(case, engine, &self.input()?, machine)?
            }
            Work::DeltaNet => self.step(engine, machine)?,
            Work::Op(operator) => Box::new(
                Ops { parts: machine.parts(), ..self.ops(operator) }.load(engine, machine)?,
            ),
            Work::Head(tokens) => {
                Box::new(self.head(tokens, machine).load_from(engine, machine, |blank| {
                    blank.ids.copy_from_slice(&tokens.ids(self.rows));
                    self.fill(HEAD_KERNEL, blank.weights, blank.hidden)
                })?)
            }
        })
    }

    fn attend(
        &self,
        case: Attention,
        engine: Engine,
        queries: &[f32],
        machine: &Machine,
    ) -> Result<Workload> {
        Ok(Box::new(case.load_from(engine, machine, |data| {
            data.queries.copy_from_slice(queries);
            fill_caches(self.cols, [data.keys.first_copy(), data.values.first_copy()]);
        })?))
    }

    /// As [`Case::load`], once a sample of its output has the reference's bits.
    pub fn checked(&self, cpu: Cpu, copies: usize, machine: &Machine) -> Result<Workload> {
        let ran = |mut workload: Workload| workload.run(machine).map(|()| workload);
        let load = || ran(self.load(cpu, copies, machine)?);
        match self.work {
            Work::Packed(kernel) | Work::Raw(kernel) => {
                let workload = load()?;
                self.check_rows(kernel, |row| row, &self.input()?, workload.output())?;
                Ok(workload)
            }
            // The queries all see the same keys, so the last one stands for a batch.
            Work::Attention(pruning) => {
                let shape = Shape { batch: 1, ..self.shape() };
                let (one, last) =
                    (Attention::new(shape, Element::F16), self.shape().floats() - shape.floats());
                let reference = self.attend(
                    Attention { pruning, ..one },
                    Engine::Reference,
                    &self.input()?[last..],
                    machine,
                );
                let expected = check::results(&*ran(reference?)?);
                let workload = load()?;
                let compared = if last == 0 { expected.len() } else { shape.floats() };
                check::same_bits(
                    &check::results(&*workload)[last..][..compared],
                    &expected[..compared],
                )?;
                Ok(workload)
            }
            Work::DeltaNet | Work::Op(_) => {
                let reference = match self.work {
                    Work::Op(operator) => {
                        Box::new(self.ops(operator).load(Engine::Reference, machine)?)
                    }
                    _ => self.step(Engine::Reference, machine)?,
                };
                let (expected, workload) = (ran(reference)?, load()?);
                check::same_bits(&check::results(&*workload), &check::results(&*expected))?;
                Ok(workload)
            }
            // Which tokens a shortlist picks is left to `verify`: its reference is too slow at this size.
            Work::Head(tokens) => {
                let (workload, last) = (load()?, self.batch - 1);
                let logits = (0..).zip(workload.output()[last * self.rows..].iter().copied());
                let (ids, logits): (Vec<u32>, Vec<f32>) =
                    logits.filter(|&(_, logit)| logit != f32::NEG_INFINITY).unzip();
                ensure!(
                    ids.len() == tokens.scored(self.rows)
                        && ids.starts_with(&tokens.ids(self.rows)),
                    Mismatch(format!("the {} tokens scored are not those selected", ids.len()))
                );
                let hidden = &self.input()?[last * self.cols..];
                self.check_rows(HEAD_KERNEL, |index| ids[index] as usize, hidden, &logits)?;
                Ok(workload)
            }
        }
    }

    /// Checks some of the outputs, whose rows `row_of` gives, against weights that are made afresh.
    fn check_rows(
        &self,
        kernel: Kernel,
        row_of: impl Fn(usize) -> usize,
        input: &[f32],
        output: &[f32],
    ) -> Result<()> {
        let row_bytes = kernel.format().row_bytes(self.cols)?;
        let (mut blocks, mut next) = (Blocks::new(kernel.format(), self.rows * row_bytes)?, 0);
        let read_row = |index, row: &mut [u8]| {
            blocks.skip((row_of(index) - next) * row_bytes);
            blocks.fill(row);
            next = row_of(index) + 1;
            Ok(())
        };
        let shape = [output.len() / (input.len() / self.cols), self.cols];
        Ok(check::Sample::new(kernel, shape, read_row, input)?.check(output)?)
    }
}
