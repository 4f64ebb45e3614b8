//! Safetensors folders, against the same weights in a GGUF file.

use serde_json::{Map, Value, json};

use crate::decoder::{error, logits};
use crate::tiny::*;
use crate::{Scratch, assert_refused, report};

pub fn floats(architecture: &str) -> Tiny {
    let mut tiny = Tiny::random(architecture);
    tiny.tensors.values_mut().for_each(|tensor| tensor.format = None);
    tiny
}

pub fn config(architecture: &str) -> Value {
    json!({
        "model_type": architecture, "num_hidden_layers": LAYERS, "hidden_size": WIDTH,
        "intermediate_size": FFN_WIDTH, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_SIZE, "vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT,
        "rms_norm_eps": EPSILON, "rope_theta": ROPE_BASE, "eos_token_id": [STOP],
        "tie_word_embeddings": architecture == "qwen3",
    })
}

fn transformers_name(name: &str) -> String {
    let name = match name.split('.').collect::<Vec<_>>()[..] {
        ["token_embd", _] => "model.embed_tokens".into(),
        ["output_norm", _] => "model.norm".into(),
        ["output", _] => "lm_head".into(),
        ["model", ..] => return name.into(),
        [_, layer, part, _] => {
            let part = match part.split_once('_').unwrap() {
                ("attn", "norm") => "input_layernorm".into(),
                ("ffn", "norm") => "post_attention_layernorm".into(),
                ("ffn", which) => format!("mlp.{which}_proj"),
                ("attn", "qkv") => "self_attn.qkv_proj".into(),
                (_, norm @ ("q_norm" | "k_norm")) => format!("self_attn.{norm}"),
                (_, which) => format!("self_attn.{}_proj", &which[..1]),
            };
            format!("model.layers.{layer}.{part}")
        }
        _ => unreachable!("{name}"),
    };
    name + ".weight"
}

/// Saves the model as `transformers` would, and gives the folder.
pub fn save(scratch: &Scratch, tiny: &Tiny, config: &Value, shards: &[&str]) -> String {
    let mut index = Map::new();
    for (number, shard) in shards.iter().enumerate() {
        let (mut header, mut data) = (Map::new(), Vec::new());
        for (name, tensor) in tiny.tensors.iter().skip(number).step_by(shards.len()) {
            let start = data.len();
            data.extend(tensor.bytes());
            let entry =
                json!({"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, data.len()]});
            header.insert(transformers_name(name), entry);
            index.insert(transformers_name(name), json!(shard));
        }
        let header = serde_json::to_vec(&header).unwrap();
        scratch.write(shard, [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat());
    }
    if shards.len() > 1 {
        scratch.write("model.safetensors.index.json", json!({"weight_map": index}).to_string());
    }
    let tokens = tiny.keys["tokenizer.ggml.tokens"].as_array().unwrap();
    let ids: Map<_, _> = tokens
        .iter()
        .zip(0..)
        .map(|(token, id)| (token.as_str().unwrap().into(), json!(id)))
        .collect();
    let markers = [START, STOP].map(|id| {
        json!({"id": id, "content": tokens[id], "special": true, "single_word": false,
               "lstrip": false, "rstrip": false, "normalized": false})
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let tokenizer = json!({
        "added_tokens": markers, "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": ids, "merges": tiny.keys["tokenizer.ggml.merges"]},
    });
    scratch.write("tokenizer.json", tokenizer.to_string());
    scratch.write("chat_template.jinja", tiny.keys["tokenizer.chat_template"].as_str().unwrap());
    scratch.write("config.json", config.to_string());
    scratch.path("")
}

/// Reorders the rows of a model whose RoPE turns neighbours for one that turns halves.
pub fn pair_halves(tiny: &mut Tiny) {
    for (name, tensor) in &mut tiny.tensors {
        if name.contains("attn_q") || name.contains("attn_k") {
            for head in tensor.values.chunks_mut(HEAD_SIZE * WIDTH) {
                let rows = |first| head.chunks(WIDTH).skip(first).step_by(2).flatten().copied();
                let reordered: Vec<f32> = rows(0).chain(rows(1)).collect();
                head.copy_from_slice(&reordered);
            }
        }
    }
}

#[test]
fn a_sharded_folder_gives_the_bits_of_the_gguf_file_in_every_format() {
    let (scratch, mut tiny, mut config) = (Scratch::new(), floats("qwen3"), config("qwen3"));
    config["rope_scaling"] =
        json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 40});
    for (key, value) in
        [("type", json!("yarn")), ("factor", json!(4.0)), ("original_context_length", json!(40))]
    {
        tiny.keys.insert(format!("qwen3.rope.scaling.{key}"), value);
    }
    let models =
        [save(&scratch, &tiny, &config, &["a.safetensors", "b.safetensors"]), scratch.model(&tiny)];
    let mut digests = Vec::new();
    for format in lowbit::Format::ALL.iter().filter(|format| format.has_quantizer()) {
        let [folder, file] = models.each_ref().map(|model| {
            report(
                &format!("run --model {model} --quant {format} --prompt the-end --max-tokens 3"),
                0,
            )
        });
        for key in ["prompt_ids", "text", "logits_digest"] {
            assert_eq!(folder[key], file[key], "{format} {key}");
        }
        assert!(!digests.contains(&file["logits_digest"]), "--quant {format} changed nothing");
        digests.push(file["logits_digest"].clone());
    }
}

#[test]
fn a_llama_folder_turns_halves_where_its_gguf_file_turns_neighbours() {
    let (scratch, mut tiny) = (Scratch::new(), floats("llama"));
    let expected = logits(&scratch.model(&tiny));
    pair_halves(&mut tiny);
    let error =
        error(&logits(&save(&scratch, &tiny, &config("llama"), &["model.safetensors"])), &expected);
    assert!(error < 1e-3, "{error}");
}

#[test]
fn what_is_wrong_with_a_folder_is_named() {
    let scratch = Scratch::new();
    let line = format!("run --prompt a --model {}", scratch.path(""));
    assert_refused(&line, "the model has no config.json");
    save(&scratch, &floats("qwen3"), &config("qwen3"), &["model.safetensors"]);
    for (key, value, cause) in [
        ("model_type", json!("gpt2"), "unsupported architecture \"gpt2\""),
        ("hidden_act", json!("relu2"), "unsupported hidden_act"),
        ("rope_scaling", json!({"type": "dynamic"}), "unsupported RoPE scaling \"dynamic\""),
        ("tie_word_embeddings", json!(false), "lm_head is missing"),
        ("vocab_size", json!(300), "the tokenizer has 379 tokens, the model only 300"),
    ] {
        let mut config = config("qwen3");
        config[key] = value;
        scratch.write("config.json", config.to_string());
        assert_refused(&line, cause);
    }
    scratch.write("config.json", config("qwen3").to_string());
    let whole = std::fs::read(scratch.path("model.safetensors")).unwrap();
    scratch.write("model.safetensors", &whole[..whole.len() - 1]);
    assert_refused(&line, "model.safetensors is not a whole safetensors file");
    scratch.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(&line, "Git LFS pointer");
}
