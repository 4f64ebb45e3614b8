//! Mixtures of experts: resident and paged, from either kind of file, and a head that was cut down.

use lowbit::Cpu;
use lowbit_harness::decoder::Decoder;
use lowbit_harness::gguf::{Gguf, TensorType};
use lowbit_harness::measure::pool::Pool;
use lowbit_harness::model::{self, Floats, Loading};
use serde_json::{Value, json};

use crate::decoder::{error, logits, logits_as};
use crate::folder::{config, floats, pair_halves, save};
use crate::tiny::*;
use crate::{Scratch, assert_refused, lowbit, report};

const PROMPT: &str = "the-rain-in-Spain-stays-mainly-on-the-plain";

fn run(model: &str, options: &str) -> Value {
    report(&format!("run --model {model} --raw --prompt {PROMPT} --max-tokens 8 {options}"), 0)
}

fn count(report: &Value, key: &str) -> u64 {
    report[format!("expert_{key}")].as_u64().unwrap()
}

/// Every tier, each with other threads and another batch.
fn manners() -> impl Iterator<Item = String> {
    let all = Cpu::detect().tiers().zip([(2, 64), (3, 7), (1, 2)].into_iter().cycle());
    all.map(|(tier, (threads, batch))| format!("--tier {tier} --threads {threads} --batch {batch}"))
}

#[test]
fn any_number_of_slots_gives_the_bits_of_the_resident_model() {
    let scratch = Scratch::new();
    for architecture in ["granitemoe", "qwen3moe"] {
        let model = scratch.model(&Tiny::random(architecture));
        let resident = run(&model, "--threads 1 --batch 1");
        assert_eq!((count(&resident, "misses"), count(&resident, "bytes_read")), (0, 0));
        for (slots, manner) in
            [1, 2, 4, 99].into_iter().zip(Vec::from_iter(manners()).iter().cycle())
        {
            let paged = run(&model, &format!("--expert-slots {slots} {manner}"));
            assert_eq!(paged["logits_digest"], resident["logits_digest"], "{slots} {manner}");
            assert!(count(&paged, "misses") > 0);
        }
    }
}

#[test]
fn a_bias_saves_reads_and_gives_the_same_bits_however_the_work_is_divided() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::random("granitemoe"));
    let biased =
        |manner: &str| run(&model, &format!("--expert-slots 4 --routing-bias 0.2 {manner}"));
    let (plain, expected) =
        (run(&model, "--expert-slots 4 --batch 1"), biased("--batch 1 --threads 1"));
    assert_ne!(plain["logits_digest"], expected["logits_digest"]);
    assert!(count(&expected, "bytes_read") < count(&plain, "bytes_read"));
    assert!(count(&plain, "prefetches") > 0);
    for manner in manners() {
        assert_eq!(biased(&manner)["logits_digest"], expected["logits_digest"], "{manner}");
    }
    let threaded = biased("--batch 1 --threads 3");
    for key in ["hits", "misses", "prefetches", "bytes_read"] {
        assert_eq!(count(&threaded, key), count(&expected, key), "{key}");
    }
}

#[test]
fn a_prefill_reads_each_expert_once_through_one_slot() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::random("qwen3moe"));
    for used in [1, EXPERTS] {
        let options = format!("--max-tokens 1 --expert-slots 1 --experts {used}");
        let found = report(&format!("run --model {model} --prompt {PROMPT} {options}"), 0);
        // The last layer runs for the last token alone.
        assert_eq!((count(&found, "hits"), count(&found, "misses")), (0, (EXPERTS + used) as u64));
    }
}

#[test]
fn the_gate_prices_a_bias_and_fewer_experts() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::random("granitemoe"));
    let text = scratch.write("text", PROMPT.repeat(2));
    let gate = |options: &str, status| {
        report(&format!("gate --model {model} --text {text} --max-kl 0 {options}"), status)
    };
    let paged = gate("--expert-slots 4", 0);
    assert_eq!(paged["perplexity"], paged["baseline_perplexity"]);
    for options in ["--routing-bias 0.2", "--experts 2"] {
        let steered = gate(&format!("--expert-slots 4 {options}"), 1);
        assert_eq!(steered["compared"], true);
        assert_eq!(steered["baseline_perplexity"], paged["perplexity"]);
        assert_eq!(steered["baseline_expert_misses"], paged["expert_misses"]);
        assert!(count(&steered, "misses") < count(&paged, "misses"), "{options}");
        assert!(steered["kl"].as_f64().unwrap() > 0.0);
    }
}

