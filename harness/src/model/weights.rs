//! A model in memory, and loading one from its checkpoint.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use lowbit::{Cpu, Matrix};
use memmap2::MmapMut;

use super::checkpoint::{Checkpoint, is_router};
use super::config::Config;
use super::experts::{Experts, PagedExperts};
use super::head::{Head, HeadChoice};
use super::matrix::{Floats, Planned, Weights};
use super::rope::Rotation;
use super::tensor::{Encoding, Source, Tensor};
use crate::host::ensure_room;
use crate::io::output::{progress, warn};
use crate::measure::pool::{Pool, lock};

/// Matrices start on a cache line.
const ALIGN: u64 = 64;
const MISSING: &str = "a tensor is missing";

/// One transformer block. The fields have the names of the GGUF tensors. The weights stay for the rest
/// of the process, which keeps lifetimes out of the decoder.
#[derive(Debug)]
pub struct Layer {
    pub attn_norm: Vec<f32>,
    pub attn_q: Weights<'static>,
    pub attn_k: Weights<'static>,
    pub attn_v: Weights<'static>,
    pub attn_q_norm: Option<Vec<f32>>,
    pub attn_k_norm: Option<Vec<f32>>,
    pub attn_output: Weights<'static>,
    pub ffn_norm: Vec<f32>,
    pub ffn: FeedForward,
}

