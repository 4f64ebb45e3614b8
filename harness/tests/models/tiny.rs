//! Small generated models, which a test can alter before it saves them.

use std::collections::BTreeMap;
use std::path::Path;

use lowbit::Format;
use lowbit_harness::gguf::{TensorType, Writer};
use serde_json::{Value, json};

pub const LAYERS: usize = 2;
pub const WIDTH: usize = 256;
pub const FFN_WIDTH: usize = 512;
pub const HEADS: usize = 8;
pub const KV_HEADS: usize = 2;
/// Not `WIDTH / HEADS`.
pub const HEAD_SIZE: usize = 48;
pub const EXPERTS: usize = 6;
pub const EXPERTS_USED: usize = 3;
pub const EXPERT_WIDTH: usize = 256;
/// Granite's, on the embedding, the branches and attention, and then what divides the logits.
pub const SCALES: [f64; 4] = [3.0, 0.75, 0.0625, 1.5];
pub const CONTEXT: usize = 160;
pub const ROPE_BASE: f64 = 500.0;
pub const EPSILON: f64 = 1.0 / 65536.0;
/// The 256 bytes, two markers, and then every pair of [`LETTERS`]. It is no multiple of any tile.
pub const VOCABULARY: usize = 258 + LETTERS.len() * LETTERS.len();
pub const START: usize = 256;
pub const STOP: usize = 257;
const LETTERS: &str = "etaoinshrdl";
const TEMPLATE: &str = "{% for message in messages %}<|start|>{{ message.content }}<|stop|>{% endfor %}\
                        {% if add_generation_prompt %}<|start|>{% endif %}";
/// What [`Tiny::scripted`] answers. The accent is two tokens.
pub const REPLY: &str = "Olé!";

#[derive(Clone)]
pub struct Tensor {
    /// Any experts, then rows, then columns.
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    /// `None` for f32.
    pub format: Option<Format>,
}

impl Tensor {
    pub fn bytes(&self) -> Vec<u8> {
        let Some(format) = self.format else {
            return self.values.iter().flat_map(|value| value.to_le_bytes()).collect();
        };
        let mut blocks = vec![0; format.row_bytes(self.values.len()).unwrap()];
        format.quantize(&self.values, &mut blocks).unwrap();
        blocks
    }
}

#[derive(Clone)]
pub struct Tiny {
    pub keys: BTreeMap<String, Value>,
    /// By GGUF name.
    pub tensors: BTreeMap<String, Tensor>,
}

impl Tiny {
    /// Random weights in every format. Qwen has a tied 1-bit head, and the others one of their own.
    pub fn random(architecture: &str) -> Self {
        let mut tiny = Self { keys: keys(architecture), tensors: BTreeMap::new() };
        let is_qwen = architecture.starts_with("qwen3");
        let has_experts = architecture.ends_with("moe");
        let (queries, keys) = (HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE);
        tiny.add_matrix(
            "token_embd",
            VOCABULARY,
            WIDTH,
            if is_qwen { Format::Q1_0 } else { Format::Q2_K },
        );
        tiny.add_norm("output_norm", WIDTH);
        if !is_qwen {
            tiny.add_matrix("output", VOCABULARY, WIDTH, Format::Q8_0);
        }
        for layer in 0..LAYERS {
            for (part, rows, cols, format) in [
                ("attn_q", queries, WIDTH, Format::Q1_0),
                ("attn_k", keys, WIDTH, Format::Q1_0),
                ("attn_v", keys, WIDTH, Format::Q8_0),
                ("attn_output", WIDTH, queries, Format::Q2_0),
                ("ffn_gate", FFN_WIDTH, WIDTH, Format::TQ2_0),
                ("ffn_up", FFN_WIDTH, WIDTH, Format::Q2_K),
                ("ffn_down", WIDTH, FFN_WIDTH, Format::Q1_0),
            ] {
                if !(has_experts && part.starts_with("ffn")) {
                    tiny.add_matrix(&format!("blk.{layer}.{part}"), rows, cols, format);
                }
            }
            if has_experts {
                tiny.add_experts(layer);
            }
            let norms =
                [("attn", WIDTH), ("ffn", WIDTH), ("attn_q", HEAD_SIZE), ("attn_k", HEAD_SIZE)];
            for (part, len) in &norms[..if is_qwen { 4 } else { 2 }] {
                tiny.add_norm(&format!("blk.{layer}.{part}_norm"), *len);
            }
        }
        // An outlier channel, as real models have.
        tiny.tensor("blk.0.ffn_norm").values[9] = 30.0;
        tiny
    }

