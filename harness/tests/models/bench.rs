//! `bench --model` takes the models that `run` takes.

use serde_json::{Value, json};

use crate::folder::{config, floats, save};
use crate::tiny::{LAYERS, Tiny};
use crate::{Scratch, assert_refused, report};

/// Expects the whole of a token to be timed, and gives the kernels that did it.
pub fn timed_kernels(options: &str) -> Vec<Value> {
    let timed = report(&format!("bench -t 1 -m {options}"), 0);
    assert_eq!((&timed["tokens"][0]["coverage"], &timed["unsupported"]), (&json!(1.0), &json!([])));
    assert!(timed["tokens"][0]["tok_s"].as_f64().unwrap() > 0.0);
    let rows = timed["results"].as_array().unwrap();
    let products: u64 = rows.iter().map(|row| row["per_token"].as_u64().unwrap()).sum();
    assert_eq!(products, 7 * LAYERS as u64 + 1);
    let mut kernels = Vec::from_iter(rows.iter().map(|row| row["kernel"].clone()));
    kernels.dedup();
    kernels
}

#[test]
fn float_weights_are_quantized_as_run_does_it() {
    let (scratch, tiny) = (Scratch::new(), Tiny::random("llama"));
    assert_refused(
        &format!("bench -m {} --quant q1_0", scratch.model(&tiny)),
        "nothing to quantize",
    );
    let model = scratch.model(&floats("llama"));
    assert_eq!(timed_kernels(&model), ["q8_0.dot"]);
    assert_eq!(timed_kernels(&format!("{model} --quant q1_0")), ["q1_0.lut"]);
}

#[test]
fn a_folder_is_timed_with_its_tied_head() {
    let scratch = Scratch::new();
    let folder = save(&scratch, &floats("qwen3"), &config("qwen3"), &["model.safetensors"]);
    assert_eq!(timed_kernels(&folder), ["q8_0.dot"]);
    assert_refused(&format!("bench -m {folder} --kernel q1_0"), "no tensor of this model");
}
