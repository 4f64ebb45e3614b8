//! The sizes that decide whether a model fits in memory, from its header alone.

use std::num::Saturating;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lowbit::Cpu;
use lowbit::experts::FloatType;

use super::checkpoint::{Checkpoint, is_router};
use super::config::Architecture;
use super::gguf_file::Keys;
use super::matrix::{Floats, Planned};
use super::tensor::Tensor;
use crate::gguf::{self, Gguf, Value};

/// A header may claim anything, so no sum may wrap.
pub type Count = Saturating<u64>;

const MAX_LAYERS: u64 = 1 << 12;
const F32_BYTES: Count = Saturating(size_of::<f32>() as u64);

#[derive(Debug, Default)]
pub struct Footprint {
    pub architecture: String,
    /// The bytes in memory of all weights but the experts.
    pub shared_bytes: Count,
    /// The same of all experts of all layers.
    pub expert_bytes: Count,
    /// The experts in a layer, and how many of them a token uses; zero in a dense model.
    pub experts: Count,
    pub experts_used: Count,
    /// The largest of an expert's matrices, as the file has it.
    pub largest_read: Count,
    /// The keys and values that each token adds to the cache, in all layers.
    pub cached_values: Count,
    /// What recurrent layers keep, however long the context.
    pub state_bytes: Count,
    /// The most tokens in a sequence, if the model says.
    pub context: Option<u64>,
    pub vocabulary: Count,
    pub width: Count,
    pub ffn_width: Count,
}

impl Footprint {
    /// Of a GGUF file of any architecture, which may end after its header, or of a folder that
    /// [`open`](super::open) takes. Where the decoder runs the architecture, `floats` applies as it does
    /// there; elsewhere weights count as they are stored, unless a format is named.
    pub fn of(model: &Path, floats: Floats) -> Result<Self> {
        if !super::is_gguf(model) {
            let name = model.display();
            ensure!(
                model.exists(),
                "cannot open {name}: give a GGUF file or a folder on this machine"
            );
            return Self::of_checkpoint(&super::open(model)?.0, floats);
        }
        Self::of_gguf(&Gguf::open_header(model)?, floats)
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
        Ok(Self {
            architecture: format!("{:?}", config.architecture).to_lowercase(),
            shared_bytes: total(vectors.map(Ok).chain(matrices))?,
            expert_bytes: total(experts.map(bytes))?,
            experts: count(config.mixture.map_or(0, |shape| shape.experts)),
            experts_used: count(config.mixture.map_or(0, |shape| shape.used)),
            largest_read: Saturating(stored.max().unwrap_or(0)),
            cached_values: count(2 * config.layers) * count(config.kv_width()),
            state_bytes: Saturating(0),
            context: Some(config.context as u64),
            vocabulary: count(config.vocabulary),
            width: count(config.width),
            ffn_width: count(config.ffn_width),
        })
    }

    fn of_gguf(gguf: &Gguf, floats: Floats) -> Result<Self> {
        let name = Keys { gguf, prefix: "general" }.required("architecture", Value::as_str)?;
        let numbers = Numbers(Keys { gguf, prefix: name });
        let is_foreign = name.parse::<Architecture>().is_err() && floats == Floats::Default;
        let floats = if is_foreign { Floats::Kept } else { floats };
        let (cached_values, state_bytes) = numbers.cache()?;
        let expert_width = numbers.largest("expert_feed_forward_length")?;
        let mut found = Self {
            architecture: name.to_owned(),
            experts: numbers.largest("expert_count")?,
            experts_used: numbers.largest("expert_used_count")?,
            cached_values,
            state_bytes,
            context: Some(numbers.largest("context_length")?.0).filter(|&tokens| tokens > 0),
            vocabulary: Saturating(gguf.tensor("token_embd.weight").map_or(0, |t| t.rows() as u64)),
            width: numbers.largest("embedding_length")?,
            ffn_width: or(expert_width, numbers.largest("feed_forward_length")?),
            ..Self::default()
        };
        for tensor in gguf.tensors() {
            let bytes = bytes_in_memory(tensor, floats)?;
            if found.experts.0 > 0 && is_expert(tensor.name) {
                found.expert_bytes += bytes;
                let read = tensor.bytes / tensor.experts().max(1) as u64;
                found.largest_read = found.largest_read.max(Saturating(read));
            } else {
                found.shared_bytes += bytes;
            }
        }
        Ok(found)
    }
}

