//! Models with a SentencePiece vocabulary.

use std::path::Path;

use lowbit_harness::model;
use serde_json::json;

use crate::folder::{config, floats, save};
use crate::tiny::{REPLY, START, STOP, Tiny, VOCABULARY};
use crate::{Scratch, assert_refused, report};

/// The tokens from id 258 on, the highest score first.
const WORDS: [&str; 7] = ["he", "▁t", "▁the", "▁", "t", "h", "e"];
/// "the thé": `▁the`, `▁t`, `h`, and the two bytes of the accent.
const IDS: [usize; 5] = [260, 259, 263, 0xc3, 0xa9];

/// The bytes and the two markers keep their ids.
fn with_sentencepiece(mut tiny: Tiny) -> Tiny {
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    let named = ["<|start|>", "<|stop|>"].into_iter().chain(WORDS).map(String::from);
    let rest = (0..).map(|index| format!("<unused{index}>"));
    tiny.keys
        .retain(|key, _| !["tokenizer.ggml.pre", "tokenizer.ggml.merges"].contains(&key.as_str()));
    for (key, value) in [
        ("model", json!("llama")),
        ("tokens", json!(Vec::from_iter(bytes.chain(named).chain(rest).take(VOCABULARY)))),
        ("scores", json!(Vec::from_iter((0..VOCABULARY).map(|id| -(id as f32))))),
    ] {
        tiny.keys.insert(format!("tokenizer.ggml.{key}"), value);
    }
    tiny
}

fn prompt_ids(model: &str, text: &str) -> Vec<usize> {
    let ids = model::open_tokenizer(model.as_ref()).unwrap().encode(text).unwrap();
    ids.into_iter().map(|id| id as usize).collect()
}

#[test]
fn a_gguf_file_chats_and_follows_its_keys() {
    let (scratch, mut tiny) = (Scratch::new(), with_sentencepiece(Tiny::scripted()));
    let chat = report(&format!("run -m {} -p the", scratch.model(&tiny)), 0);
    assert_eq!(
        (&chat["prompt_ids"], &chat["text"]),
        (&json!([START, 260, STOP, START]), &json!(REPLY))
    );
    assert_eq!(prompt_ids(&scratch.model(&tiny), "the thé"), [&[START][..], &IDS].concat());
    let vocabulary = model::open_tokenizer(scratch.model(&tiny).as_ref()).unwrap().vocabulary;
    assert_eq!(IDS.map(|id| vocabulary.bytes(id as u32)).concat(), " the thé".as_bytes());

    for key in ["add_bos_token", "add_space_prefix"] {
        tiny.keys.insert(format!("tokenizer.ggml.{key}"), json!(false));
    }
    assert_eq!(prompt_ids(&scratch.model(&tiny), "the"), [262, 258]);
    tiny.keys.insert("tokenizer.ggml.scores".into(), json!([0.5]));
    assert_refused(&format!("run -m {} -p a", scratch.model(&tiny)), "379 tokens, but 1 scores");
}

#[test]
fn a_folder_gives_the_same_ids() {
    let (scratch, mut tiny) = (Scratch::new(), with_sentencepiece(floats("llama")));
    tiny.keys.insert("tokenizer.ggml.merges".into(), json!(["h e", "▁ t", "▁t he"]));
    let folder = save(&scratch, &tiny, &config("llama"), &["model.safetensors"]);
    let path = scratch.path("tokenizer.json");
    let mut json: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    json["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    json["decoder"] = json!({"type": "ByteFallback"});
    std::fs::write(&path, json.to_string()).unwrap();
    assert_refused(&format!("run -m {folder} -p a"), "with byte_fallback");

    json["model"]["byte_fallback"] = json!(true);
    std::fs::write(&path, json.to_string()).unwrap();
    assert_eq!(prompt_ids(&folder, "the thé"), IDS);
    assert_eq!(model::open_tokenizer(folder.as_ref()).unwrap().vocabulary.bytes(260), b" the");
    assert_eq!(
        report(&format!("run -m {folder} --raw -p the -n 1"), 0)["prompt_ids"],
        json!([260])
    );
}

/// llama.cpp's source holds real vocabularies, each with texts and the ids that they must give.
#[test]
#[ignore = "ci/steps/models runs it, with llama.cpp's source in LOWBIT_LLAMA_CPP"]
fn real_vocabularies_give_llama_cpps_ids() {
    let models = Path::new(&std::env::var("LOWBIT_LLAMA_CPP").unwrap()).join("models");
    for name in ["llama-spm", "phi-3"] {
        let file = |end| models.join(format!("ggml-vocab-{name}.gguf{end}"));
        let tokenizer = model::open_tokenizer(&file("")).unwrap();
        assert_eq!(
            tokenizer.encode("The capital of France is").unwrap(),
            [1, 450, 7483, 310, 3444, 338]
        );

        let [texts, ids] = [".inp", ".out"].map(|end| std::fs::read_to_string(file(end)).unwrap());
        let texts = Vec::from_iter(texts.split_terminator("\n__ggml_vocab_test__\n"));
        assert!(texts.len() > 40 && texts.len() == ids.lines().count());
        for (text, ids) in texts.into_iter().zip(ids.lines()) {
            let ids = ids.split_whitespace().map(|id| id.parse().unwrap());
            assert_eq!(
                tokenizer.encode(text).unwrap()[1..],
                Vec::<u32>::from_iter(ids),
                "{name}: {text:?}"
            );
        }
    }
}
