//! Prints the table of docs/experts.md and draws its chart: what slots and a routing bias do to a
//! mixture's reads and perplexity.
//!
//! The model runs once for each bias. Without one, routing does not depend on the slots, so that run's
//! choices are replayed for every slot count and policy.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lowbit::Cpu;
use lowbit::experts::{Choice, SlotCache};
use lowbit_chart::{Axis, COLD, FAINT, LEFT, LINE_HEIGHT, MARGIN, Page, WARM};
use lowbit_harness::decoder::{CacheType, Decoder, Scorer, Steering};
use lowbit_harness::io::output::write_file;
use lowbit_harness::io::text::read_text;
use lowbit_harness::measure::pool::{Pool, cores};
use lowbit_harness::model::{self, Checkpoint, Floats, Footprint, Loading, MixtureShape};

const SLOTS: [usize; 3] = [10, 14, 20];
const BIASES: [f32; 2] = [0.005, 0.02];
/// As `lowbit gate --context 256`.
const WINDOW: usize = 256;
const DISK_MB_PER_S: f64 = 200.0;

struct Row {
    policy: &'static str,
    bias: f32,
    /// The share of the choices that have to be read.
    missed: f64,
    perplexity: f64,
}

fn main() -> Result<()> {
    let [model, text, chart] = &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        bail!("usage: expert_cache MODEL.gguf TEXT CHART.svg");
    };
    let (checkpoint, tokenizer) = model::open(model)?;
    let shape = checkpoint.config.mixture_for("the study")?;
    let tokens = tokenizer.encode(read_text(text)?.trim_end())?;
    ensure!(tokens.len() >= WINDOW, "the text needs {WINDOW} tokens");
    ensure!(SLOTS.iter().all(|slots| (shape.used..=shape.experts).contains(slots)), "change SLOTS");
    let all_bytes =
        Footprint::of(model, Floats::Kept, None)?.weights.unwrap_or_default().experts.0 as f64;
    let chosen_mb = all_bytes * shape.used as f64 / shape.experts as f64 / 1e6;

    let (unbiased, trace) = run(&checkpoint, &tokens, SLOTS[0], 0.0)?;
    let mut panels = Vec::new();
    for slots in SLOTS {
        let row = |policy, bias, perplexity, trace: &[Vec<Choice>], count: Policy| {
            let misses =
                trace.iter().map(|layer| count(layer, shape, slots)).sum::<Result<usize>>()?;
            let missed = misses as f64 / trace.iter().map(Vec::len).sum::<usize>() as f64;
            anyhow::Ok(Row { policy, bias, missed, perplexity })
        };
        let mut rows = vec![
            row("least recently used", 0.0, unbiased, &trace, least_recently_used)?,
            row("optimum", 0.0, unbiased, &trace, optimum)?,
            row("lowbit", 0.0, unbiased, &trace, decayed_frequency)?,
        ];
        for bias in BIASES {
            let (perplexity, trace) = run(&checkpoint, &tokens, slots, bias)?;
            rows.push(row("lowbit", bias, perplexity, &trace, decayed_frequency)?);
        }
        panels.push((slots, rows));
    }

    println!("| Slots | Policy | Bias | Misses | MB a token | Tokens/s, modelled | Perplexity |");
    println!("|--:|---|--:|--:|--:|--:|--:|");
    for (slots, rows) in &panels {
        for &Row { policy, bias, missed, perplexity } in rows {
            let (percent, mb) = (100.0 * missed, missed * chosen_mb);
            let rate = DISK_MB_PER_S / mb;
            println!(
                "| {slots} | {policy} | {bias} | {percent:.1}% | {mb:.1} | {rate:.1} | {perplexity:.2} |"
            );
        }
    }
    write_file(chart, draw(&panels, shape, chosen_mb).as_bytes())
}

