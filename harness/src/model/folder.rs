//! Reads a model as `transformers` saves it: JSON files beside safetensors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use lowbit::experts::FloatType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;
use serde_json::Value;

use super::checkpoint::Checkpoint;
use super::config::{Architecture, Config, MixtureShape, Scales};
use super::files::{Files, read_json, typed};
use super::int8;
use super::rope::{Pairing, Rope, Scaling, unsupported_scaling};
use super::tensor::{Encoding, Tensor};
use super::tokenizer::Tokenizer;
use crate::io::data_file::DataFile;

/// The file that holds all the weights.
const WEIGHTS: &str = "model.safetensors";
/// The file that lists the shards, when there are several.
const INDEX: &str = "model.safetensors.index.json";
/// As in the safetensors library.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The parts of a tensor's name, and what GGUF files call them.
const GGUF_NAMES: [(&str, &str); 23] = [
    ("model.embed_tokens.", "token_embd."),
    ("model.norm.", "output_norm."),
    ("lm_head.", "output."),
    ("model.layers.", "blk."),
    (".input_layernorm.", ".attn_norm."),
    (".self_attn.q_proj.", ".attn_q."),
    (".self_attn.k_proj.", ".attn_k."),
    (".self_attn.v_proj.", ".attn_v."),
    (".self_attn.qkv_proj.", ".attn_qkv."),
    (".self_attn.o_proj.", ".attn_output."),
    (".self_attn.q_norm.", ".attn_q_norm."),
    (".self_attn.k_norm.", ".attn_k_norm."),
    (".post_attention_layernorm.", ".ffn_norm."),
    (".mlp.gate_proj.", ".ffn_gate."),
    (".mlp.up_proj.", ".ffn_up."),
    (".mlp.gate_up_proj.", ".ffn_gate_up."),
    (".mlp.down_proj.", ".ffn_down."),
    (".mlp.gate.", ".ffn_gate_inp."),
    (".mlp.experts.gate_up_proj", ".ffn_gate_up_exps.weight"),
    (".mlp.experts.down_proj", ".ffn_down_exps.weight"),
    (".block_sparse_moe.router.layer.", ".ffn_gate_inp."),
    (".block_sparse_moe.input_linear.", ".ffn_gate_up_exps."),
    (".block_sparse_moe.output_linear.", ".ffn_down_exps."),
];

/// Reads the small files first, so that an unsupported model is refused before it is downloaded.
pub(super) fn open(files: &dyn Files) -> Result<(Checkpoint, Tokenizer)> {
    let json: Value = read_json(&files.required("config.json")?)?;
    let config = config(&json).context("config.json")?;
    let tokenizer = Tokenizer::from_folder(files, &json, config.vocabulary)?;
    let mut tensors = BTreeMap::new();
    for shard in shards(files)? {
        let found = list_tensors(&files.required(&shard)?);
        tensors.extend(found.with_context(|| format!("{shard} is not a whole safetensors file"))?);
    }
    int8::join_scales(&mut tensors)?;
    if typed(&json, "tie_word_embeddings").context("config.json")? == Some(true) {
        tensors.remove("output.weight");
    } else {
        ensure!(
            tensors.contains_key("output.weight"),
            "the head is not tied, yet lm_head is missing"
        );
    }
    Ok((Checkpoint::new(config, tensors.into_values())?, tokenizer))
}

/// [`typed`] for a count. A script that divided to get one may have written it as `32.0`.
fn count(json: &Value, key: &str) -> Result<Option<usize>> {
    let whole = |number: f64| {
        ensure!(number == f64::from(number as u32), "{key} must be a whole number, not {number}");
        Ok(number as usize)
    };
    typed(json, key)?.map(whole).transpose()
}

fn needed_count(json: &Value, key: &str) -> Result<usize> {
    count(json, key)?.with_context(|| format!("{key} is missing"))
}

fn config(json: &Value) -> Result<Config> {
    let architecture: Architecture =
        json["model_type"].as_str().context("no model_type")?.parse()?;
    for (key, supported) in [
        ("hidden_act", Value::from("silu")),
        ("use_sliding_window", false.into()),
        ("partial_rotary_factor", 1.0.into()),
        ("rope_interleaved", false.into()),
        ("decoder_sparse_step", 1.0.into()),
        ("mlp_only_layers", Value::Array(Vec::new())),
    ] {
        // As JSON values, 1 and 1.0 differ.
        let found = json[key].as_f64().map_or(json[key].clone(), Value::from);
        ensure!(found.is_null() || found == supported, "unsupported {key}: {}", json[key]);
    }
    int8::check_config(&json["quantization_config"])?;
    let needed = |key| needed_count(json, key);
    let (width, heads) = (needed("hidden_size")?, needed("num_attention_heads")?);
    let context = needed("max_position_embeddings")?;
    Config {
        architecture,
        layers: needed("num_hidden_layers")?,
        width,
        ffn_width: match architecture {
            Architecture::Qwen3Moe => needed("moe_intermediate_size")?,
            _ => needed("intermediate_size")?,
        },
        mixture: architecture.has_experts().then(|| mixture(json, architecture)).transpose()?,
        scales: if architecture == Architecture::GraniteMoe { scales(json)? } else { Scales::NONE },
        heads,
        kv_heads: count(json, "num_key_value_heads")?.unwrap_or(heads),
        head_size: count(json, "head_dim")?.unwrap_or(width / heads.max(1)),
        vocabulary: needed("vocab_size")?,
        context,
        norm_epsilon: typed(json, "rms_norm_eps")?.unwrap_or(1e-6),
        rope: rope(json, context)?,
    }
    .checked()
}

