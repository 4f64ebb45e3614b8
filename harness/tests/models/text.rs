//! Tokenizers, templates and texts that are damaged, greedy or large.

use lowbit_harness::gguf::TensorType;
use serde_json::{Value, json};

use crate::folder::{config, floats, save};
use crate::tiny::Tiny;
use crate::{Scratch, assert_refused, report};

/// A folder whose `tokenizer.json` has another value under `key`, or under `model.key`.
fn folder_with(scratch: &Scratch, key: &str, value: Value) -> String {
    let folder = save(scratch, &floats("qwen3"), &config("qwen3"), &["model.safetensors"]);
    let mut json: Value =
        serde_json::from_slice(&std::fs::read(scratch.path("tokenizer.json")).unwrap()).unwrap();
    *key.split('.').fold(&mut json, |json, key| &mut json[key]) = value;
    scratch.write("tokenizer.json", json.to_string());
    folder
}

#[test]
fn dropout_is_ignored() {
    let scratch = Scratch::new();
    let folder = folder_with(&scratch, "model.dropout", json!(0.9));
    let line = format!("run -m {folder} --raw -n 1 -p {}", "ee".repeat(20));
    assert_eq!(report(&line, 0)["prompt_ids"], json!(vec![258; 20]));
}

#[test]
fn a_damaged_tokenizer_is_an_error() {
    let unknown_marker = json!({
        "type": "TemplateProcessing", "special_tokens": {}, "pair": [],
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}],
    });
    let long = "<|start|> <|start|>";
    for (key, value, cause) in [
        ("model.merges", json!([long]), "<|start|>"),
        ("model.continuing_subword_prefix", json!("longer"), "tokenizer.json: "),
        ("post_processor", unknown_marker, "tokenizer.json: "),
        (
            "normalizer",
            json!({"type": "Precompiled", "precompiled_charsmap": ""}),
            "tokenizer.json: ",
        ),
        ("pre_tokenizer", json!({"type": "FixedLength", "length": 0}), "tokenizer.json: "),
    ] {
        let scratch = Scratch::new();
        assert_refused(&format!("run -m {} -p a", folder_with(&scratch, key, value)), cause);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_template_cannot_take_all_the_stack_memory_or_time() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::random("llama"));
    let repeat = |times, step| {
        format!(
            "{{% set s = namespace(x='a') %}}{{% for _ in range({times}) %}}{{% set s.x = {step} %}}{{% endfor %}}"
        )
    };
    for (template, cause) in [
        (format!("{{{{ a{} }}}}", "|e".repeat(100_000)), "nests too deeply"),
        (repeat(1, "s") + "{{ s | tojson }}", "nests too deeply"),
        (repeat(1, "1 | tojson(indent=999999999)"), "over 64 MiB of memory"),
        (repeat(40, "s.x ~ s.x"), "the chat template failed"),
        (repeat(99999, "1 | tojson(indent=30000000)"), "over 5 seconds"),
    ] {
        tiny.keys.insert("tokenizer.chat_template".into(), json!(template));
        let line = format!("run -m {} -t 1 -p a", scratch.model(&tiny));
        let message = crate::with_memory(400, &line, 2);
        assert!(message.contains(cause) && message.lines().count() == 1, "{cause}: {message}");
    }
}

/// Taken whole, each of these texts needs over 100 MB.
#[cfg(target_os = "linux")]
#[test]
fn memory_follows_the_size_of_a_text_in_any_script() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::random("llama"));
    for text in
        ["渡船七点离开，九点回来。\n\n".repeat(20_000), format!("a{}a", " ".repeat(1 << 20))]
    {
        let line = format!("subset -m {model} --json --text {}", scratch.write("text", &text));
        let report: Value = serde_json::from_str(&crate::with_memory(80, &line, 0)).unwrap();
        assert_eq!(report["text_tokens"], text.trim().len());
    }
}

/// Neither the size of the file nor the number of threads may take address space that the weights need.
#[cfg(target_os = "linux")]
#[test]
fn a_model_runs_in_an_address_space_little_larger_than_its_weights() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::random("qwen3"));
    // A tied embedding of 300 MB in f32 takes 80 MB in Q8_0.
    let (embedding, rows) = (tiny.tensors.remove("token_embd.weight").unwrap(), 293_000);
    let (mut writer, path) = (tiny.writer(), scratch.path("model.gguf"));
    let zeros = 4 * (rows * embedding.shape[1]) as u64;
    writer.sparse_tensor(
        "token_embd.weight",
        TensorType::F32,
        &[embedding.shape[1], rows],
        zeros - 4,
        &[0; 4],
    );
    writer.save(path.as_ref()).unwrap();
    crate::with_memory(200, &format!("run -m {path} -p a -n 2 -t 4"), 0);
}
