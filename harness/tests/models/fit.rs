//! `fit` on headers whose sizes are worked out by hand, and against what `run` holds.

use lowbit_harness::gguf::{Gguf, TensorType, Writer};
use serde_json::{Value, json};

use crate::folder::{config, floats, save};
use crate::tiny::*;
use crate::{Scratch, assert_refused, report, stdout};

fn header(architecture: &str, numbers: &[(&str, u32)]) -> Writer {
    let mut writer = Writer::default();
    writer.set("general.architecture", architecture);
    for (key, number) in numbers {
        writer.set(&format!("{architecture}.{key}"), *number);
    }
    writer
}

fn fit(model: &str, options: &str) -> Value {
    report(&format!("fit --model {model} {options}"), 0)
}

fn bytes(report: &Value, part: &str) -> u64 {
    report[format!("{part}_bytes")].as_u64().unwrap()
}

#[test]
fn the_cache_counts_the_layers_that_attend() {
    let scratch = Scratch::new();
    let cache = |writer: &Writer, options| {
        bytes(&fit(&scratch.write("header", writer.to_bytes()), options), "cache")
    };
    let heads = [("embedding_length", 2048), ("attention.head_count", 16)];
    let mut dense = header("unheard-of", &[heads[0], heads[1], ("block_count", 42)]);
    assert_eq!(cache(&dense, "--context 1"), 42 * 16 * 2 * 128 * 2);
    dense.set("unheard-of.attention.head_count_kv", 2u32);
    assert_eq!(cache(&dense, ""), 176_160_768); // 0.164 GiB
    assert_eq!(cache(&dense, "--cache q8_0"), 176_160_768 / 64 * 34);

    let sizes =
        [("block_count", 24), ("attention.key_length", 256), ("attention.value_length", 256)];
    let [mut every_fourth, mut listed] =
        [(); 2].map(|()| header("hybrid", &[&heads[..], &sizes].concat()));
    every_fourth
        .set("hybrid.full_attention_interval", 4u32)
        .set("hybrid.attention.head_count_kv", 2u32);
    listed.set("hybrid.attention.head_count_kv", [0u32, 2, 0, 0].repeat(6));
    for hybrid in [&every_fourth, &listed] {
        assert_eq!(cache(hybrid, "--context 4096"), 50_331_648); // 0.047 GiB
    }
    let working =
        |writer: &Writer| bytes(&fit(&scratch.write("header", writer.to_bytes()), ""), "working");
    let without_state = working(&listed);
    listed.set("hybrid.ssm.inner_size", 2048u32).set("hybrid.ssm.state_size", 128u32);
    assert_eq!(working(&listed) - without_state, 18 * 2048 * 128 * 4);
}

#[test]
fn the_header_alone_gives_the_weights_and_the_slots() {
    let (scratch, tiny) = (Scratch::new(), Tiny::random("granitemoe"));
    let size = |experts: bool| -> u64 {
        let own = tiny.tensors.iter().filter(|(name, _)| name.contains("_exps") == experts);
        own.map(|(_, tensor)| tensor.bytes().len() as u64).sum()
    };
    let whole = scratch.model(&tiny);
    let data_start = Gguf::open(whole.as_ref()).unwrap().tensors().next().unwrap().start;
    let start = scratch.write("start", &std::fs::read(&whole).unwrap()[..data_start as usize]);
    let (resident, paged) = (fit(&start, ""), fit(&start, "--expert-slots 2"));
    assert_eq!(resident, fit(&whole, ""));
    assert_eq!(resident["context"], CONTEXT);
    assert_eq!(bytes(&resident, "weights"), size(false) + size(true));
    assert_eq!(bytes(&paged, "slots"), size(true) / 3);
    assert_eq!(bytes(&paged, "weights"), size(false) + size(true) / 3);
    assert_eq!(
        bytes(&paged, "total"),
        ["weights", "cache", "working"].map(|part| bytes(&paged, part)).iter().sum::<u64>()
    );
}

#[test]
fn floats_count_as_run_holds_them_from_either_kind_of_file() {
    let (scratch, tiny) = (Scratch::new(), floats("qwen3"));
    let models =
        [scratch.model(&tiny), save(&scratch, &tiny, &config("qwen3"), &["model.safetensors"])];
    let values = |rank| -> u64 {
        tiny.tensors.values().filter(|t| t.shape.len() == rank).map(|t| t.values.len() as u64).sum()
    };
    for (options, in_32) in [("", 34), ("--quant q2_0", 9), ("--keep-floats", 128)] {
        let [file, folder] = models.each_ref().map(|model| fit(model, options));
        assert_eq!(bytes(&file, "weights"), 4 * values(1) + values(2) / 32 * in_32, "{options}");
        assert!(bytes(&folder, "total").abs_diff(bytes(&file, "total")) < 1024, "{folder}");
    }
}

#[test]
fn the_longest_context_and_the_most_slots_just_fit() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::random("qwen3moe"));
    let options = "--context 100 --expert-slots 4";
    let total = bytes(&fit(&model, options), "total");
    for (memory, expected) in [
        (total, json!([true, 100, 4])),
        (total - 1, json!([false, 99, 3])),
        (1, json!([false, 0, 0])),
        (1 << 40, json!([true, CONTEXT, EXPERTS])),
    ] {
        let found = fit(&model, &format!("{options} --memory {memory}"));
        assert_eq!(
            json!([found["fits"], found["max_context"], found["max_expert_slots"]]),
            expected
        );
    }
    for (text, expected) in [("650M", 650 << 20), ("1.5GiB", 3 << 29), ("2gb", 2_000_000_000)] {
        assert_eq!(bytes(&fit(&model, &format!("--memory {text}")), "memory"), expected);
    }
    let text = stdout(&format!("fit --model {model} --memory 1M"), 0);
    assert!(text.contains("total") && text.contains("It does not fit in 1.0 MiB."), "{text}");
}

#[test]
fn what_cannot_be_sized_is_named() {
    let scratch = Scratch::new();
    let line = format!("fit --model {}", scratch.model(&Tiny::random("llama")));
    assert_refused(&format!("{line} --expert-slots 2"), "this model is dense");
    for memory in ["much", "5X", "0", "inf"] {
        assert_refused(&format!("{line} --memory {memory}"), "such as 650M");
    }
    assert_refused("fit --model owner/name", "a folder on this machine");
    let refuses = |bytes: &[u8], cause| {
        scratch.write("model.gguf", bytes);
        assert_refused(&line, cause);
    };
    refuses(&header("x", &[]).to_bytes(), "x.block_count is missing");
    refuses(&header("x", &[("block_count", u32::MAX)]).to_bytes(), "layer count");
    let mut writer = header("x", &[("block_count", 1)]);
    let file = writer.tensor("future", TensorType(200), &[64], &[1; 64]).to_bytes();
    refuses(&file[..file.len() - 64], "the size of tensor future is unknown");
    refuses(&file[..40], "cut short");
}
