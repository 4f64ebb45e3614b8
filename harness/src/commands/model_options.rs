//! The options of the commands that run a model.

use std::path::PathBuf;

use anyhow::{Context, Result};
use lowbit::attention::Pruning;
use lowbit::{Cpu, Format, Tier};

use crate::commands::options::{HeadSetting, cpu_at, format_parser, threads_parser, tier_parser};
use crate::decoder::CacheType;
use crate::io::text::read_ids;
use crate::measure::pool::{Pool, cores};
use crate::model::{HeadChoice, Vocabulary};

/// A token's jobs are too short for more threads than this to help by default.
const DEFAULT_THREADS: usize = 8;

/// Which model.
#[derive(Debug, clap::Args)]
pub struct Source {
    /// A GGUF file, a safetensors folder or a Hugging Face name
    #[arg(short, long, value_name = "F", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    pub model: PathBuf,
}

/// Which model, and how to run it.
#[derive(Debug, clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub source: Source,
    /// The format that float weights are quantized to [default: q8_0]
    #[arg(long, value_name = "Q", ignore_case = true, value_parser = format_parser())]
    pub quant: Option<Format>,
    /// full, threshold:EPS or mass:DELTA
    #[arg(long, value_name = "A", default_value_t)]
    pub attention: Pruning,
    /// The type of the KV cache
    #[arg(long, value_name = "T", ignore_case = true, value_enum, default_value_t)]
    pub cache: CacheType,
    /// full, subset:FILE or shortlist:N
    #[arg(long, value_name = "H", default_value_t)]
    head: HeadSetting,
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

    /// The head, with its list read and checked.
    pub fn head(&self, vocabulary: &Vocabulary) -> Result<HeadChoice> {
        Ok(match &self.head {
            HeadSetting::Full => HeadChoice::Full,
            HeadSetting::Subset(path) => HeadChoice::Subset(read_ids(path, vocabulary.size())?),
            HeadSetting::Shortlist(count) => HeadChoice::Shortlist(*count),
        })
    }
}