/// The model with its mixtures under the names that `transformers` gives them.
fn for_transformers(mut tiny: Tiny, router: &str, stacks: Option<[&str; 2]>) -> Tiny {
    let size = WIDTH * EXPERT_WIDTH;
    for layer in 0..LAYERS {
        let mut take =
            |part| tiny.tensors.remove(&format!("blk.{layer}.ffn_{part}.weight")).unwrap();
        let [inp, gate, up, down] =
            ["gate_inp", "gate_exps", "up_exps", "down_exps"].map(&mut take);
        let mut add = |name: &str, shape: &[usize], values: Vec<f32>| {
            let tensor = Tensor { shape: shape.to_vec(), values, format: None };
            tiny.tensors.insert(format!("model.layers.{layer}.{name}"), tensor);
        };
        add(router, &inp.shape, inp.values);
        if let Some([inward, outward]) = stacks {
            let pairs = gate.values.chunks(size).zip(up.values.chunks(size));
            let fused = pairs.flat_map(|(gate, up)| [gate, up].concat()).collect();
            add(inward, &[EXPERTS, 2 * EXPERT_WIDTH, WIDTH], fused);
            add(outward, &down.shape, down.values);
            continue;
        }
        for (part, stack) in [("gate", gate), ("up", up), ("down", down)] {
            for (expert, values) in stack.values.chunks(size).enumerate() {
                let name = format!("mlp.experts.{expert}.{part}_proj.weight");
                add(&name, &stack.shape[1..], values.to_vec());
            }
        }
    }
    tiny
}

#[test]
fn a_qwen_folder_gives_the_bits_of_its_gguf_file_resident_or_paged() {
    let (scratch, tiny, mut config) = (Scratch::new(), floats("qwen3moe"), config("qwen3_moe"));
    (config["num_experts"], config["num_experts_per_tok"]) = (json!(EXPERTS), json!(EXPERTS_USED));
    (config["moe_intermediate_size"], config["norm_topk_prob"]) =
        (json!(EXPERT_WIDTH), json!(true));
    config["tie_word_embeddings"] = json!(true);
    let expected = logits(&scratch.model(&tiny));
    for stacks in [None, Some(["mlp.experts.gate_up_proj", "mlp.experts.down_proj"])] {
        let tiny = for_transformers(tiny.clone(), "mlp.gate.weight", stacks);
        let folder = save(&scratch, &tiny, &config, &["a.safetensors", "b.safetensors"]);
        for expert_slots in [None, Some(2)] {
            assert!(
                logits_as(&folder, &Loading { expert_slots, ..Loading::default() }) == expected
            );
        }
    }
    config["norm_topk_prob"] = json!(false);
    scratch.write("config.json", config.to_string());
    assert!(error(&logits(&scratch.path("")), &expected) > 1e-3);
}

#[test]
fn a_granite_folder_agrees_with_its_gguf_file() {
    let (scratch, mut tiny, mut config) =
        (Scratch::new(), floats("granitemoe"), config("granitemoe"));
    (config["num_local_experts"], config["num_experts_per_tok"]) =
        (json!(EXPERTS), json!(EXPERTS_USED));
    config["intermediate_size"] = json!(EXPERT_WIDTH);
    let keys =
        ["embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"];
    keys.into_iter().zip(SCALES).for_each(|(key, scale)| config[key] = json!(scale));
    let loading = Loading { floats: Floats::Kept, expert_slots: Some(3), ..Loading::default() };
    let expected = logits_as(&scratch.model(&tiny), &loading);
    pair_halves(&mut tiny);
    let stacks = ["block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"];
    let tiny = for_transformers(tiny, "block_sparse_moe.router.layer.weight", Some(stacks));
    let folder = save(&scratch, &tiny, &config, &["model.safetensors"]);
    let error = error(&logits_as(&folder, &loading), &expected);
    assert!(error < 1e-6, "{error}");
}

#[test]
fn a_file_that_changes_is_named_and_leaves_no_stale_slot() {
    let (scratch, pool) = (Scratch::new(), Pool::new(2).unwrap());
    let path = scratch.model(&Tiny::random("granitemoe"));
    let loading = Loading { expert_slots: Some(2), ..Loading::default() };
    let model = model::open(path.as_ref()).unwrap().0.load(Cpu::detect(), &loading, &pool).unwrap();
    let tokens = Vec::from_iter(0..40);
    let new = || Decoder::new(&model, &pool, Default::default(), tokens.len()).unwrap();
    let expected = new().forward(&tokens, tokens.len()).unwrap();
    let (mut decoder, whole) = (new(), std::fs::read(&path).unwrap());
    let mut states = || decoder.forward(&tokens, tokens.len());

    let gguf = Gguf::open(path.as_ref()).unwrap();
    let last = gguf.tensor("blk.1.ffn_up_exps.weight").unwrap();
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    let mut other = whole.clone();
    other[last.start as usize + 2] ^= 1;
    for changed in [&other[..], &whole[..(last.start + last.bytes - 1) as usize]] {
        std::fs::write(&path, changed).unwrap();
        let message = format!("{:#}", states().unwrap_err());
        assert!(message.starts_with("cannot read expert"), "{message}");
        assert!(message.ends_with(&format!("{path} changed while it was in use")), "{message}");
    }
    // With its old bytes and time, under a new name, it passes for a file that was only moved.
    std::fs::write(&path, whole).unwrap();
    file.set_modified(time).unwrap();
    std::fs::rename(&path, scratch.path("moved")).unwrap();
    assert!(states().unwrap() == expected);
}

