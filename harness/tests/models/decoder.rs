//! The decoder against the textbook transformer, and against itself however the work is divided.

use lowbit::Cpu;
use lowbit_harness::decoder::{Decoder, Scorer};
use lowbit_harness::measure::pool::Pool;
use lowbit_harness::model::{self, Floats, Loading};
use serde_json::json;

use crate::tiny::*;
use crate::{Scratch, report};

const TOKENS: [u32; 12] = [256, 3, 378, 101, 101, 32, 300, 0, 257, 199, 64, 10];

/// The logits after each of [`TOKENS`].
pub fn logits(path: &str) -> Vec<f32> {
    logits_as(path, &Loading::default())
}

pub fn logits_as(path: &str, loading: &Loading) -> Vec<f32> {
    let pool = Pool::new(1).unwrap();
    let model = model::open(path.as_ref()).unwrap().0.load(Cpu::detect(), loading, &pool).unwrap();
    let mut decoder = Decoder::new(&model, &pool, Default::default(), TOKENS.len()).unwrap();
    let states = decoder.forward(&TOKENS, TOKENS.len()).unwrap();
    let (mut head, mut logits) = (Scorer::new(&model.head, &pool), Vec::new());
    head.logits(&states, &mut logits, &mut decoder.profile).unwrap();
    logits
}

/// The squared error as a share of the squared logits.
pub fn error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let error: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    error / expected.iter().map(|value| value * value).sum::<f32>()
}

/// The same model in f64, one token at a time, with no kernel.
struct Textbook {
    tiny: Tiny,
    is_qwen: bool,
    /// As [`SCALES`].
    scales: [f64; 4],
    /// What each pair's angle is divided by.
    slowdown: Vec<f32>,
}

impl Textbook {
    fn new(mut tiny: Tiny, slowdown: Vec<f32>) -> Self {
        for tensor in tiny.tensors.values_mut() {
            if let Some(format) = tensor.format {
                format.dequantize(&tensor.bytes(), &mut tensor.values).unwrap();
            }
        }
        let architecture = tiny.keys["general.architecture"].as_str().unwrap();
        let plain = [1.0, 1.0, 1.0 / (HEAD_SIZE as f64).sqrt(), 1.0];
        let scales = if architecture == "granitemoe" { SCALES } else { plain };
        Self { is_qwen: architecture.starts_with("qwen3"), scales, tiny, slowdown }
    }

    fn weights(&self, name: &str) -> &[f32] {
        &self.tiny.tensors[&format!("{name}.weight")].values
    }

    fn multiply(&self, name: &str, input: &[f64]) -> Vec<f64> {
        multiply(self.weights(name), input)
    }

    fn feed_forward(&self, layer: usize, input: &[f64]) -> Vec<f64> {
        let name = |part: &str| format!("blk.{layer}.ffn_{part}");
        if self.tiny.tensors.contains_key(&name("up.weight")) {
            return swiglu(["gate", "up", "down"].map(|part| self.weights(&name(part))), input);
        }
        let logits = self.multiply(&name("gate_inp"), input);
        let mut chosen = Vec::from_iter(logits.into_iter().map(f64::exp).enumerate());
        chosen.sort_by(|a, b| b.1.total_cmp(&a.1));
        chosen.truncate(EXPERTS_USED);
        let (total, mut sums) =
            (chosen.iter().map(|(_, score)| score).sum::<f64>(), vec![0.0; WIDTH]);
        for (expert, score) in chosen {
            let own =
                |part| self.weights(&name(part)).chunks(WIDTH * EXPERT_WIDTH).nth(expert).unwrap();
            let output = swiglu(["gate_exps", "up_exps", "down_exps"].map(own), input);
            sums.iter_mut().zip(output).for_each(|(sum, value)| *sum += score / total * value);
        }
        sums
    }

    fn norm(&self, name: &str, input: &[f64]) -> Vec<f64> {
        let rms = (input.iter().map(|x| x * x).sum::<f64>() / input.len() as f64 + EPSILON).sqrt();
        input.iter().zip(self.weights(name)).map(|(x, &w)| x / rms * f64::from(w)).collect()
    }

    fn rotated_heads(&self, name: &str, input: &[f64], position: usize) -> Vec<Vec<f64>> {
        let rotate = |head: &[f64]| {
            let mut head =
                if self.is_qwen { self.norm(&format!("{name}_norm"), head) } else { head.to_vec() };
            for (pair, &slowdown) in self.slowdown.iter().enumerate() {
                let period =
                    ROPE_BASE.powf(2.0 * pair as f64 / HEAD_SIZE as f64) * f64::from(slowdown);
                let (sin, cos) = (position as f64 / period).sin_cos();
                let (a, b) = if self.is_qwen {
                    (pair, pair + HEAD_SIZE / 2)
                } else {
                    (2 * pair, 2 * pair + 1)
                };
                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
            }
            head
        };
        self.multiply(name, input).chunks(HEAD_SIZE).map(rotate).collect()
    }

