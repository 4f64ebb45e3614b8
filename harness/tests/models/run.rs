//! `lowbit run`, as a user sees it.

use lowbit_harness::gguf::TensorType;
use serde_json::json;

use crate::tiny::{CONTEXT, REPLY, START, STOP, Tiny, WIDTH};
use crate::{Scratch, assert_refused, lowbit, report, stdout};

#[test]
fn a_chat_uses_the_template_and_ends_with_its_turn() {
    let scratch = Scratch::new();
    let line = format!("run --model {} --prompt tea?", scratch.model(&Tiny::scripted()));
    assert_eq!(stdout(&line, 0), format!("{REPLY}\n"));

    let chat = report(&line, 0);
    assert_eq!(chat["prompt_ids"], json!([START, b't', 260, b'?', STOP, START]));
    assert_eq!((&chat["text"], &chat["stopped_by"]), (&json!(REPLY), &json!("end_of_turn")));
    for key in ["prompt_tok_s", "decode_tok_s", "first_token_s"] {
        assert!(chat[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert_eq!(chat["peak_rss_bytes"].is_u64(), cfg!(target_os = "linux"));

    let cut = report(&format!("{line} --max-tokens 2"), 0);
    assert_eq!((&cut["text"], &cut["stopped_by"]), (&json!("Ol"), &json!("max_tokens")));
    assert_ne!(cut["logits_digest"], chat["logits_digest"]);

    let long = report(&format!("{line} --max-tokens 9 --ignore-eos"), 0);
    assert_eq!(
        (&long["ids"][REPLY.len()], &long["stopped_by"]),
        (&json!(STOP), &json!("max_tokens"))
    );
    assert_eq!(long["ids"].as_array().unwrap().len(), 9);
}

#[test]
fn a_raw_prompt_skips_the_template_and_gets_one_bos_token() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::scripted());
    tiny.keys.insert("tokenizer.ggml.add_bos_token".into(), json!(true));
    let line = format!("run --model {} --prompt O", scratch.model(&tiny));
    let raw = report(&format!("{line} --raw"), 0);
    assert_eq!((&raw["prompt_ids"], &raw["text"]), (&json!([START, b'O']), &json!("lé!")));
    assert_eq!(report(&line, 0)["prompt_ids"], json!([START, b'O', STOP, START]));
}

#[test]
fn a_subset_loses_neither_the_stop_token_nor_the_words_of_the_prompt() {
    let scratch = Scratch::new();
    let (model, list) = (scratch.model(&Tiny::scripted()), scratch.write("ids", "79,108,33"));
    let line = format!("run --model {model} --head subset:{list} --max-tokens 8 --prompt");
    let output = lowbit(&format!("{line} café"), 0);
    assert_eq!(output.stdout, format!("{REPLY}\n").as_bytes());
    assert!(String::from_utf8_lossy(&output.stderr).contains("lacks the stop token \"<|stop|>\""));
    assert!(!stdout(&format!("{line} cafe"), 0).contains('é'));
}

#[test]
fn the_context_bounds_the_prompt_and_the_reply() {
    let scratch = Scratch::new();
    let line = format!("run --raw --model {} --prompt", scratch.model(&Tiny::scripted()));
    let nearly_full = report(&format!("{line} {}O", "-".repeat(CONTEXT - 2)), 0);
    assert_eq!(
        (&nearly_full["ids"], &nearly_full["stopped_by"]),
        (&json!([b'l', 0xc3]), &json!("context"))
    );
    let too_long = format!("{line} {}", "x".repeat(CONTEXT + 1));
    assert_refused(&too_long, "the prompt is 161 tokens long, but the model's context holds 160");
    assert_refused(&format!("{line}="), "the prompt is empty");
}

#[test]
fn the_profile_names_each_tensors_kernel_and_tier() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::random("qwen3"));
    let table = stdout(
        &format!("run --model {model} --prompt a --max-tokens 2 --tier scalar --profile"),
        0,
    );
    for start in [
        ["attn_v", "q8_0.dot"],
        ["ffn_up", "q2_k.lut"],
        ["attention", "attention"],
        ["head", "q1_0.lut"],
    ] {
        let expected = [start[0], start[1], "scalar"];
        assert!(
            table.lines().any(|line| line.split_whitespace().take(3).eq(expected)),
            "{start:?}\n{table}"
        );
    }
}

#[test]
fn unsupported_or_wrong_metadata_is_named() {
    let (scratch, tiny) = (Scratch::new(), Tiny::random("llama"));
    for (key, value, cause) in [
        ("general.architecture", json!("gemma3"), "unsupported architecture \"gemma3\""),
        ("tokenizer.ggml.model", json!("t5"), "unsupported tokenizer \"t5\""),
        ("tokenizer.ggml.pre", json!("tekken"), "unsupported pre-tokenizer \"tekken\""),
        ("llama.rope.scaling.type", json!("longrope"), "unsupported RoPE scaling \"longrope\""),
        ("llama.rope.scaling.factor", json!(-2.0), "RoPE scaling is out of range"),
        ("llama.rope.dimension_count", json!(24), "llama.rope.dimension_count: it must be 48"),
        ("llama.expert_count", json!(8), "unsupported llama.expert_count"),
        ("llama.attention.head_count_kv", json!(3), "unsupported heads"),
        ("llama.attention.head_count", json!(0), "head count must be 1 to"),
        ("llama.block_count", json!(4_000_000_000u32), "layer count must be 1 to"),
        ("llama.block_count", json!(3), "tensor blk.2.attn_k.weight is missing"),
        ("llama.block_count", json!("two"), "llama.block_count has an unsupported value"),
        ("llama.feed_forward_length", json!(256), "blk.0.ffn_down.weight has the shape [256, 512]"),
        ("tokenizer.ggml.eos_token_id", json!(379), "stop token 379 is outside the 379 tokens"),
        ("tokenizer.chat_template", json!("{% if"), "--raw skips it"),
    ] {
        let mut changed = tiny.clone();
        changed.keys.insert(key.into(), value);
        assert_refused(&format!("run --prompt a --model {}", scratch.model(&changed)), cause);
    }
}

#[test]
fn unsupported_or_damaged_tensors_are_named() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::random("llama"));
    let refuses =
        |model: String, cause| assert_refused(&format!("run --prompt a --model {model}"), cause);
    refuses(format!("{} --quant q2_k", scratch.model(&tiny)), "nothing to quantize");

    let mut biased = tiny.writer();
    biased.tensor("blk.0.attn_q.bias", TensorType::F32, &[1], &[0; 4]);
    refuses(scratch.write("biased", biased.to_bytes()), "unsupported tensor blk.0.attn_q.bias");

    tiny.tensor("output_norm").values[7] = f32::NAN;
    refuses(scratch.model(&tiny), "output_norm.weight: it holds a NaN");

    // The type is refused before any weight is read, so these NaNs go unseen.
    for tensor in tiny.tensors.values_mut() {
        (tensor.format, tensor.values[0]) = (None, f32::NAN);
    }
    tiny.tensors.remove("blk.1.ffn_up.weight");
    let mut foreign = tiny.writer();
    foreign.tensor("blk.1.ffn_up.weight", TensorType(15), &[WIDTH, 512], &[0; 292 * 512]);
    refuses(
        scratch.write("foreign", foreign.to_bytes()),
        "unsupported tensor type Q8_K (blk.1.ffn_up.weight)",
    );

    // The block's f16 scale overflows.
    let mut tiny = Tiny::random("llama");
    tiny.tensor("blk.0.attn_v").values[0] = 1e30;
    refuses(scratch.model(&tiny), "logits are not numbers");
}
