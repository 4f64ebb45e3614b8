//! The dimensions and constants of a model, whichever kind of file they came from.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use lowbit::Cpu;
use lowbit::attention::Attention;

use super::rope::Rope;

/// A supported family of models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// RMS norms, RoPE, grouped heads and SwiGLU, without biases.
    Llama,
    /// The same, with a norm over each query and key head.
    Qwen3,
    /// Llama with a mixture of experts, and with [`Scales`].
    GraniteMoe,
    /// Qwen3 with a mixture of experts.
    Qwen3Moe,
}

impl Architecture {
    pub(super) fn is_qwen(self) -> bool {
        matches!(self, Self::Qwen3 | Self::Qwen3Moe)
    }

    pub(super) fn has_experts(self) -> bool {
        matches!(self, Self::GraniteMoe | Self::Qwen3Moe)
    }
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "llama" => Ok(Self::Llama),
            "qwen3" => Ok(Self::Qwen3),
            "granitemoe" => Ok(Self::GraniteMoe),
            // GGUF and transformers differ.
            "qwen3moe" | "qwen3_moe" => Ok(Self::Qwen3Moe),
            _ => bail!(
                "unsupported architecture {name:?}: the supported ones are llama, qwen3, granitemoe \
                 and qwen3moe"
            ),
        }
    }
}

/// The experts of each layer, which a softmax chooses from.
#[derive(Clone, Copy, Debug)]
pub struct MixtureShape {
    pub experts: usize,
    /// How many of them a token uses.
    pub used: usize,
    /// Whether their weights are made to add up to 1.
    pub normalize: bool,
}

/// Granite's constant factors.
#[derive(Clone, Copy, Debug)]
pub struct Scales {
    /// On each embedding.
    pub embedding: f32,
    /// On each branch's output.
    pub residual: f32,
    /// On attention's dot products, in place of `1 / sqrt(head_size)`.
    pub attention: Option<f32>,
    /// What the logits are divided by.
    pub logits: f32,
}

impl Scales {
    pub(super) const NONE: Self =
        Self { embedding: 1.0, residual: 1.0, attention: None, logits: 1.0 };
}

/// The shape of a decoder.
#[derive(Clone, Debug)]
pub struct Config {
    /// The family.
    pub architecture: Architecture,
    /// The number of transformer blocks.
    pub layers: usize,
    /// The length of the hidden state.
    pub width: usize,
    /// The inner length of the feed-forward network, or of one expert.
    pub ffn_width: usize,
    /// Absent in a dense model.
    pub mixture: Option<MixtureShape>,
    pub scales: Scales,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads, which divides `heads`.
    pub kv_heads: usize,
    /// The length of a head, which need not be `width / heads`.
    pub head_size: usize,
    /// The number of tokens.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// The position encoding.
    pub rope: Rope,
}

impl Config {
    /// Refuses a shape that the decoder cannot run, before anything is sized by it.
    pub(super) fn checked(mut self) -> Result<Self> {
        self.context = self.context.min(Attention::MAX_POSITIONS);
        let (experts, used) = self.mixture.map_or((1, 1), |shape| (shape.experts, shape.used));
        for (name, value, most) in [
            ("layer count", self.layers, 1 << 10),
            ("width", self.width, 1 << 16),
            ("feed-forward width", self.ffn_width, 1 << 18),
            ("expert count", experts, 1 << 12),
            ("count of experts used", used, experts),
            ("head count", self.heads, 1 << 10),
            ("KV head count", self.kv_heads, self.heads),
            ("vocabulary size", self.vocabulary, 1 << 22),
            ("context length", self.context, Attention::MAX_POSITIONS),
        ] {
            ensure!((1..=most).contains(&value), "the {name} must be 1 to {most}, not {value}");
        }
        let Self { heads, kv_heads, head_size, norm_epsilon, .. } = self;
        Attention::new(Cpu::SCALAR, heads, kv_heads, head_size).with_context(|| {
            format!("unsupported heads ({heads} of size {head_size}, over {kv_heads} KV heads)")
        })?;
        ensure!(
            (0.0..=1.0).contains(&norm_epsilon),
            "the norm epsilon {norm_epsilon} is not 0 to 1"
        );
        let Scales { embedding, residual, attention, logits } = self.scales;
        for (name, scale) in [
            ("embedding", embedding),
            ("residual", residual),
            ("attention", attention.unwrap_or(1.0)),
            ("logit", logits),
        ] {
            ensure!((1e-9..=1e9).contains(&scale), "the {name} scale {scale} is not 1e-9 to 1e9");
        }
        self.rope.check()?;
        Ok(self)
    }

    /// The experts, for a flag that needs some.
    pub fn mixture_for(&self, flag: &str) -> Result<MixtureShape> {
        self.mixture
            .with_context(|| format!("{flag} needs a mixture of experts: this model is dense"))
    }

    /// The length of all query heads together.
    pub fn query_width(&self) -> usize {
        self.heads * self.head_size
    }

    /// The length of all key heads together, and of all value heads.
    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_size
    }
}
