//! Opens a model from a GGUF file, a safetensors folder or the Hugging Face Hub.
//!
//! [`open`] reads only metadata and names whatever is unsupported. [`Checkpoint::load`] then reads
//! the weights.

mod checkpoint;
mod config;
mod experts;
mod files;
mod folder;
mod footprint;
mod gguf_file;
mod head;
#[cfg(feature = "hub")]
mod hub;
mod int8;
mod keys;
mod matrix;
mod operands;
mod rope;
mod tensor;
mod tokenizer;
mod weights;

use std::path::Path;

use anyhow::{Context, Result};

#[cfg(feature = "hub")]
use hub::open as download;

pub use checkpoint::Checkpoint;
pub use config::{Config, MixtureShape};
pub use experts::{EmptySlot, Experts, FullSlot, PagedExperts};
pub use footprint::{Count, F32_BYTES, Footprint, Runtime, WeightBytes};
pub use head::{Head, HeadChoice};
pub use matrix::{Floats, Weights};
pub use operands::Operand;
pub use tokenizer::{Kind, TemplateAllocator, TextStream, Tokenizer, Vocabulary};
pub use weights::{FeedForward, Layer, Loading, Model};

/// Opens a file, a folder or, failing both, a name on the Hub.
pub fn open(model: &Path) -> Result<(Checkpoint, Tokenizer)> {
    let shown = || model.display().to_string();
    if model.is_dir() {
        folder::open(&model).with_context(shown)
    } else if model.is_file() && model.extension().is_some_and(|kind| kind == "safetensors") {
        folder::open(&model.parent().unwrap_or(model)).with_context(shown)
    } else if let Some(name) = hub_name(model) {
        download(name).with_context(shown)
    } else {
        gguf_file::open(model)
    }
}

/// Whether [`open`] would take this for a GGUF file.
pub fn is_gguf(model: &Path) -> bool {
    let is_safetensors = model.extension().is_some_and(|kind| kind == "safetensors");
    !(model.is_dir() || model.is_file() && is_safetensors || hub_name(model).is_some())
}

/// Like [`open`], but takes a GGUF file whatever its weights are.
pub fn open_tokenizer(model: &Path) -> Result<Tokenizer> {
    if model.is_file() && model.extension().is_none_or(|kind| kind != "safetensors") {
        let gguf = crate::gguf::Gguf::open_unchecked(model)?;
        Tokenizer::from_gguf(&gguf).with_context(|| model.display().to_string())
    } else {
        open(model).map(|(_, tokenizer)| tokenizer)
    }
}

/// The path as `owner/name`, unless it is more likely a mistyped local path.
fn hub_name(model: &Path) -> Option<&str> {
    let text = model.to_str()?;
    let (owner, name) = text.split_once('/')?;
    let is_word = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    let is_file_name =
        [".gguf", ".safetensors"].iter().any(|end| name.to_lowercase().ends_with(end));
    (is_word(owner) && is_word(name) && !is_file_name && !model.exists()).then_some(text)
}

#[cfg(not(feature = "hub"))]
fn download(_: &str) -> Result<(Checkpoint, Tokenizer)> {
    anyhow::bail!(
        "no such file, and this build cannot download: give --model a GGUF file or a folder"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_owner_and_name_goes_to_the_hub() {
        assert_eq!(hub_name(Path::new("Owner/Model-1.7B")), Some("Owner/Model-1.7B"));
        for path in ["model", "models/x.gguf", "./model", "../model", "/a/b", "a/b/c", "a/b c"] {
            assert_eq!(hub_name(Path::new(path)), None, "{path}");
        }
    }
}