#[test]
fn a_model_of_five_gigabytes_runs_in_a_few_slots() {
    let scratch = Scratch::new();
    let path = scratch.path("huge.gguf");
    Tiny::save_huge(path.as_ref());
    assert!(std::fs::metadata(&path).unwrap().len() > 5 << 30);
    let found = run(&path, "--expert-slots 7");
    assert!(found["peak_rss_bytes"].as_u64().is_none_or(|bytes| bytes < 100 << 20), "{found}");
    assert_ne!(found["logits_digest"], run(&path, "--expert-slots 7 --experts 1")["logits_digest"]);
}

#[test]
fn what_does_not_fit_a_mixture_is_named() {
    let scratch = Scratch::new();
    let refuses = |tiny: &Tiny, options: &str, cause| {
        assert_refused(&format!("run --model {} --prompt a {options}", scratch.model(tiny)), cause);
    };
    let (dense, mixture) = (Tiny::random("llama"), Tiny::random("qwen3moe"));
    refuses(&dense, "--expert-slots 2", "--expert-slots needs a mixture of experts");
    refuses(&dense, "--experts 2", "--experts needs a mixture of experts");
    refuses(&mixture, "--experts 7", "1 to the model's 6");
    refuses(&mixture, "--expert-slots 0", "--expert-slots");
    refuses(&mixture, "--routing-bias 0.1", "needs --expert-slots");
    refuses(&mixture, "--expert-slots 2 --routing-bias nan", "from 0 to 1");
    for (key, value, cause) in [
        ("expert_used_count", 7, "experts used must be 1 to 6"),
        ("expert_count", 5, "blk.0.ffn_gate_exps.weight has the shape"),
        ("expert_gating_func", 2, "unsupported qwen3moe.expert_gating_func"),
    ] {
        let mut tiny = mixture.clone();
        tiny.keys.insert(format!("qwen3moe.{key}"), json!(value));
        refuses(&tiny, "", cause);
    }
    let mut damaged = mixture.clone();
    damaged.tensor("blk.1.ffn_gate_inp").values[7] = f32::NAN;
    refuses(&damaged, "--raw --expert-slots 2", "blk.1.ffn_gate_inp");
}

#[test]
fn a_head_that_was_cut_down_gives_its_rows_the_bits_of_the_whole() {
    let (scratch, whole) = (Scratch::new(), Tiny::random("llama"));
    let expected = logits(&scratch.model(&whole));
    let cut = |ids: &[i32]| {
        let mut tiny = whole.clone();
        let head = tiny.tensor("output");
        let row = |&id: &i32| head.values.chunks(WIDTH).nth(id.unsigned_abs() as usize).unwrap();
        (head.values, head.shape[0]) = (ids.iter().flat_map(row).copied().collect(), ids.len());
        let (mut writer, bytes) =
            (tiny.writer(), Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes())));
        writer.tensor("output_ids.weight", TensorType(26), &[ids.len()], &bytes);
        scratch.write("cut.gguf", writer.to_bytes())
    };
    let ids = [378, 3, 97, 300, 45];
    let model = cut(&ids);
    for (index, (found, expected)) in logits(&model).into_iter().zip(expected).enumerate() {
        let is_kept = ids.contains(&((index % VOCABULARY) as i32));
        assert_eq!(found, if is_kept { expected } else { f32::NEG_INFINITY });
    }
    let line = format!("run --model {model} --prompt {PROMPT} --max-tokens 2");
    let warning = String::from_utf8(lowbit(&line, 0).stderr).unwrap();
    assert!(warning.contains("cut without the stop token"), "{warning}");
    let gate = report(&format!("gate --model {model} --text {}", scratch.write("text", PROMPT)), 0);
    assert!(gate["unreachable_tokens"].as_u64() > Some(0) && gate["perplexity"].is_f64(), "{gate}");
    assert_refused(&format!("{line} --head shortlist:2"), "cut down already");
    for (ids, cause) in [([3, 3], "the id 3 twice"), ([3, -1], "the id -1, but there are 379")] {
        cut(&ids);
        assert_refused(&line, cause);
    }
}