fn total(mut sizes: impl Iterator<Item = Result<Count>>) -> Result<Count> {
    sizes.try_fold(Saturating(0), |sum, size| Ok(sum + size?))
}

/// Zero stands for a number that is not given.
fn or(number: Count, default: Count) -> Count {
    if number.0 == 0 { default } else { number }
}

/// A stack of experts, or in older files one expert: `blk.0.ffn_up.7.weight`.
fn is_expert(name: &str) -> bool {
    let parts = Vec::from_iter(name.split('.'));
    matches!(parts[..], ["blk", _, part, next, ..] if part.ends_with("_exps") || next.parse::<u32>().is_ok())
}

fn bytes_in_memory(tensor: gguf::Tensor<'_>, floats: Floats) -> Result<Count> {
    let gguf::Tensor { name, ty, dims, bytes, .. } = tensor;
    // The last tensor of an unknown type takes the rest of a file, whose length is then unknown too.
    ensure!(
        bytes < 1 << 50 || ty.block().is_some(),
        "the size of tensor {name} is unknown: it has {ty}, and the file is cut short"
    );
    let is_quantized =
        FloatType::from_ggml_type(ty.0).is_some() && dims.len() > 1 && !is_router(name);
    Ok(match floats.format(tensor.cols()).filter(|_| is_quantized) {
        Some(format) if tensor.cols().is_multiple_of(format.block_len()) => {
            Saturating(tensor.weights() / format.block_len() as u64)
                * Saturating(format.block_bytes() as u64)
        }
        _ => Saturating(bytes),
    })
}

/// An architecture's keys, each of which is one number or a list with one for each layer.
struct Numbers<'a>(Keys<'a>);

impl Numbers<'_> {
    fn list(&self, key: &str) -> Result<Option<Vec<u64>>> {
        self.0.optional(key, |value| match value.as_array() {
            Some(list) => list.take(MAX_LAYERS as usize).map(Value::as_u64).collect(),
            None => Some(vec![value.as_u64()?]),
        })
    }

    /// Zero if the key is absent.
    fn largest(&self, key: &str) -> Result<Count> {
        Ok(Saturating(self.list(key)?.into_iter().flatten().max().unwrap_or(0)))
    }

    /// The values cached for a token, and the bytes of recurrent state. A sliding window counts in full.
    fn cache(&self) -> Result<(Count, Count)> {
        let layers = self.0.required("block_count", Value::as_u64)?;
        ensure!(layers <= MAX_LAYERS, "the layer count must be at most {MAX_LAYERS}, not {layers}");
        let heads = self.list("attention.head_count")?;
        let kv_heads = self.list("attention.head_count_kv")?.or(heads).unwrap_or_default();
        let usual = self.largest("embedding_length")?
            / or(self.largest("attention.head_count")?, Saturating(1));
        let key = or(self.largest("attention.key_length")?, usual);
        let value = or(self.largest("attention.value_length")?, usual);
        // Latent attention keeps one row, which serves as both the key and the value.
        let is_latent = self.largest("attention.key_length_mla")?.0 > 0;
        let head_values = if is_latent { key } else { key + value };

        let interval = self.largest("full_attention_interval")?.0.max(1);
        let own = layers.saturating_sub(self.largest("attention.shared_kv_layers")?.0);
        let (mut cached, mut recurrent) = (Saturating(0), Saturating(0));
        for layer in 0..own {
            let heads = kv_heads.get(layer as usize).or(kv_heads.last()).copied().unwrap_or(0);
            let attends = heads > 0 && (layer + 1).is_multiple_of(interval);
            if attends {
                cached += Saturating(heads) * head_values;
            }
            if !attends || self.0.gguf.tensor(&format!("blk.{layer}.ssm_conv1d.weight")).is_some() {
                recurrent += 1;
            }
        }
        Ok((cached, recurrent * self.state_values()? * F32_BYTES))
    }

    /// Of one layer of Mamba's, DeltaNet's or RWKV's kind.
    fn state_values(&self) -> Result<Count> {
        let (inner, state) = (self.largest("ssm.inner_size")?, self.largest("ssm.state_size")?);
        let history = self.largest("ssm.conv_kernel")? - Saturating(1);
        let channels = inner + Saturating(2) * self.largest("ssm.group_count")? * state;
        let rwkv = self.largest("embedding_length")? * self.largest("wkv.head_size")?;
        Ok(inner * state + history * channels + rwkv)
    }
}
