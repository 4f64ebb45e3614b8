//! Metadata that would give a wrong answer if it were ignored or misread.

use serde_json::json;

use crate::folder::{config, floats, save};
use crate::tiny::{REPLY, START, STOP, Tiny};
use crate::{Scratch, assert_refused, lowbit, report};

#[test]
fn a_key_that_changes_what_tensors_mean_is_refused_where_it_would_mislead() {
    let scratch = Scratch::new();
    let text = scratch.write("text", "The ferry left at seven.");
    for (key, value, is_blocks) in
        [("prism.hadamard.version", json!(1), true), ("ipad.expert_layout", json!("q2lut"), false)]
    {
        let mut tiny = Tiny::random("llama");
        tiny.keys.insert(key.into(), value);
        let model = scratch.model(&tiny);
        assert_refused(&format!("run -m {model} -p a"), key);
        assert_refused(&format!("gate -m {model} --text {text}"), key);
        lowbit(&format!("subset -m {model} --text {text}"), 0);
        if is_blocks {
            lowbit(&format!("verify --model {model} --kernel q2_0.lut"), 0);
        } else {
            assert_refused(&format!("verify --model {model}"), key);
            assert_refused(&format!("bench --model {model}"), key);
        }
    }
}

#[test]
fn a_value_of_the_wrong_type_is_never_a_default() {
    let (scratch, good) = (Scratch::new(), config("qwen3"));
    let folder = save(&scratch, &floats("qwen3"), &good, &["model.safetensors"]);
    std::fs::remove_file(scratch.path("chat_template.jinja")).unwrap();
    let yarn = json!({"type": "yarn", "factor": 2, "beta_fast": "16"});
    for (file, key, value, cause) in [
        ("config", "head_dim", json!(32.5), "head_dim must be a whole number"),
        ("config", "num_key_value_heads", json!(-2), "num_key_value_heads"),
        ("config", "hidden_size", json!("256"), "hidden_size"),
        ("config", "vocab_size", json!(null), "vocab_size is missing"),
        ("config", "rms_norm_eps", json!("1e-6"), "rms_norm_eps"),
        ("config", "rope_theta", json!("1e6"), "rope_theta"),
        ("config", "rope_parameters", json!({"rope_theta": "1e6"}), "rope_theta"),
        ("config", "rope_scaling", json!("yarn"), "must be in an object"),
        ("config", "rope_scaling", json!({"rope_type": 3}), "rope_type"),
        ("config", "rope_scaling", yarn, "beta_fast"),
        ("config", "tie_word_embeddings", json!("true"), "tie_word_embeddings"),
        ("generation_config", "eos_token_id", json!(["2"]), "eos_token_id"),
        ("tokenizer_config", "add_bos_token", json!(1), "add_bos_token"),
        ("tokenizer_config", "eos_token", json!(2), "eos_token"),
        ("tokenizer_config", "chat_template", json!({"default": "a"}), "chat_template"),
    ] {
        let (file, mut changed) = (format!("{file}.json"), good.clone());
        changed[key] = value;
        scratch.write(&file, changed.to_string());
        assert_refused(&format!("run -m {folder} --raw -p a"), cause);
        scratch.write(&file, good.to_string());
    }

    let mut tiny = Tiny::random("llama");
    tiny.keys.insert("tokenizer.ggml.token_type".into(), json!(["normal"]));
    assert_refused(
        &format!("run -m {} -p a", scratch.model(&tiny)),
        "token_type has an unsupported",
    );
}

#[test]
fn a_whole_number_may_be_written_as_a_float_or_as_an_integer() {
    let (scratch, mut config) = (Scratch::new(), config("qwen3"));
    let folder = save(&scratch, &floats("qwen3"), &config, &["model.safetensors"]);
    let digest = || report(&format!("run -m {folder} -p a -n 2"), 0)["logits_digest"].clone();
    let expected = digest();
    for value in config.as_object_mut().unwrap().values_mut().filter(|value| value.is_u64()) {
        *value = json!(value.as_f64());
    }
    config["partial_rotary_factor"] = json!(1);
    assert!(config.to_string().contains(r#""head_dim":48.0"#));
    scratch.write("config.json", config.to_string());
    assert_eq!(digest(), expected);
}

#[test]
fn a_templates_own_file_overrides_the_settings() {
    let scratch = Scratch::new();
    let folder = save(&scratch, &floats("qwen3"), &config("qwen3"), &["model.safetensors"]);
    scratch.write("tokenizer_config.json", json!({"chat_template": "?"}).to_string());
    let first = || report(&format!("run -m {folder} -p a -n 1"), 0)["prompt_ids"][0].clone();
    assert_eq!(first(), START);
    std::fs::remove_file(scratch.path("chat_template.jinja")).unwrap();
    assert_eq!(first(), b'?');
}

#[test]
fn a_turn_ends_at_a_marker_that_is_known_only_by_its_name() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::scripted());
    tiny.keys.get_mut("tokenizer.ggml.tokens").unwrap()[STOP] = json!("<|end|>");
    tiny.keys.insert("tokenizer.ggml.eos_token_id".into(), json!(0));
    let chat = report(&format!("run -m {} -p a -n 9", scratch.model(&tiny)), 0);
    assert_eq!((&chat["text"], &chat["stopped_by"]), (&json!(REPLY), &json!("end_of_turn")));
}

#[test]
fn text_from_a_file_cannot_steer_the_terminal() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::random("llama"));
    tiny.add_norm("a\x1b[2J\u{9b}\u{202e}\nb", 16);
    let shown = r"a\u001b[2J\u009b\u202e\u000ab";
    assert_refused(&format!("run -m {} -p a", scratch.model(&tiny)), shown);
}
