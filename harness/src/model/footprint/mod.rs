//! The sizes that decide whether a model fits in memory, from its header alone.

mod architectures;
mod caches;
mod numbers;
mod weights;

use std::num::Saturating;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lowbit::Cpu;

use super::checkpoint::{Checkpoint, is_router};
use super::config::Architecture;
use super::keys::Keys;
use super::matrix::{Floats, Planned};
use super::tensor::Tensor;
use crate::gguf::{Gguf, Value};
use caches::Caches;
pub use numbers::Count;
use numbers::Numbers;
use weights::Holding;
pub use weights::WeightBytes;

pub const F32_BYTES: Count = Saturating(size_of::<f32>() as u64);

/// What would run a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
pub enum Runtime {
    /// `lowbit run`
    #[serde(rename = "run")]
    Run,
    /// llama.cpp with lowbit: the plug-in, or a bundle
    #[value(name = "llama.cpp")]
    #[serde(rename = "llama.cpp")]
    LlamaCpp,
}

#[derive(Debug)]
pub struct Footprint {
    pub runtime: Runtime,
    pub architecture: String,
    /// Absent if too little of a split model is at hand to tell.
    pub weights: Option<WeightBytes>,
    /// The tensors in parts of a split model that are not at hand, which make `weights` an estimate.
    pub missing_tensors: u64,
    /// The experts in a layer, and how many of them a token uses; zero in a dense model.
    pub experts: Count,
    pub experts_used: Count,
    pub caches: Caches,
    /// The most tokens in a sequence, if the model says.
    pub context: Option<u64>,
    pub vocabulary: Count,
    pub width: Count,
    pub ffn_width: Count,
}

impl Footprint {
    /// Of a GGUF file of any architecture, which may end after its header, or of a folder that
    /// [`open`](super::open) takes. The runtime is by default the decoder, if that runs the architecture.
    /// There `floats` applies as it does in a load; in llama.cpp weights count as they are stored, unless
    /// a format is named.
    pub fn of(model: &Path, floats: Floats, runtime: Option<Runtime>) -> Result<Self> {
        if !super::is_gguf(model) {
            let name = model.display();
            ensure!(
                model.exists(),
                "cannot open {name}: give a GGUF file or a folder on this machine"
            );
            ensure!(
                runtime != Some(Runtime::LlamaCpp),
                "llama.cpp needs a GGUF file, and {name} is none"
            );
            return Self::of_checkpoint(&super::open(model)?.0, floats);
        }
        Self::of_gguf(&Gguf::open_header(model)?, floats, runtime)
            .with_context(|| model.display().to_string())
    }

    fn of_checkpoint(checkpoint: &Checkpoint, floats: Floats) -> Result<Self> {
        let (config, count) = (&checkpoint.config, |number: usize| Saturating(number as u64));
        let bytes = |tensor: &Tensor| {
            let floats = if is_router(&tensor.name) { Floats::Kept } else { floats };
            Planned::new(tensor, Cpu::SCALAR, floats).map(|planned| Saturating(planned.bytes()))
        };
        let experts = checkpoint.experts.iter().flatten().flatten();
        let stored = experts.clone().filter_map(|tensor| tensor.bytes_of(tensor.shape[0]).ok());
        let vectors = checkpoint.vectors.values().map(|tensor| count(tensor.shape[0]) * F32_BYTES);
        let matrices = checkpoint.matrices.values().map(bytes);
        let experts = total(experts.map(bytes))?;
        Ok(Self {
            runtime: Runtime::Run,
            architecture: format!("{:?}", config.architecture).to_lowercase(),
            weights: Some(WeightBytes {
                shared: total(vectors.map(Ok).chain(matrices))?,
                packable: Saturating(0),
                experts,
                pageable: experts,
                largest_read: Saturating(stored.max().unwrap_or(0)),
            }),
            missing_tensors: 0,
            experts: count(config.mixture.map_or(0, |shape| shape.experts)),
            experts_used: count(config.mixture.map_or(0, |shape| shape.used)),
            caches: Caches::plain(count(2 * config.layers) * count(config.kv_width())),
            context: Some(config.context as u64),
            vocabulary: count(config.vocabulary),
            width: count(config.width),
            ffn_width: count(config.ffn_width),
        })
    }

    fn of_gguf(gguf: &Gguf, floats: Floats, runtime: Option<Runtime>) -> Result<Self> {
        let name = Keys { gguf, prefix: "general" }.required("architecture", Value::as_str)?;
        let numbers = Numbers(Keys { gguf, prefix: name });
        let (caches, layers) = (Caches::of(&numbers)?, numbers.largest("block_count")?.0);
        let experts = numbers.largest("expert_count")?;
        let has_experts = experts.0 > 0;
        let is_known = name.parse::<Architecture>().is_ok_and(|it| it.has_experts() == has_experts);
        let runtime = runtime.unwrap_or(if is_known { Runtime::Run } else { Runtime::LlamaCpp });
        ensure!(
            is_known || runtime != Runtime::Run,
            "`lowbit run` does not run this kind of {name:?} model; try --runtime llama.cpp"
        );
        let is_as_stored = runtime == Runtime::LlamaCpp && floats == Floats::Default;
        let holding = Holding {
            runtime,
            floats: if is_as_stored { Floats::Kept } else { floats },
            has_experts,
        };
        let listed = || Some(gguf.get("tokenizer.ggml.tokens")?.as_array()?.len());
        let vocabulary = gguf.tensor("token_embd.weight").map(|table| table.rows()).or_else(listed);
        Ok(Self {
            runtime,
            architecture: name.to_owned(),
            weights: WeightBytes::of(gguf, holding, layers)?,
            missing_tensors: gguf.missing_tensors(),
            experts,
            experts_used: numbers.largest("expert_used_count")?,
            caches,
            context: Some(numbers.largest("context_length")?.0).filter(|&tokens| tokens > 0),
            vocabulary: Saturating(vocabulary.unwrap_or(0) as u64),
            width: numbers.largest("embedding_length")?,
            ffn_width: numbers
                .or("expert_feed_forward_length", numbers.largest("feed_forward_length")?)?,
        })
    }
}

fn total(mut sizes: impl Iterator<Item = Result<Count>>) -> Result<Count> {
    sizes.try_fold(Saturating(0), |sum, size| Ok(sum + size?))
}