    fn logits(&self) -> Vec<f32> {
        let (mut caches, mut logits) = (vec![Vec::new(); LAYERS], Vec::new());
        for (position, &token) in TOKENS.iter().enumerate() {
            let embedding = &self.weights("token_embd")[token as usize * WIDTH..][..WIDTH];
            let mut state: Vec<f64> =
                embedding.iter().map(|&x| f64::from(x) * self.scales[0]).collect();
            let add = |state: &mut [f64], branch: Vec<f64>| {
                state.iter_mut().zip(branch).for_each(|(a, b)| *a += b * self.scales[1])
            };
            for (layer, cache) in caches.iter_mut().enumerate() {
                let name = |part| format!("blk.{layer}.{part}");
                let input = self.norm(&name("attn_norm"), &state);
                let keys = self.rotated_heads(&name("attn_k"), &input, position);
                cache.push((keys, self.multiply(&name("attn_v"), &input)));
                let queries = self.rotated_heads(&name("attn_q"), &input, position);
                add(
                    &mut state,
                    self.multiply(&name("attn_output"), &attend(&queries, cache, self.scales[2])),
                );

                let input = self.norm(&name("ffn_norm"), &state);
                add(&mut state, self.feed_forward(layer, &input));
            }
            let head = if self.is_qwen { "token_embd" } else { "output" };
            logits.extend(
                self.multiply(head, &self.norm("output_norm", &state))
                    .iter()
                    .map(|&x| (x / self.scales[3]) as f32),
            );
        }
        logits
    }
}

fn multiply(weights: &[f32], input: &[f64]) -> Vec<f64> {
    let dot = |row: &[f32]| row.iter().zip(input).map(|(&w, x)| f64::from(w) * x).sum();
    weights.chunks(input.len()).map(dot).collect()
}

fn swiglu([gate, up, down]: [&[f32]; 3], input: &[f64]) -> Vec<f64> {
    let pairs = multiply(gate, input).into_iter().zip(multiply(up, input));
    multiply(down, &Vec::from_iter(pairs.map(|(g, u)| g / (1.0 + (-g).exp()) * u)))
}

fn attend(queries: &[Vec<f64>], cache: &[(Vec<Vec<f64>>, Vec<f64>)], scale: f64) -> Vec<f64> {
    let mut output = Vec::new();
    for (head, query) in queries.iter().enumerate() {
        let shared = head / (HEADS / KV_HEADS);
        let score = |key: &[f64]| key.iter().zip(query).map(|(k, q)| k * q).sum::<f64>() * scale;
        let weights: Vec<f64> = cache.iter().map(|(keys, _)| score(&keys[shared]).exp()).collect();
        output.extend((shared * HEAD_SIZE..).take(HEAD_SIZE).map(|at| {
            let sum: f64 =
                weights.iter().zip(cache).map(|(weight, (_, values))| weight * values[at]).sum();
            sum / weights.iter().sum::<f64>()
        }));
    }
    output
}

#[test]
fn both_architectures_match_the_textbook() {
    let scratch = Scratch::new();
    let mut linear = Tiny::random("qwen3");
    linear.keys.insert("qwen3.rope.scaling.type".into(), json!("linear"));
    linear.keys.insert("qwen3.rope.scaling.factor".into(), json!(4.0));
    let mut divided = Tiny::random("llama");
    divided.add_norm("rope_freqs", HEAD_SIZE / 2);
    let divisors = divided.tensor("rope_freqs").values.clone();
    let all = |slowdown| vec![slowdown; HEAD_SIZE / 2];
    for (tiny, slowdown) in [
        (Tiny::random("llama"), all(1.0)),
        (Tiny::random("qwen3"), all(1.0)),
        (linear, all(4.0)),
        (divided, divisors),
    ] {
        let found = logits(&scratch.model(&tiny));
        // Fifteen products in a row, each within 2.5e-4.
        let error = error(&found, &Textbook::new(tiny, slowdown).logits());
        assert!(error < 4e-3, "{error}");
    }
}

#[test]
fn with_floats_kept_every_architecture_matches_the_textbook_closely() {
    let (scratch, loading) =
        (Scratch::new(), Loading { floats: Floats::Kept, ..Loading::default() });
    for architecture in ["llama", "granitemoe", "qwen3moe"] {
        let tiny = crate::folder::floats(architecture);
        let found = logits_as(&scratch.model(&tiny), &loading);
        // All that is rounded is the KV cache.
        let error = error(&found, &Textbook::new(tiny, vec![1.0; HEAD_SIZE / 2]).logits());
        assert!(error < 1e-6, "{architecture}: {error}");
    }
}

#[test]
fn logits_have_the_same_bits_on_every_tier_thread_count_and_batch() {
    let scratch = Scratch::new();
    let subset =
        format!("--head subset:{}", scratch.write("ids", "3 97 98 99 200 257 300 301 378"));
    for architecture in ["llama", "qwen3"] {
        let model = scratch.model(&Tiny::random(architecture));
        let digest = |options: &str| {
            let prompt = "the-rain-in-Spain-stays-mainly-on-the-plain";
            let line = format!("run --model {model} --prompt {prompt} --max-tokens 4 {options}");
            report(&line, 0)["logits_digest"].as_str().unwrap().to_owned()
        };
        let mut seen = Vec::new();
        for setting in
            ["", "--attention threshold:0.1", "--attention mass:0.2 --head shortlist:40", &subset]
        {
            let expected = digest(&format!("{setting} --threads 1 --batch 1"));
            for (tier, (threads, batch)) in
                Cpu::detect().tiers().zip([(2, 64), (3, 7), (16, 2)].iter().cycle())
            {
                let options =
                    format!("{setting} --tier {tier} --threads {threads} --batch {batch}");
                assert_eq!(digest(&options), expected, "{architecture} {options}");
            }
            assert!(!seen.contains(&expected), "{setting:?} changed nothing");
            seen.push(expected);
        }
    }
}