fn mixture(json: &Value, architecture: Architecture) -> Result<MixtureShape> {
    let experts = if json["num_experts"].is_null() { "num_local_experts" } else { "num_experts" };
    Ok(MixtureShape {
        experts: needed_count(json, experts)?,
        used: needed_count(json, "num_experts_per_tok")?,
        normalize: architecture == Architecture::GraniteMoe
            || typed(json, "norm_topk_prob")?.unwrap_or(false),
    })
}

fn scales(json: &Value) -> Result<Scales> {
    let scale = |key| anyhow::Ok(typed(json, key)?.unwrap_or(1.0));
    Ok(Scales {
        embedding: scale("embedding_multiplier")?,
        residual: scale("residual_multiplier")?,
        attention: Some(scale("attention_multiplier")?),
        logits: scale("logits_scaling")?,
    })
}

fn rope(json: &Value, context: usize) -> Result<Rope> {
    // transformers 5 moved the base and the scaling into `rope_parameters`.
    let block =
        &json[if json["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" }];
    let number = |key: &str| typed::<f64>(block, key);
    let needed = |key| number(key)?.with_context(|| format!("the RoPE scaling has no {key}"));
    let kind: Option<String> = typed(block, "rope_type")?.or(typed(block, "type")?);
    if number("partial_rotary_factor")?.is_some_and(|share| share != 1.0) {
        return Err(unsupported_scaling("partial_rotary_factor"));
    }
    let original = number("original_max_position_embeddings")?.unwrap_or(context as f64);
    let scaling = match kind.as_deref() {
        None | Some("default") => Scaling::None,
        Some("linear") => Scaling::Linear { factor: needed("factor")? },
        Some("yarn") => {
            let variants = ["attention_factor", "mscale", "mscale_all_dim", "truncate"];
            if let Some(key) = variants.into_iter().find(|&key| !block[key].is_null()) {
                return Err(unsupported_scaling(&format!("yarn with {key}")));
            }
            let (slow, fast) =
                (number("beta_slow")?.unwrap_or(1.0), number("beta_fast")?.unwrap_or(32.0));
            Scaling::Yarn { factor: needed("factor")?, original, slow, fast }
        }
        Some("llama3") => {
            let (slow, fast) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
            Scaling::Llama3 { factor: needed("factor")?, original, slow, fast }
        }
        Some(other) => return Err(unsupported_scaling(other)),
    };
    let base = number("rope_theta")?.or(typed(json, "rope_theta")?).unwrap_or(1e4);
    Ok(Rope { base, pairing: Pairing::Halves, scaling })
}

/// The names of the files that hold the weights.
fn shards(files: &dyn Files) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let Some(index) = files.optional(INDEX)? else {
        return Ok([WEIGHTS.to_owned()].into());
    };
    let shards: BTreeSet<String> = read_json::<Index>(&index)?.weight_map.into_values().collect();
    if let Some(shard) =
        shards.iter().find(|&name| Path::new(name).file_name() != Some(name.as_ref()))
    {
        bail!("{INDEX} names {shard:?}, which is not a file beside it");
    }
    Ok(shards)
}

fn list_tensors(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let file = Arc::new(DataFile::open(path)?);
    let mut opening = [0; size_of::<u64>()];
    file.read_at(0, &mut opening)?;
    ensure!(&opening != b"version ", "it is a Git LFS pointer; run git lfs pull");
    let header_bytes = u64::from_le_bytes(opening);
    ensure!(
        header_bytes <= MAX_HEADER_BYTES.min(file.size()),
        "its header is damaged or cut short"
    );
    let (mut header, data_start) =
        (vec![0; header_bytes as usize], opening.len() as u64 + header_bytes);
    file.read_at(opening.len() as u64, &mut header)?;
    let header: Metadata = serde_json::from_slice(&header)?;
    let (size, needed) = (file.size(), data_start.saturating_add(header.data_len() as u64));
    ensure!(size == needed, "it has {size} bytes, but its tensors need {needed}");

    let stored =
        header.tensors().into_iter().filter(|(name, _)| !name.ends_with("rotary_emb.inv_freq"));
    let tensors = stored.map(|(name, info)| Tensor {
        name: gguf_name(name),
        file: Arc::clone(&file),
        start: data_start + info.data_offsets.0 as u64,
        shape: info.shape.clone(),
        encoding: match info.dtype {
            Dtype::F32 => Encoding::Floats(FloatType::F32),
            Dtype::F16 => Encoding::Floats(FloatType::F16),
            Dtype::BF16 => Encoding::Floats(FloatType::Bf16),
            other => Encoding::Unsupported(other.to_string()),
        },
    });
    Ok(tensors.map(|tensor| (tensor.name.clone(), tensor)).collect())
}

fn gguf_name(name: String) -> String {
    let name = GGUF_NAMES.iter().fold(name, |name, (from, to)| name.replace(from, to));
    let of_one_expert = || {
        let (block, rest) = name.split_once(".mlp.experts.")?;
        let (expert, part) = rest.split_once('.')?;
        let (part, end) = part.split_once("_proj.")?;
        Some(format!("{block}.ffn_{part}.{expert}.{end}"))
    };
    of_one_expert().unwrap_or(name)
}
