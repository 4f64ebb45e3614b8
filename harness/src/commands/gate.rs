//! `lowbit gate`: what the fast settings cost in quality.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Verdict;
use super::model_options::Settings;
use crate::gate::{self, Limits, MIN_WINDOW, Plan};
use crate::io::output::print_report;
use crate::io::text::read_text;
use crate::model::{self, HeadChoice};

const DEFAULT_CONTEXT: usize = 512;

/// Measure what pruning, a q8_0 cache and steered experts cost in quality
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The text is cut into windows of --context tokens. The first half of each is the prompt, and the
second half is scored against the unpruned model. Exits with 1 if a check fails.

Examples:
  lowbit gate --text book.txt --attention threshold:1e-3
  lowbit gate --model model.gguf --text chats.txt --context 1024 --head subset:ids.txt
  lowbit gate --model granite.gguf --text book.txt --expert-slots 10 --routing-bias 0.005")]
pub struct Args {
    /// A text like those that the model will see
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// Tokens in a window [default: 512]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// The most that the mean KL divergence may be, in nats
    #[arg(long, value_name = "KL", default_value_t = Limits::DEFAULT.kl)]
    max_kl: f64,
    /// The largest share of the baseline's clear top tokens that may change, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = Limits::DEFAULT.changed)]
    max_changed: f64,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    ensure!(args.max_kl >= 0.0, "--max-kl must be 0 or more");
    ensure!((0.0..=1.0).contains(&args.max_changed), "--max-changed must be from 0 to 1");
    let settings = &args.settings;
    let (cpu, pool) = (settings.cpu()?, settings.pool()?);
    let text = read_text(&args.text)?;
    let (checkpoint, tokenizer) = model::open(&settings.source.model)?;

    let most = checkpoint.config.context;
    let context = args.context.unwrap_or(DEFAULT_CONTEXT.min(most));
    ensure!(
        (MIN_WINDOW..=most).contains(&context),
        "--context must be from {MIN_WINDOW} to the model's {most}, not {context}"
    );
    tokenizer.warn_of_lost_bytes(&text);
    let tokens = tokenizer.encode(text.trim_end())?;
    let (name, count) = (args.text.display(), tokens.len());
    ensure!(
        count >= MIN_WINDOW,
        "{name} is too short: {count} tokens, and the least is {MIN_WINDOW}"
    );
    let plan = Plan {
        tokens: &tokens,
        window: context.min(count),
        attention: settings.attention,
        cache: settings.cache,
        head: settings.head(&tokenizer.vocabulary)?,
        steering: settings.steering(&checkpoint.config)?,
        limits: Limits { kl: args.max_kl, changed: args.max_changed },
    };

    let model = checkpoint.load(cpu, &settings.residence.loading(HeadChoice::Full), &pool)?;
    let pruned_head = match &plan.head {
        HeadChoice::Full => None,
        choice => Some(checkpoint.load_head(&model, choice, &pool)?),
    };
    let report = gate::run(&model, pruned_head.as_ref(), &tokenizer, &pool, &plan)?;
    print_report(&report, json)?;
    Ok(Verdict::from_passed(report.passed))
}