/// The perplexity of the second half of each whole window, and each layer's choices for all their tokens.
fn run(
    checkpoint: &Checkpoint,
    tokens: &[u32],
    slots: usize,
    bias: f32,
) -> Result<(f64, Vec<Vec<Choice>>)> {
    let (pool, loading) =
        (Pool::new(cores())?, Loading { expert_slots: Some(slots), ..Loading::default() });
    let model = checkpoint.load(Cpu::detect(), &loading, &pool)?;
    let mut decoder = Decoder::new(&model, &pool, CacheType::F16, WINDOW)?;
    decoder.steer(Steering { used: None, bias });
    decoder.mixture.as_mut().context("no experts")?.trace = vec![Vec::new(); model.layers.len()];
    let (mut scorer, mut logits, mut losses) =
        (Scorer::new(&model.head, &pool), Vec::new(), Vec::new());
    for window in tokens.chunks_exact(WINDOW) {
        decoder.clear();
        let states = decoder.forward(window, WINDOW)?;
        for (state, &next) in states.chunks(model.config.width).zip(&window[1..]).skip(WINDOW / 2) {
            scorer.logits(state, &mut logits, &mut decoder.profile)?;
            let odds = logits.iter().map(|logit| f64::from(logit - logits[next as usize]).exp());
            losses.push(odds.sum::<f64>().ln());
        }
    }
    let perplexity = (losses.iter().sum::<f64>() / losses.len() as f64).exp();
    Ok((perplexity, decoder.mixture.context("no experts")?.trace))
}

/// Counts the misses of one layer's choices.
type Policy = fn(&[Choice], MixtureShape, usize) -> Result<usize>;

fn decayed_frequency(choices: &[Choice], shape: MixtureShape, slots: usize) -> Result<usize> {
    let storage = vec![0; SlotCache::storage_bytes(shape.experts, slots)?];
    let mut cache = SlotCache::new(shape.experts, slots, storage)?;
    choices.chunks(shape.used).map(|token| Ok(cache.record(token)?)).sum()
}

fn least_recently_used(choices: &[Choice], shape: MixtureShape, slots: usize) -> Result<usize> {
    replay(choices, shape, slots, |expert, now| {
        choices[..now].iter().rposition(|c| c.expert == expert)
    })
}

/// Bélády's: it knows the future, and evicts the expert that is needed last.
fn optimum(choices: &[Choice], shape: MixtureShape, slots: usize) -> Result<usize> {
    replay(choices, shape, slots, |expert, now| {
        choices[now..].iter().position(|c| c.expert == expert).map(Reverse)
    })
}

/// Evicts the expert of least `worth` that the token does not use.
fn replay<W: Ord>(
    choices: &[Choice],
    shape: MixtureShape,
    slots: usize,
    worth: impl Fn(u32, usize) -> W,
) -> Result<usize> {
    let (mut held, mut misses) = (Vec::new(), 0);
    for (now, token) in (0..).step_by(shape.used).zip(choices.chunks(shape.used)) {
        for choice in token {
            if held.contains(&choice.expert) {
                continue;
            }
            misses += 1;
            if held.len() == slots {
                let idle = held.iter().filter(|&&expert| token.iter().all(|c| c.expert != expert));
                let least =
                    *idle.min_by_key(|&&expert| worth(expert, now)).context("too few slots")?;
                held.retain(|&expert| expert != least);
            }
            held.push(choice.expert);
        }
    }
    Ok(misses)
}

fn draw(panels: &[(usize, Vec<Row>)], shape: MixtureShape, chosen_mb: f64) -> String {
    let mut page = Page::default();
    page.title("Experts read for a token, in MB");
    page.remark(
        FAINT,
        &format!("Tokens a second are modelled: reads at {DISK_MB_PER_S} MB/s, and nothing else."),
    );
    let all = panels.iter().flat_map(|(_, rows)| rows);
    let axis = Axis::reaching(all.map(|row| row.missed * chosen_mb).fold(0.0, f64::max));
    for (slots, rows) in panels {
        page.y += LINE_HEIGHT / 2.0;
        page.title(&format!("{slots} slots for {} experts", shape.experts));
        page.grid(&axis, rows.len() as f64 * LINE_HEIGHT, ["tokens/s", "perplexity"]);
        for &Row { policy, bias, missed, perplexity } in rows {
            page.text(MARGIN, "start", "black", policy);
            if bias > 0.0 {
                page.text(LEFT - 6.0, "end", FAINT, &format!("bias {bias}"));
            }
            let mb = missed * chosen_mb;
            page.bar(LEFT, axis.x(mb) - LEFT, if policy == "lowbit" { COLD } else { WARM });
            page.figure(0, "black", &format!("{:.1}", DISK_MB_PER_S / mb));
            page.figure(1, "black", &format!("{perplexity:.2}"));
            page.y += LINE_HEIGHT;
        }
    }
    page.finish()
}
