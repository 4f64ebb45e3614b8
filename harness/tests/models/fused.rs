//! Matrices that a converter has joined, against the same ones apart.

use serde_json::Value;

use crate::folder::{config, floats, save};
use crate::tiny::{LAYERS, Tensor, Tiny};
use crate::{Scratch, assert_refused, report};

const QKV: [&str; 3] = ["attn_q", "attn_k", "attn_v"];
const GATE_UP: [&str; 2] = ["ffn_gate", "ffn_up"];

impl Tiny {
    /// Joins these matrices of each layer row after row. They must have one format.
    pub fn fuse(mut self, name: &str, parts: &[&str]) -> Self {
        for layer in 0..LAYERS {
            let take = |part| self.tensors.remove(&format!("blk.{layer}.{part}.weight")).unwrap();
            let join = |mut whole: Tensor, part: Tensor| {
                whole.shape[0] += part.shape[0];
                whole.values.extend(part.values);
                whole
            };
            let whole = parts.iter().map(take).reduce(join).unwrap();
            self.tensors.insert(format!("blk.{layer}.{name}.weight"), whole);
        }
        self
    }
}

fn digest(model: &str) -> Value {
    report(&format!("run -m {model} -p the-end -n 3"), 0)["logits_digest"].clone()
}

#[test]
fn a_gguf_file_gives_the_digest_of_the_plain_one() {
    let scratch = Scratch::new();
    for format in [None, Some(lowbit::Format::Q4_K)] {
        let mut tiny = Tiny::random("llama");
        for (name, tensor) in &mut tiny.tensors {
            if QKV.iter().chain(&GATE_UP).any(|part| name.contains(part)) {
                tensor.format = format;
            }
        }
        let expected = digest(&scratch.model(&tiny));
        let fused = tiny.fuse("attn_qkv", &QKV);
        assert_eq!(digest(&scratch.model(&fused)), expected);
        assert_eq!(digest(&scratch.model(&fused.fuse("ffn_up", &GATE_UP))), expected);
    }
}

#[test]
fn a_folder_gives_the_digest_of_the_plain_one() {
    let (scratch, tiny) = (Scratch::new(), floats("qwen3"));
    let folder = |tiny: &Tiny| save(&scratch, tiny, &config("qwen3"), &["model.safetensors"]);
    let expected = digest(&folder(&tiny));
    assert_eq!(
        digest(&folder(&tiny.fuse("attn_qkv", &QKV).fuse("ffn_gate_up", &GATE_UP))),
        expected
    );
}

#[test]
fn a_fused_matrix_that_does_not_add_up_is_named() {
    let (scratch, plain) = (Scratch::new(), floats("llama"));
    let refuses =
        |tiny: &Tiny, cause| assert_refused(&format!("run -m {} -p a", scratch.model(tiny)), cause);
    refuses(&plain.clone().fuse("attn_qkv", &QKV[..2]), "blk.0.attn_qkv.weight has the shape");

    let (mut twice, name) = (plain.clone().fuse("attn_qkv", &QKV), "blk.1.attn_v.weight");
    twice.tensors.insert(name.into(), plain.tensors[name].clone());
    refuses(&twice, "blk.1.attn_v.weight is also within blk.1.attn_qkv.weight");

    let mut gateless = plain;
    gateless.tensors.remove("blk.0.ffn_gate.weight");
    refuses(&gateless, "blk.0.ffn_gate.weight is missing");
}