    /// Reads a `llama`'s tensors as heads of 32, which a Q8_0 cache can hold.
    pub fn with_heads_of_32(mut self) -> Self {
        let [heads, kv_heads] = [HEADS, KV_HEADS].map(|heads| heads * HEAD_SIZE / 32);
        for (key, value) in [("head_count", heads), ("head_count_kv", kv_heads)] {
            self.keys.insert(format!("llama.attention.{key}"), value.into());
        }
        for key in ["key_length", "value_length"] {
            self.keys.insert(format!("llama.attention.{key}"), 32.into());
        }
        self
    }

    /// A `llama` that answers every chat with [`REPLY`] and the stop token, by a clear margin: the
    /// head's row for each token of the reply is the embedding of the token before it.
    pub fn scripted() -> Self {
        let mut tiny = Self::random("llama");
        tiny.add_norm("blk.0.ffn_norm", WIDTH);
        let embedding = tiny.tensor("token_embd");
        embedding.values.iter_mut().for_each(|value| *value *= 40.0);
        let embedding = embedding.values.clone();
        let script: Vec<_> =
            [START].into_iter().chain(REPLY.bytes().map(usize::from)).chain([STOP]).collect();
        for pair in script.windows(2) {
            let row = &mut tiny.tensor("output").values[pair[1] * WIDTH..][..WIDTH];
            row.iter_mut()
                .zip(&embedding[pair[0] * WIDTH..])
                .for_each(|(to, from)| *to = from / 60.0);
        }
        tiny
    }

    pub fn tensor(&mut self, name: &str) -> &mut Tensor {
        self.tensors.get_mut(&format!("{name}.weight")).unwrap()
    }

    fn add_matrix(&mut self, name: &str, rows: usize, cols: usize, format: Format) {
        let values = noise(name, rows * cols).map(|value| value / 8.0).collect();
        let tensor = Tensor { shape: vec![rows, cols], values, format: Some(format) };
        self.tensors.insert(format!("{name}.weight"), tensor);
    }

    fn add_experts(&mut self, layer: usize) {
        let router = format!("blk.{layer}.ffn_gate_inp");
        self.add_matrix(&router, EXPERTS, WIDTH, Format::Q8_0);
        self.tensor(&router).format = None;
        for (part, rows, cols, format) in [
            ("gate", EXPERT_WIDTH, WIDTH, Format::TQ2_0),
            ("up", EXPERT_WIDTH, WIDTH, [Format::TQ2_0, Format::Q8_0][layer % 2]),
            ("down", WIDTH, EXPERT_WIDTH, Format::Q1_0),
        ] {
            let name = format!("blk.{layer}.ffn_{part}_exps");
            self.add_matrix(&name, EXPERTS * rows, cols, format);
            self.tensor(&name).shape = vec![EXPERTS, rows, cols];
        }
    }

    /// Saves a `granitemoe` of over 5 GB in a few MB of disk: the usual experts, in f32, come after many
    /// that are all zeros.
    pub fn save_huge(path: &Path) {
        const ALL: usize = 3500;
        let mut tiny = Self::random("granitemoe");
        tiny.keys.insert("granitemoe.expert_count".into(), json!(ALL));
        let is_mixture = |(name, _): &(String, _)| name.contains("_exps") || name.contains("_inp");
        let (stacks, others): (BTreeMap<_, _>, _) = tiny.tensors.into_iter().partition(is_mixture);
        let mut writer = Self { tensors: others, ..tiny }.writer();
        for (name, tensor) in stacks {
            let mut dims: Vec<_> = tensor.shape.iter().rev().copied().collect();
            *dims.last_mut().unwrap() = ALL;
            let bytes = Tensor { format: None, ..tensor }.bytes();
            let zeros = (bytes.len() / EXPERTS) as u64 * (ALL - EXPERTS) as u64;
            writer.sparse_tensor(&name, TensorType::F32, &dims, zeros, &bytes);
        }
        writer.save(path).unwrap();
    }

