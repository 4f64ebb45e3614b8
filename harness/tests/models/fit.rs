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

/// The cache and the recurrent state, in MiB. llama.cpp's rules for the architecture must be known.
fn kept(writer: &Writer, context: u64) -> [f64; 2] {
    let found =
        fit(&Scratch::new().write("header", writer.to_bytes()), &format!("--context {context}"));
    assert_eq!(found["warnings"], json!([]));
    ["cache", "state"].map(|part| bytes(&found, part) as f64 / f64::from(1 << 20))
}

#[test]
fn a_sliding_window_has_a_short_cache_with_heads_of_its_own() {
    let mut gemma = header(
        "gemma4",
        &[
            ("block_count", 30),
            ("embedding_length", 2816),
            ("attention.head_count", 16),
            ("attention.sliding_window", 1024),
            ("attention.key_length", 512),
            ("attention.value_length", 512),
            ("attention.key_length_swa", 256),
            ("attention.value_length_swa", 256),
        ],
    );
    gemma.set("gemma4.attention.head_count_kv", [8u32, 8, 8, 8, 8, 2].repeat(5)).set(
        "gemma4.attention.sliding_window_pattern",
        [true, true, true, true, true, false].repeat(5),
    );
    // Five layers take 128 MiB each, and 25 take 12 for the window and a batch.
    assert_eq!(kept(&gemma, 32_768), [940.0, 0.0]);
    assert_eq!(kept(&gemma, 1), [55.0, 0.0]);
    gemma.set("gemma4.attention.shared_kv_layers", 12u32);
    assert_eq!(kept(&gemma, 32_768), [564.0, 0.0]);
}

/// Twelve layers, in each of which a token takes 1 KiB of cache.
const TWELVE_LAYERS: [(&str, u32); 3] =
    [("block_count", 12), ("embedding_length", 256), ("attention.head_count", 4)];

#[test]
fn an_architecture_implies_which_layers_have_a_window() {
    let numbers = [&TWELVE_LAYERS[..], &[("attention.sliding_window", 512)]].concat();
    // Phi-3 states a window that llama.cpp ignores.
    for (architecture, full) in [("gpt-oss", 6.0), ("olmo2", 3.0), ("gemma3", 2.0), ("phi3", 12.0)]
    {
        let expected = full * 16.0 + (12.0 - full);
        assert_eq!(
            kept(&header(architecture, &numbers), 16_384),
            [expected, 0.0],
            "{architecture}"
        );
    }
}

#[test]
fn recurrent_layers_keep_a_state_and_indexers_a_second_cache() {
    let with = |architecture, more: &[_]| {
        kept(&header(architecture, &[&TWELVE_LAYERS, more].concat()), 1024)
    };
    // 1 MiB: 16 values of state and 16 of history for each of 8,192 channels.
    let mamba = [("ssm.inner_size", 8192), ("ssm.state_size", 16), ("ssm.conv_kernel", 17)];
    assert_eq!(with("mamba", &mamba), [0.0, 12.0]);
    assert_eq!(with("qwen3next", &mamba), [3.0, 9.0]);
    assert_eq!(with("falcon-h1", &mamba), [12.0, 12.0]);
    assert_eq!(with("bert", &[]), [0.0, 0.0]);

    let mut latent = vec![("attention.head_count_kv", 1), ("attention.key_length", 512)];
    latent.extend([("attention.key_length_mla", 192), ("attention.indexer.key_length", 128)]);
    assert_eq!(with("deepseek2", &latent), [12.0, 0.0]);
    assert_eq!(with("deepseek32", &latent), [15.0, 0.75]);
}

#[test]
fn the_cache_of_an_unknown_architecture_is_called_an_estimate() {
    let scratch = Scratch::new();
    let found = fit(&scratch.write("header", header("unheard-of", &TWELVE_LAYERS).to_bytes()), "");
    assert!(found["warnings"][0].as_str().unwrap().contains("the cache is an estimate"), "{found}");
}