#[derive(Debug)]
pub enum FeedForward {
    /// The gate, up and down matrices.
    Dense([Weights<'static>; 3]),
    Mixture {
        router: Weights<'static>,
        experts: Experts,
    },
}

/// A model in memory.
#[derive(Debug)]
pub struct Model {
    pub config: Config,
    pub cpu: Cpu,
    pub rotation: Rotation,
    /// Absent if the head is tied, and so serves as the embedding too.
    token_embd: Option<Weights<'static>>,
    pub layers: Vec<Layer>,
    pub output_norm: Vec<f32>,
    pub head: Head,
    /// How many experts of each layer a decoder holds, if they are paged.
    pub expert_slots: Option<usize>,
    floats: Floats,
}

impl Model {
    /// Writes a token's embedding to `values`.
    pub fn embed(&self, token: u32, values: &mut [f32]) -> Result<(), lowbit::Error> {
        match self.token_embd {
            Some(matrix) => matrix.dequantize_row(token as usize, values),
            None => self.head.rows.dequantize_row(token, values),
        }
    }
}

/// How to load a model.
#[derive(Clone, Debug, Default)]
pub struct Loading {
    pub floats: Floats,
    pub head: HeadChoice,
    /// With these, the experts stay in the file. More than there are experts means one for each.
    pub expert_slots: Option<usize>,
}

impl Checkpoint {
    /// Reads the weights, and packs them for `cpu`.
    pub fn load(&self, cpu: Cpu, loading: &Loading, pool: &Pool) -> Result<Model> {
        let (config, floats) = (self.config.clone(), loading.floats);
        let expert_slots = match loading.expert_slots {
            Some(slots) => Some(slots.min(config.mixture_for("--expert-slots")?.experts)),
            None => None,
        };
        self.check_floats(floats)?;
        let plan = |parts: &[Tensor; 3]| {
            let [gate, up, down] = parts.each_ref().map(|part| Planned::new(part, cpu, floats));
            anyhow::Ok([gate?, up?, down?])
        };
        let experts = self.experts.iter().map(|experts| experts.iter().map(plan).collect());
        let experts: Vec<Vec<_>> = experts.collect::<Result<_>>()?;
        let others = self.matrices.values().filter(|tensor| tensor.name != self.head().name);
        let others = others.map(|tensor| {
            Planned::new(tensor, cpu, if is_router(&tensor.name) { Floats::Kept } else { floats })
        });
        let others: Vec<_> = others.collect::<Result<_>>()?;

        let mut planned = Vec::from_iter(&others);
        if expert_slots.is_none() {
            planned.extend(experts.iter().flatten().flatten());
        }
        let head = self.plan_head(cpu, floats, &loading.head)?;
        planned.push(&head);
        let hint = if config.mixture.is_some() { ", without --expert-slots," } else { "" };
        let what = format!("the model{}", if expert_slots.is_none() { hint } else { "" });
        let mut stored = pack(&what, &planned, pool)?;
        let head = self.build_head(stored.pop().context(MISSING)?, &loading.head)?;

        let views = Vec::from_iter(stored.leak().iter().map(Matrix::view));
        let (named, resident) = views.split_at(others.len());
        let names = others.iter().map(|planned| planned.tensor.name.as_str());
        let matrices = BTreeMap::from_iter(names.zip(named.iter().copied()));
        let mut resident = resident.as_chunks().0.iter().copied();
        let mut experts = experts.into_iter().enumerate().map(|(layer, own)| match expert_slots {
            Some(_) => Experts::Paged(Arc::new(PagedExperts::new(layer, own))),
            None => Experts::Resident(resident.by_ref().take(own.len()).collect()),
        });

        let vectors = self.vectors.iter().map(|(name, tensor)| Ok((name, tensor.read_vector()?)));
        let mut vectors: BTreeMap<_, _> = vectors.collect::<Result<_>>()?;
        let mut vector = |name: &str| vectors.remove(&format!("{name}.weight"));
        let matrix = |name: &str| matrices.get(format!("{name}.weight").as_str()).copied();
        let mut layer = |index| {
            let name = |part| format!("blk.{index}.{part}");
            let matrix = |part| matrix(&name(part));
            Some(Layer {
                attn_norm: vector(&name("attn_norm"))?,
                attn_q: matrix("attn_q")?,
                attn_k: matrix("attn_k")?,
                attn_v: matrix("attn_v")?,
                attn_q_norm: vector(&name("attn_q_norm")),
                attn_k_norm: vector(&name("attn_k_norm")),
                attn_output: matrix("attn_output")?,
                ffn_norm: vector(&name("ffn_norm"))?,
                ffn: match experts.next() {
                    Some(experts) => {
                        FeedForward::Mixture { router: matrix("ffn_gate_inp")?, experts }
                    }
                    None => FeedForward::Dense([
                        matrix("ffn_gate")?,
                        matrix("ffn_up")?,
                        matrix("ffn_down")?,
                    ]),
                },
            })
        };
        let layers = (0..config.layers).map(&mut layer).collect::<Option<_>>().context(MISSING)?;

        Ok(Model {
            cpu,
            rotation: config.rope.rotation(config.head_size, vector("rope_freqs").as_deref())?,
            token_embd: matrix("token_embd"),
            layers,
            output_norm: vector("output_norm").context(MISSING)?,
            head,
            expert_slots,
            floats,
            config,
        })
    }

    /// Reads a second copy of `model`'s head, to compare with the first.
    pub fn load_head(&self, model: &Model, choice: &HeadChoice, pool: &Pool) -> Result<Head> {
        let planned = self.plan_head(model.cpu, model.floats, choice)?;
        self.build_head(pack("a second head", &[&planned], pool)?.pop().context(MISSING)?, choice)
    }

    /// Only a whole head can stay in floats.
    fn plan_head(&self, cpu: Cpu, floats: Floats, choice: &HeadChoice) -> Result<Planned> {
        let (is_full, is_cut) = (*choice == HeadChoice::Full, self.head_ids.is_some());
        ensure!(is_full || !is_cut, "--head must be full: this model's head is cut down already");
        let is_quantized = floats == Floats::Kept && (is_cut || !is_full);
        Planned::new(self.head(), cpu, if is_quantized { Floats::Default } else { floats })
    }

    fn build_head(&self, matrix: Matrix<&'static mut [u8]>, choice: &HeadChoice) -> Result<Head> {
        Head::new(matrix, choice, self.head_ids.as_deref(), self.config.vocabulary)
    }

    /// Refuses a format that would change nothing, and warns of one that fits only some matrices.
    pub(super) fn check_floats(&self, floats: Floats) -> Result<()> {
        let Floats::Quantized(wanted) = floats else { return Ok(()) };
        let all = self.matrices.values().chain(self.experts.iter().flatten().flatten());
        let (quantized, too_narrow): (Vec<_>, Vec<_>) = all
            .filter(|tensor| {
                matches!(tensor.encoding, Encoding::Floats(_)) && !is_router(&tensor.name)
            })
            .partition(|tensor| floats.format(tensor.shape[1]) == Some(wanted));
        let (quantized, too_narrow, block) =
            (quantized.len(), too_narrow.len(), wanted.block_len());
        ensure!(
            quantized > 0,
            "--quant {wanted} has nothing to quantize: it needs float matrices whose rows are a \
             multiple of {block} long"
        );
        if too_narrow > 0 {
            warn(format!(
                "{quantized} matrices become {wanted}, but {too_narrow} become q8_0: their rows are \
                 not a multiple of {block} long"
            ));
        }
        Ok(())
    }
}

/// Loads the matrices into one piece of memory, and gives them in the same order.
fn pack(what: &str, planned: &[&Planned], pool: &Pool) -> Result<Vec<Matrix<&'static mut [u8]>>> {
    let size = |planned: &Planned| planned.bytes().next_multiple_of(ALIGN);
    let total = planned.iter().map(|planned| size(planned)).sum();
    let mut free = &mut Box::leak(Box::new(allocate(what, total)?))[..];
    let places = planned.iter().map_while(|planned| free.split_off_mut(..size(planned) as usize));
    let mut jobs = Vec::from_iter(planned.iter().zip(places).enumerate());
    // The largest go first, so that no thread is left with one at the end.
    jobs.sort_by_key(|(_, (_, place))| Reverse(place.len()));

    let (bar, stored) = (progress("loading", total as usize), Mutex::new(BTreeMap::new()));
    pool.try_for_each(jobs.into_iter(), |_, (index, (planned, place))| {
        let matrix = planned.tensor.blame(planned.load(Source::File, place))?;
        lock(&stored).insert(index, matrix);
        bar.inc(size(planned));
        anyhow::Ok(())
    })?;
    Ok(std::mem::take(&mut *lock(&stored)).into_values().collect())
}

/// Zeroed memory, or an error that says how much was wanted. Huge pages, where the system has them,
/// save most of the page faults of loading and the TLB misses of streaming the weights.
fn allocate(what: &str, bytes: u64) -> Result<MmapMut> {
    ensure_room(what, bytes)?;
    let map = MmapMut::map_anon(usize::try_from(bytes)?).context("no memory for the model")?;
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}