    pub fn add_norm(&mut self, name: &str, len: usize) {
        let values = noise(name, len).map(|value| 1.0 + value / 2.0).collect();

        self.tensors
            .insert(format!("{name}.weight"), Tensor { shape: vec![len], values, format: None });
    }

    /// The file so far, for a test to add to.
    pub fn writer(&self) -> Writer {
        let mut writer = Writer::default();
        for (key, value) in &self.keys {
            match value {
                Value::Bool(flag) => writer.set(key, *flag),
                Value::String(text) => writer.set(key, text.as_str()),
                Value::Array(items) if items[0].is_string() => {
                    writer.set(key, list::<String>(value))
                }
                Value::Array(items) if items[0].is_f64() => writer.set(key, list::<f32>(value)),
                Value::Array(_) => writer.set(key, list::<i32>(value)),
                _ if value.is_u64() => writer.set(key, value.as_u64().unwrap() as u32),
                _ => writer.set(key, value.as_f64().unwrap() as f32),
            };
        }
        for (name, tensor) in &self.tensors {
            let ty = tensor.format.map_or(TensorType::F32, |format| TensorType(format.ggml_type()));
            let dims: Vec<_> = tensor.shape.iter().rev().copied().collect();
            writer.tensor(name, ty, &dims, &tensor.bytes());
        }
        writer
    }

    pub fn save(&self, path: &Path) {
        std::fs::write(path, self.writer().to_bytes()).unwrap();
    }
}

fn list<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    serde_json::from_value(value.clone()).unwrap()
}

/// Uniform from -1 to 1, and the same on every machine.
fn noise(name: &str, len: usize) -> impl Iterator<Item = f32> {
    let hash = |index| xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), index);
    (0..len as u64).map(move |index| f32::from(hash(index) as i16) / 32768.0)
}

fn keys(architecture: &str) -> BTreeMap<String, Value> {
    let mut stand_ins = '\u{100}'..;
    let mut letter = |byte: u8| match byte {
        0..=32 | 127..=160 | 173 => stand_ins.next().unwrap(),
        _ => char::from(byte),
    };
    let pairs =
        || LETTERS.chars().flat_map(|first| LETTERS.chars().map(move |second| (first, second)));
    let mut tokens: Vec<String> = (0..=255).map(|byte| letter(byte).into()).collect();
    tokens.extend(["<|start|>".into(), "<|stop|>".into()]);
    tokens.extend(pairs().map(|(first, second)| format!("{first}{second}")));
    let merges: Vec<_> = pairs().map(|(first, second)| format!("{first} {second}")).collect();
    let types: Vec<_> =
        (0..VOCABULARY).map(|id| if id == START || id == STOP { 3 } else { 1 }).collect();
    let mut keys = json!({
        "general.architecture": architecture,
        "*.block_count": LAYERS,
        "*.context_length": CONTEXT,
        "*.embedding_length": WIDTH,
        "*.feed_forward_length": FFN_WIDTH,
        "*.attention.head_count": HEADS,
        "*.attention.head_count_kv": KV_HEADS,
        "*.attention.key_length": HEAD_SIZE,
        "*.attention.value_length": HEAD_SIZE,
        "*.attention.layer_norm_rms_epsilon": EPSILON,
        "*.rope.freq_base": ROPE_BASE,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.bos_token_id": START,
        "tokenizer.ggml.eos_token_id": STOP,
        "tokenizer.chat_template": TEMPLATE,
    });
    if architecture.ends_with("moe") {
        (keys["*.expert_count"], keys["*.expert_used_count"]) =
            (json!(EXPERTS), json!(EXPERTS_USED));
    }
    if architecture == "qwen3moe" {
        keys["*.expert_feed_forward_length"] = json!(EXPERT_WIDTH);
    }
    if architecture == "granitemoe" {
        keys["*.feed_forward_length"] = json!(EXPERT_WIDTH);
        for (key, scale) in ["embedding_", "residual_", "attention.", "logit_"].iter().zip(SCALES) {
            keys[format!("*.{key}scale")] = json!(scale);
        }
    }
    let named = |(key, value): (&String, &Value)| (key.replace('*', architecture), value.clone());
    keys.as_object().unwrap().iter().map(named).collect()
}
