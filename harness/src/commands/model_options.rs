//! The options of the commands that run a model.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lowbit::attention::Pruning;
use lowbit::{Cpu, Format, Tier};

use crate::commands::options::{HeadSetting, cpu_at, format_parser, threads_parser, tier_parser};
use crate::decoder::{CacheType, Steering};
use crate::io::text::read_ids;
use crate::measure::pool::{Pool, cores};
use crate::model::{Config, Floats, HeadChoice, Loading, Vocabulary};

/// A token's jobs are too short for more threads than this to help by default.
const DEFAULT_THREADS: usize = 8;

/// Which model.
#[derive(Debug, clap::Args)]
pub struct Source {
    /// A GGUF file, a safetensors folder or a Hugging Face name
    #[arg(short, long, value_name = "F", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    pub model: PathBuf,
}

/// What of a model is held in memory, and in what form.
#[derive(Debug, clap::Args)]
pub struct Residence {
    /// The format that float weights are quantized to [default: q8_0]
    #[arg(long, value_name = "Q", ignore_case = true, value_parser = format_parser())]
    quant: Option<Format>,
    /// Leave float weights as they are
    #[arg(long, conflicts_with = "quant")]
    keep_floats: bool,
    /// Hold this many experts of each layer, and read the others from the file when they are chosen
    #[arg(long, value_name = "N")]
    expert_slots: Option<NonZeroUsize>,
}

impl Residence {
    pub fn loading(&self, head: HeadChoice) -> Loading {
        let floats = self.quant.map_or(Floats::Default, Floats::Quantized);
        let floats = if self.keep_floats { Floats::Kept } else { floats };
        Loading { floats, head, expert_slots: self.expert_slots.map(usize::from) }
    }
}

/// Which model, and how to run it.
#[derive(Debug, clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub residence: Residence,
    /// full, threshold:EPS or mass:DELTA
    #[arg(long, value_name = "A", default_value_t)]
    pub attention: Pruning,
    /// The type of the KV cache
    #[arg(long, value_name = "T", ignore_case = true, value_enum, default_value_t)]
    pub cache: CacheType,
    /// full, subset:FILE or shortlist:N
    #[arg(long, value_name = "H", default_value_t)]
    head: HeadSetting,
    /// Add this to the score of each expert that is in a slot, in the choice only; try 0.005
    #[arg(long, value_name = "B", allow_negative_numbers = true)]
    routing_bias: Option<f32>,
    /// Use this many experts for a token [default: the model's number]
    #[arg(long, value_name = "N")]
    experts: Option<NonZeroUsize>,
    /// The tier to run on [default: the best]
    #[arg(long, value_name = "T", ignore_case = true, value_parser = tier_parser())]
    tier: Option<Tier>,
    /// Threads [default: one for each core, up to 8]
    #[arg(short, long, value_name = "N", value_parser = threads_parser())]
    threads: Option<usize>,
}

impl Settings {
    pub fn cpu(&self) -> Result<Cpu> {
        cpu_at(self.tier)
    }

    pub fn pool(&self) -> Result<Pool> {
        Pool::new(self.threads.unwrap_or(cores().min(DEFAULT_THREADS)))
            .context("cannot start the threads")
    }

    /// The changes to the choice of experts, checked against the model.
    pub fn steering(&self, config: &Config) -> Result<Steering> {
        let (used, bias) = (self.experts.map(usize::from), self.routing_bias.unwrap_or(0.0));
        if let Some(used) = used {
            let most = config.mixture_for("--experts")?.experts;
            ensure!(used <= most, "--experts must be 1 to the model's {most}, not {used}");
        }
        ensure!((0.0..=1.0).contains(&bias), "--routing-bias must be from 0 to 1, as scores are");
        ensure!(
            bias == 0.0 || self.residence.expert_slots.is_some(),
            "--routing-bias needs --expert-slots: without them every expert is resident"
        );
        Ok(Steering { used, bias })
    }

    /// The head, with its list read and checked.
    pub fn head(&self, vocabulary: &Vocabulary) -> Result<HeadChoice> {
        Ok(match &self.head {
            HeadSetting::Full => HeadChoice::Full,
            HeadSetting::Subset(path) => HeadChoice::Subset(read_ids(path, vocabulary.size())?),
            HeadSetting::Shortlist(count) => HeadChoice::Shortlist(*count),
        })
    }
}
