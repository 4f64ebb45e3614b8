//! Reads a model from a GGUF file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lowbit::Format;
use lowbit::experts::FloatType;

use super::checkpoint::Checkpoint;
use super::config::{Architecture, Config, MixtureShape, Scales};
use super::keys::{Keys, integer};
use super::rope::{Pairing, Rope, Scaling, unsupported_scaling};
use super::tensor::{Encoding, Tensor};
use super::tokenizer::Tokenizer;
use crate::gguf::{Gguf, Value};

pub(super) fn open(path: &Path) -> Result<(Checkpoint, Tokenizer)> {
    let gguf = Gguf::open(path)?;
    let read = || {
        gguf.ensure_plain_weights()?;
        let checkpoint = Checkpoint::new(config(&gguf)?, tensors(&gguf))?;
        anyhow::Ok((checkpoint, Tokenizer::from_gguf(&gguf)?))
    };
    read().with_context(|| path.display().to_string())
}

fn config(gguf: &Gguf) -> Result<Config> {
    let name = Keys { gguf, prefix: "general" }.required("architecture", Value::as_str)?;
    let architecture: Architecture = name.parse()?;
    let keys = Keys { gguf, prefix: name };
    let width = keys.required("embedding_length", integer)?;
    let heads: usize = keys.required("attention.head_count", integer)?;
    let head_size = keys.optional("attention.key_length", integer)?.unwrap_or(width / heads.max(1));
    for (key, supported) in [
        ("attention.value_length", head_size),
        ("rope.dimension_count", head_size),
        ("attention.sliding_window", 0),
    ] {
        let found = keys.optional(key, integer)?.unwrap_or(supported);
        ensure!(
            found == supported,
            "unsupported {name}.{key}: it must be {supported}, not {found}"
        );
    }
    let mixture = mixture(&keys, architecture)?;
    let context = keys.required("context_length", integer)?;
    let embedding = gguf.tensor("token_embd.weight");
    Config {
        architecture,
        layers: keys.required("block_count", integer)?,
        width,
        ffn_width: match (architecture, keys.optional("expert_feed_forward_length", integer)?) {
            (Architecture::Qwen3Moe, Some(width)) => width,
            _ => keys.required("feed_forward_length", integer)?,
        },
        mixture,
        scales: if architecture == Architecture::GraniteMoe {
            scales(&keys)?
        } else {
            Scales::NONE
        },
        heads,
        kv_heads: keys.optional("attention.head_count_kv", integer)?.unwrap_or(heads),
        head_size,
        vocabulary: embedding.context("tensor token_embd.weight is missing")?.rows(),
        context,
        norm_epsilon: keys.required("attention.layer_norm_rms_epsilon", Value::as_f64)? as f32,
        rope: Rope {
            base: keys.optional("rope.freq_base", Value::as_f64)?.unwrap_or(1e4),
            pairing: if architecture.is_qwen() { Pairing::Halves } else { Pairing::Adjacent },
            scaling: rope_scaling(&keys, context)?,
        },
    }
    .checked()
}

fn mixture(keys: &Keys<'_>, architecture: Architecture) -> Result<Option<MixtureShape>> {
    let at_most = |key: &str, most: u64| {
        let (name, found) = (keys.prefix, keys.optional(key, integer)?.unwrap_or(0));
        ensure!(found <= most, "unsupported {name}.{key}: it must be at most {most}, not {found}");
        Ok(())
    };
    if !architecture.has_experts() {
        return at_most("expert_count", 0).map(|()| None);
    }
    at_most("expert_group_count", 1)?;
    // 1 is the softmax.
    at_most("expert_gating_func", 1)?;
    Ok(Some(MixtureShape {
        experts: keys.required("expert_count", integer)?,
        used: keys.required("expert_used_count", integer)?,
        normalize: keys.optional("expert_weights_norm", Value::as_bool)?.unwrap_or(true),
    }))
}

fn scales(keys: &Keys<'_>) -> Result<Scales> {
    ensure!(
        keys.optional("rope.scaling.finetuned", Value::as_bool)? != Some(false),
        "unsupported {}.rope.scaling.finetuned: false means that the model has no RoPE",
        keys.prefix
    );
    // Zero stands for none.
    let scale = |key| {
        let found = keys.optional(key, Value::as_f64)?;
        anyhow::Ok(found.map(|scale| scale as f32).filter(|&scale| scale != 0.0))
    };
    Ok(Scales {
        embedding: scale("embedding_scale")?.unwrap_or(1.0),
        residual: scale("residual_scale")?.unwrap_or(1.0),
        attention: scale("attention.scale")?,
        logits: keys.required("logit_scale", Value::as_f64)? as f32,
    })
}

/// Llama 3's scaling is not here: GGUF files hold it as the tensor `rope_freqs`.
fn rope_scaling(keys: &Keys<'_>, context: usize) -> Result<Scaling> {
    let number = |key: &str| keys.optional(&format!("rope.{key}"), Value::as_f64);
    for (key, neutral) in [
        ("attn_factor", 1.0),
        ("yarn_attn_factor", 1.0),
        ("yarn_ext_factor", 1.0),
        ("yarn_log_multiplier", 0.0),
        ("alpha", 0.0),
    ] {
        if number(&format!("scaling.{key}"))?.is_some_and(|value| value != neutral) {
            return Err(unsupported_scaling(key));
        }
    }
    let factor = number("scaling.factor")?.or(number("scale_linear")?).filter(|&f| f != 0.0);
    Ok(match (keys.optional("rope.scaling.type", Value::as_str)?, factor) {
        (Some("none"), _) | (None, None) => Scaling::None,
        (Some("linear") | None, Some(factor)) => Scaling::Linear { factor },
        (Some("yarn"), Some(factor)) => Scaling::Yarn {
            factor,
            original: number("scaling.original_context_length")?.unwrap_or(context as f64),
            slow: number("scaling.yarn_beta_slow")?.unwrap_or(1.0),
            fast: number("scaling.yarn_beta_fast")?.unwrap_or(32.0),
        },
        (Some(name @ ("linear" | "yarn")), None) => {
            return Err(unsupported_scaling(&format!("{name} without a factor")));
        }
        (Some(name), _) => return Err(unsupported_scaling(name)),
    })
}

fn tensors(gguf: &Gguf) -> impl Iterator<Item = Tensor> {
    gguf.tensors().map(|tensor| Tensor {
        name: tensor.name.to_owned(),
        file: Arc::clone(tensor.file),
        start: tensor.start,
        shape: tensor.dims.iter().rev().copied().collect(),
        encoding: (FloatType::from_ggml_type(tensor.ty.0).map(Encoding::Floats))
            .or_else(|| Format::from_ggml_type(tensor.ty.0).map(Encoding::Blocks))
            .unwrap_or_else(|| Encoding::Unsupported(tensor.ty.to_string())),
    })
}
