//! The tokens that end a reply by their names alone, since files often list only one of several.
//! The names and their exceptions are those of llama.cpp.

use std::collections::BTreeMap;

/// The ends of a turn in the common chat formats.
const TURN_ENDS: [&str; 24] = [
    "<|im_end|>",
    "<|ifm|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<|tool_response>",
    "<turn|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "</s>",
    "<eos>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "[e~[",
];
/// Padding, and the borders between files, in models of code.
const BORDERS: [&str; 12] = [
    "<|fim_pad|>",
    "<fim-pad>",
    "<fim_pad>",
    "<PAD>",
    "[PAD]",
    "<|fim_repo|>",
    "<|repo_name|>",
    "<fim-repo>",
    "<REPO>",
    "<reponame>",
    "<|file_sep|>",
    "<|plamo:file_separator|>",
];

/// The tokens of a vocabulary that have one of the names above.
#[derive(Debug, Default)]
pub struct NamedStops(BTreeMap<&'static str, u32>);

impl NamedStops {
    pub fn see(&mut self, token: &str, id: u32) {
        self.0.extend(Self::name(token).map(|name| (name, id)));
    }

    /// The token's spelling, if it is one of the names.
    pub fn name(token: &str) -> Option<&'static str> {
        TURN_ENDS.iter().chain(&BORDERS).copied().find(|&name| name == token)
    }

    /// The ends of a turn.
    pub fn turn_ends(&self) -> impl Iterator<Item = u32> {
        let has = |name| self.0.contains_key(name);
        let is_end = move |name| match name {
            // Where these markers exist, it ends only one message of a turn.
            "<|end|>" => {
                !((has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>")))
            }
            // There it is an HTML tag.
            "</s>" => !has("<|tool_response>"),
            _ => true,
        };
        self.ids(TURN_ENDS.into_iter().filter(move |name| is_end(*name)))
    }

    /// What no reply should hold, and so ends it too.
    pub fn borders(&self) -> impl Iterator<Item = u32> {
        self.ids(BORDERS.into_iter())
    }

    fn ids(&self, names: impl Iterator<Item = &'static str>) -> impl Iterator<Item = u32> {
        names.filter_map(|name| self.0.get(name).copied())
    }
}