#[test]
fn the_first_part_of_a_split_file_is_enough_if_it_holds_a_whole_layer() {
    let scratch = Scratch::new();
    let layers = (0..12)
        .flat_map(|layer| ["up", "down"].map(|part| format!("blk.{layer}.ffn_{part}.weight")));
    let names = Vec::from_iter(["token_embd.weight".to_owned()].into_iter().chain(layers));
    let first_part = |tensors: usize| {
        let mut writer = header("gemma3", &TWELVE_LAYERS);
        writer.set("split.no", 0u16).set("split.count", 3u16).set("split.tensors.count", 25i32);
        for name in &names[..tensors] {
            writer.tensor(name, TensorType(0), &[256, 4], &[0; 4096]);
        }
        fit(&scratch.write("model-00001-of-00003.gguf", writer.to_bytes()), "--memory 1G")
    };
    let verdict =
        |found: &Value| json!([found["weights_bytes"], found["cache_bytes"], found["fits"]]);
    let found = first_part(4);
    assert!(bytes(&found, "weights").abs_diff(25 * 4096) <= 4096, "{found}");
    assert_eq!(found["fits"], true);
    assert!(found["warnings"][0].as_str().unwrap().contains("21 tensors are in parts"), "{found}");

    let found = first_part(0);
    assert_eq!(verdict(&found), json!([null, 48 << 20, null]));
    assert!(found["warnings"][0].as_str().unwrap().contains("weights is unknown"), "{found}");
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

/// Two layers of 8 experts of 1,024 rows in the type with this id, beside an embedding and a head of 2,048 rows.
fn mixture(scratch: &Scratch, architecture: &str, ty: u32) -> String {
    let numbers = [("block_count", 2), ("expert_count", 8), ("expert_used_count", 2)];
    let mut writer = header(architecture, &[&TWELVE_LAYERS[1..], &numbers].concat());
    let mut add = |name: &str, ty: TensorType, dims: &[usize]| {
        let (weights, bytes) = ty.block().unwrap();
        writer.tensor(
            name,
            ty,
            dims,
            &vec![0; dims.iter().product::<usize>() / weights as usize * bytes as usize],
        );
    };
    for name in ["token_embd.weight", "output.weight"] {
        add(name, TensorType(8), &[1024, 2048]);
    }
    for layer in 0..2 {
        add(&format!("blk.{layer}.ffn_up_exps.weight"), TensorType(ty), &[1024, 1024, 8]);
    }
    scratch.write("mixture.gguf", writer.to_bytes())
}

#[test]
fn slots_are_offered_only_by_a_runtime_that_can_page_them() {
    let scratch = Scratch::new();
    let (f16, q8_0, q8_k, iq2_xxs) = (1, 8, 15, 16);
    for (architecture, ty, options, runtime, can_page) in [
        ("qwen3moe", q8_0, "", "run", true),
        ("qwen3moe", f16, "", "run", true),
        ("qwen3moe", iq2_xxs, "", "run", true),
        ("qwen3moe", q8_k, "", "run", false),
        ("qwen3moe", f16, "--runtime llama.cpp", "llama.cpp", false),
        ("llama", q8_0, "", "llama.cpp", true),
        ("olmoe", q8_0, "", "llama.cpp", true),
        ("olmoe", q8_k, "", "llama.cpp", false),
    ] {
        let model = mixture(&scratch, architecture, ty);
        let found = fit(&model, &format!("{options} --memory 1G"));
        let answers = json!([found["runtime"], found["max_expert_slots"]]);
        assert_eq!(answers, json!([runtime, can_page.then_some(8)]), "{architecture} {ty}");
        assert_eq!(found["lowbit_max_mib"].is_u64(), can_page && runtime == "llama.cpp");
        if !can_page {
            assert_refused(
                &format!("fit --model {model} {options} --expert-slots 2"),
                "can page only",
            );
        }
    }
}

#[test]
fn llama_cpp_holds_no_table_that_it_only_looks_up_and_is_told_its_budget() {
    let scratch = Scratch::new();
    let model = mixture(&scratch, "olmoe", 8);
    // The head takes as much as one slot in each layer: 2.125 MiB.
    let paged = fit(&model, "--expert-slots 3");
    assert_eq!(bytes(&paged, "weights"), 4 * 2048 * 1088);
    let text = stdout(&format!("fit --model {model} --memory {}", bytes(&paged, "total")), 0);
    assert!(text.contains("up to 3 slots") && text.contains("LOWBIT_MAX_MIB=13 "), "{text}");
    assert!(!text.contains("--expert-slots"), "{text}");
    assert_refused(&format!("fit --model {model} --runtime run"), "try --runtime llama.cpp");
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
