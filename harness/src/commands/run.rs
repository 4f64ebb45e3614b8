//! `lowbit run`: greedy generation from a real model.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3Default;

use super::Verdict;
use super::model_options::Settings;
use crate::decoder::{
    DEFAULT_BATCH, Decoder, Profile, Scorer, Steering, Step, Traffic, best_token,
};
use crate::host::peak_rss_bytes;
use crate::io::output::{Table, note, print, print_reply, progress, warn};
use crate::measure::pool::Pool;
use crate::model::{self, HeadChoice, Model, TextStream, Tokenizer, Vocabulary};

/// Generate text from a model, greedily
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lowbit run --prompt 'Why is the sky blue?'
  lowbit run --model bonsai-q1_0.gguf --raw --prompt 'Once upon a time' --profile
  lowbit run --prompt 'Hello' --attention threshold:1e-3 --head shortlist:1024
  lowbit run --model granite-q4_k_m.gguf --expert-slots 10 --prompt 'Hello'")]
pub struct Args {
    /// What the user says; with --raw, the text to continue
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Skip the chat template
    #[arg(long)]
    raw: bool,
    /// Stop after this many tokens
    #[arg(short = 'n', long, value_name = "N", default_value = "256")]
    max_tokens: NonZeroUsize,
    /// Go on past stop tokens, to time a reply of a known length
    #[arg(long)]
    ignore_eos: bool,
    /// Prompt tokens that go through the model together
    #[arg(long, value_name = "N", default_value_t = DEFAULT_BATCH)]
    batch: NonZeroUsize,
    /// Show where a token's time goes
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, Default, Serialize)]
struct Report {
    text: String,
    logits_digest: String,
    prompt_tok_s: f64,
    /// Absent until a second token is made, since the first comes out of the prompt.
    decode_tok_s: Option<f64>,
    peak_rss_bytes: Option<u64>,
    first_token_s: f64,
    stopped_by: Stop,
    tier: &'static str,
    threads: usize,
    /// Absent for a dense model.
    #[serde(flatten)]
    experts: Option<Traffic>,
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<ProfileRow>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "snake_case")]
enum Stop {
    EndOfTurn,
    #[default]
    MaxTokens,
    Context,
}

#[derive(Debug, Serialize)]
struct ProfileRow {
    step: &'static str,
    kernel: Option<&'static str>,
    tier: Option<&'static str>,
    /// Per token.
    prompt_ms: f64,
    decode_ms: f64,
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let launched = Instant::now();
    let settings = &args.settings;
    let (cpu, pool) = (settings.cpu()?, settings.pool()?);
    let (checkpoint, tokenizer) = model::open(&settings.source.model)?;
    // The encoder goes before the weights come, so that they never take memory together.
    let (prompt, vocabulary) = encode(tokenizer, args)?;
    let context = checkpoint.config.context;
    ensure!(
        prompt.len() <= context,
        "the prompt is {} tokens long, but the model's context holds {context}",
        prompt.len()
    );
    let choice = with_stop_tokens(settings.head(&vocabulary)?, &vocabulary);
    let steering = settings.steering(&checkpoint.config)?;
    let model = checkpoint.load(cpu, &settings.residence.loading(choice), &pool)?;
    drop(checkpoint);
    if let Some(&stop) = vocabulary.stops().iter().find(|&&stop| !model.head.has_row(stop)) {
        warn(format!("the model's head was cut without the stop token {}", vocabulary.show(stop)));
    }

    let generator = Generator { args, pool: &pool, vocabulary: &vocabulary, steering, launched };
    let report =
        generator.generate(&model, prompt, |text| if json { Ok(()) } else { print_reply(text) })?;
    if json {
        print(serde_json::to_string_pretty(&report)? + "\n")?;
    } else {
        print("\n")?;
        if args.profile {
            print(format!("\n{}", profile_table(&report)))?;
        }
        // On stderr, so that stdout holds just the text.
        note(summary(&report));
    }
    Ok(Verdict::Passed)
}

fn encode(tokenizer: Tokenizer, args: &Args) -> Result<(Vec<u32>, Vocabulary)> {
    tokenizer.warn_of_lost_bytes(&args.prompt);
    let ids = if args.raw {
        tokenizer.encode(&args.prompt)
    } else {
        tokenizer.encode_chat(&args.prompt)
    }?;
    ensure!(!ids.is_empty(), "the prompt is empty");
    Ok((ids, tokenizer.vocabulary))
}

/// A head that cannot say the stop token would never end its turn.
fn with_stop_tokens(mut choice: HeadChoice, vocabulary: &Vocabulary) -> HeadChoice {
    if let HeadChoice::Subset(ids) = &mut choice {
        for &stop in vocabulary.stops() {
            if !ids.contains(&stop) {
                warn(format!("the subset lacks the stop token {}: added", vocabulary.show(stop)));
                ids.push(stop);
            }
        }
    }
    choice
}

struct Generator<'a> {
    args: &'a Args,
    pool: &'a Pool,
    vocabulary: &'a Vocabulary,
    steering: Steering,
    launched: Instant,
}

