//! `lowbit subset`: the token list for `--head subset:FILE`, from the frequencies in a text.

use std::cmp::Reverse;
use std::fmt::{self, Display};

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Verdict;
use super::model_options::Source;
use crate::io::output::{note, print, print_report, progress, write_file};
use crate::io::text::{read_ids, read_text};
use crate::model::{self, Kind, Vocabulary};

/// Build a subset of the vocabulary from the tokens that a text uses most
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Special tokens and single bytes are always kept. Once the text's tokens run out, the lowest ids fill
the list: in a BPE vocabulary those are the most common.

Examples:
  lowbit subset --text chats.txt --size 20000 --output ids.txt
  lowbit gate --text other-chats.txt --head subset:ids.txt")]
pub struct Args {
    /// Texts like those that the model will write
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    text: Vec<PathBuf>,
    /// Tokens in the list [default: two fifths of the vocabulary]
    #[arg(long, value_name = "N")]
    size: Option<usize>,
    /// A list of ids to keep whatever their frequency
    #[arg(long, value_name = "FILE")]
    keep: Option<PathBuf>,
    /// Write the list here and not to stdout
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

#[derive(Debug, Serialize)]
struct Report {
    vocabulary: usize,
    always_kept: usize,
    text_tokens: u64,
    /// Those of `text_tokens` that the list lacks.
    outside_subset: u64,
    ids: Vec<u32>,
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let output = args.output.as_ref().and_then(|path| path.canonicalize().ok());
    for input in args.text.iter().chain([&args.source.model]) {
        let same = output.is_some() && input.canonicalize().ok() == output;
        ensure!(!same, "--output would overwrite {}", input.display());
    }
    let tokenizer = model::open_tokenizer(&args.source.model)?;
    let vocabulary = &tokenizer.vocabulary;
    let mut kept: Vec<bool> = vocabulary.ids().map(|id| vocabulary.is_essential(id)).collect();
    if let Some(path) = &args.keep {
        read_ids(path, vocabulary.size())?.into_iter().for_each(|id| kept[id as usize] = true);
    }
    let always_kept = kept.iter().filter(|&&kept| kept).count();
    let size = args.size.unwrap_or((vocabulary.size() * 2 / 5).max(always_kept));
    ensure!(
        (always_kept..=vocabulary.size()).contains(&size),
        "--size must be from {always_kept}, the tokens that are always kept, to {}, the vocabulary",
        vocabulary.size()
    );

    let mut counts = vec![0; vocabulary.size()];
    for path in progress("counting", args.text.len()).wrap_iter(args.text.iter()) {
        let text = read_text(path)?;
        ensure!(!text.trim().is_empty(), "{} holds no text", path.display());
        tokenizer.encode_pieces(text.trim(), |ids| {
            ids.iter().for_each(|&id| counts[id as usize] += 1);
            Ok(())
        })?;
    }
    let ids = choose(vocabulary, &kept, &counts, size);
    let text_tokens: u64 = counts.iter().sum();
    let outside_subset = text_tokens - ids.iter().map(|&id| counts[id as usize]).sum::<u64>();
    let list: String = ids.iter().map(|id| format!("{id}\n")).collect();
    let report =
        Report { vocabulary: vocabulary.size(), always_kept, text_tokens, outside_subset, ids };

    if let Some(path) = &args.output {
        write_file(path, list.as_bytes())?;
    }
    if json || args.output.is_some() {
        print_report(&report, json)?;
    } else {
        print(list)?;
        note(report.to_string().trim_end());
    }
    Ok(Verdict::Passed)
}

/// The `size` ids that rank first, in ascending order.
fn choose(vocabulary: &Vocabulary, kept: &[bool], counts: &[u64], size: usize) -> Vec<u32> {
    let mut ids: Vec<u32> = vocabulary.ids().collect();
    ids.sort_by_key(|&id| {
        (!kept[id as usize], Reverse(counts[id as usize]), vocabulary.kind(id) == Kind::Unused, id)
    });
    ids.truncate(size);
    ids.sort_unstable();
    ids
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vocabulary, always_kept, text_tokens, outside_subset, ids } = self;
        writeln!(
            f,
            "Kept {} of {vocabulary} tokens, {always_kept} of them whatever their frequency.",
            ids.len()
        )?;
        writeln!(f, "{outside_subset} of the text's {text_tokens} tokens are outside the subset.")
    }
}
