//! The pre-tokenizers that GGUF files name.

use anyhow::{Result, bail};

/// How a family of tokenizers cuts text into words. A GGUF file stores only the family's name; the
/// patterns are those of the models' own `tokenizer.json`, and the names are grouped as in llama.cpp.
#[derive(Debug, Default)]
pub struct Family {
    pub patterns: Vec<String>,
    /// A word that is itself a token is taken whole, without merging.
    pub whole_words: bool,
    /// Whether a text starts with the BOS token, where the file does not say.
    pub adds_bos: bool,
    /// Whether accents are first composed with their letters (NFC).
    pub composes: bool,
}

impl Family {
    /// The family that a GGUF file names in `tokenizer.ggml.pre`.
    pub fn named(name: &str) -> Result<Self> {
        let gpt2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
        let words_and = |number: &str| {
            let word = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
            format!(r"{word}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")
        };
        let (digit, digits) = (r"\p{N}", r"\p{N}{1,3}");
        let of = |patterns: &[&str]| Self {
            patterns: patterns.iter().copied().map(String::from).collect(),
            ..Self::default()
        };
        Ok(match name {
            "gpt-2" | "phi-2" | "granite-docling" => of(&[gpt2]),
            "smollm" | "refact" | "starcoder" | "minerva-7b" => of(&[digit, gpt2]),
            "qwen2" | "deepseek-r1-qwen" => Self { composes: true, ..of(&[&words_and(digit)]) },
            "stablelm2" => of(&[&words_and(digit)]),
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "falcon-h1" | "lfm2" => {
                Self { whole_words: true, adds_bos: true, ..of(&[&words_and(digits)]) }
            }
            "dbrx" | "smaug-bpe" => of(&[&words_and(digits)]),
            "minicpm5" => Self { whole_words: true, ..of(&[digits, &words_and(r"\p{N}+")]) },
            _ => bail!(
                "unsupported pre-tokenizer {name:?}: the supported ones are gpt-2, smollm, refact, \
                 qwen2, llama-bpe, falcon3, dbrx, minicpm5 and their aliases"
            ),
        })
    }
}