impl Generator<'_> {
    /// Gives each piece of text to `emit` as soon as it is whole.
    fn generate(
        &self,
        model: &Model,
        prompt: Vec<u32>,
        emit: impl Fn(&str) -> Result<()>,
    ) -> Result<Report> {
        let Self { args, pool, vocabulary, steering, launched } = *self;
        // The last token is never fed back, so it needs no room.
        let room = model.config.context - prompt.len() + 1;
        let limit = args.max_tokens.get().min(room);
        let mut decoder = Decoder::new(model, pool, args.settings.cache, prompt.len() + limit - 1)?;
        decoder.pruning = args.settings.attention;
        decoder.steer(steering);
        if args.profile {
            decoder.profile = Profile::enabled();
        }
        let mut scorer = Scorer::new(&model.head, pool);
        scorer.also_score(&prompt);

        let (mut logits, mut digest) = (Vec::new(), Xxh3Default::new());
        let mut pick = |decoder: &mut Decoder<'_>, state: &[f32]| {
            scorer.logits(state, &mut logits, &mut decoder.profile)?;
            let start = Instant::now();
            add_to_digest(&mut digest, &logits);
            let token = best_token(model.cpu, &logits);
            decoder.profile.record("top token, digest", None, start);
            token
        };

        let (start, bar) = (Instant::now(), progress("prompt", prompt.len()));
        let state = decoder.prefill(&prompt, args.batch.get(), |tokens| bar.inc(tokens as u64))?;
        drop(bar);
        let mut token = pick(&mut decoder, &state)?;
        let mut report = Report {
            prompt_tok_s: prompt.len() as f64 / start.elapsed().as_secs_f64(),
            first_token_s: launched.elapsed().as_secs_f64(),
            tier: model.cpu.tier().name(),
            threads: pool.threads(),
            prompt_ids: prompt,
            ..Report::default()
        };
        let prompt_steps = decoder.profile.take();

        let (mut stream, mut decode_time) = (TextStream::default(), Duration::ZERO);
        let mut say = |text: String| emit(&text).map(|()| report.text += &text);
        report.stopped_by = loop {
            report.ids.push(token);
            if vocabulary.is_stop(token) && !args.ignore_eos {
                break Stop::EndOfTurn;
            }
            say(stream.push(vocabulary, token))?;
            if report.ids.len() == limit {
                break if limit == args.max_tokens.get() { Stop::MaxTokens } else { Stop::Context };
            }
            let start = Instant::now();
            let state = decoder.forward(&[token], 1)?;
            token = pick(&mut decoder, &state)?;
            decode_time += start.elapsed();
        };
        say(stream.finish())?;

        let decoded = report.ids.len() - 1;
        report.decode_tok_s = (decoded > 0).then(|| decoded as f64 / decode_time.as_secs_f64());
        report.logits_digest = format!("{:016x}", digest.digest());
        report.peak_rss_bytes = peak_rss_bytes();
        report.experts = decoder.mixture.as_ref().map(|mixture| mixture.traffic);
        report.profile = profile_rows(&report, &prompt_steps, &decoder.profile.take());
        Ok(report)
    }
}

fn add_to_digest(digest: &mut Xxh3Default, logits: &[f32]) {
    let mut bytes = [[0; 4]; 1024];
    for logits in logits.chunks(bytes.len()) {
        bytes.iter_mut().zip(logits).for_each(|(bytes, logit)| *bytes = logit.to_le_bytes());
        digest.update(bytes[..logits.len()].as_flattened());
    }
}

fn profile_rows(report: &Report, prompt: &[Step], decode: &[Step]) -> Vec<ProfileRow> {
    let per_token = |step: &Step, tokens: usize| step.time.as_secs_f64() * 1e3 / tokens as f64;
    let row = |step: &Step| ProfileRow {
        step: step.name,
        kernel: step.kernel,
        tier: step.kernel.map(|_| report.tier),
        prompt_ms: per_token(step, report.prompt_ids.len()),
        decode_ms: (decode
            .iter()
            .find(|other| (other.name, other.kernel) == (step.name, step.kernel)))
        .map_or(0.0, |step| per_token(step, report.ids.len() - 1)),
    };
    prompt.iter().map(row).collect()
}

fn profile_table(report: &Report) -> Table {
    let mut table = Table::new([
        "step",
        "kernel",
        "tier",
        "prompt ms/token",
        "share",
        "decode ms/token",
        "share",
    ]);
    let total = |ms: fn(&ProfileRow) -> f64| report.profile.iter().map(ms).sum::<f64>();
    let totals = [total(|row| row.prompt_ms), total(|row| row.decode_ms)];
    let mut add = |names: [&str; 3], times: [f64; 2]| {
        let measured = times.into_iter().zip(totals).filter(|&(_, total)| total > 0.0);
        let cells = measured
            .flat_map(|(ms, total)| [format!("{ms:.3}"), format!("{:.1}%", 100.0 * ms / total)]);
        table.row(names.into_iter().map(String::from).chain(cells));
    };
    for row in &report.profile {
        add(
            [row.step, row.kernel.unwrap_or(""), row.tier.unwrap_or("")],
            [row.prompt_ms, row.decode_ms],
        );
    }
    add(["total", "", ""], totals);
    table
}

fn summary(report: &Report) -> String {
    let rate = report.decode_tok_s.map_or(String::new(), |rate| format!(" at {rate:.1}/s"));
    let ending = match report.stopped_by {
        Stop::EndOfTurn => "",
        Stop::MaxTokens => ", stopped by --max-tokens",
        Stop::Context => ", stopped by the end of the context",
    };
    let memory =
        report.peak_rss_bytes.map_or(String::new(), |bytes| format!(", {} MB", bytes / 1_000_000));
    let paging = report.experts.filter(|traffic| traffic.bytes_read > 0).map(|traffic| {
        let Traffic { hits, misses, bytes_read, .. } = traffic;
        format!("; experts: {hits} hits, {misses} misses, {} MB read", bytes_read / 1_000_000)
    });
    format!(
        "[prompt: {} tokens at {:.1}/s; reply: {} tokens{rate}{ending}; {}, threads: {}{memory}{}]",
        report.prompt_ids.len(),
        report.prompt_tok_s,
        report.ids.len(),
        report.tier,
        report.threads,
        paging.unwrap_or_default(),
    )
}
