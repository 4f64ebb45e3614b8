//! The tokenizer of a GGUF file.

use anyhow::{Context, Result, ensure};

use super::encoder::Encoder;
use super::family::Family;
use super::{ChatTemplate, Kind, Tokenizer, Vocabulary};
use crate::gguf::{Gguf, Value};
use crate::model::gguf_file::{Keys, integer};

const MAX_TOKENS: usize = 1 << 22;
/// What templates call some tokens, and what the keys do.
const TEMPLATE_TOKENS: [(&str, &str); 4] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
];

impl Tokenizer {
    pub(in crate::model) fn from_gguf(gguf: &Gguf) -> Result<Self> {
        let keys = Keys { gguf, prefix: "tokenizer" };
        let model = keys.required("ggml.model", Value::as_str)?;
        ensure!(
            model == "gpt2",
            "unsupported tokenizer {model:?}: only gpt2, byte-level BPE, is supported"
        );
        let mut family = Family::named(keys.required("ggml.pre", Value::as_str)?)?;
        let composes = keys.optional("ggml.normalizer.nfc", Value::as_bool)?;
        family.composes = composes.unwrap_or(family.composes);

        let spellings = keys.required("ggml.tokens", strings)?;
        let kinds = keys.optional("ggml.token_type", token_kinds)?;
        let kinds = kinds.unwrap_or_else(|| vec![Kind::Text; spellings.len()]);
        let embedding = gguf.tensor("token_embd.weight");
        let rows = embedding.context("tensor token_embd.weight is missing")?.rows();
        ensure!(rows <= MAX_TOKENS, "the vocabulary size must be 1 to {MAX_TOKENS}, not {rows}");
        let count = spellings.len();
        ensure!(kinds.len() == count, "there are {count} tokens, but {} token types", kinds.len());
        ensure!(count <= rows, "the tokenizer has {count} tokens, the model only {rows}");
        let tokens = spellings.iter().copied().zip(kinds.iter().copied());

        let id = |name: &str| keys.optional(&format!("ggml.{name}_token_id"), integer::<u32>);
        let stops = [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten();
        let padded = tokens.clone().chain(std::iter::repeat_n(("", Kind::Unused), rows - count));
        let mut vocabulary = Vocabulary::new(padded, stops)?;
        vocabulary
            .also_stop_at([id("fim_pad")?, id("fim_rep")?, id("fim_sep")?].into_iter().flatten());

        let adds_bos =
            keys.optional("ggml.add_bos_token", Value::as_bool)?.unwrap_or(family.adds_bos);
        let first_token = id("bos")?.filter(|_| adds_bos);
        first_token.map_or(Ok(()), |id| vocabulary.check(id, "BOS token"))?;

        let mut named = Vec::new();
        for (name, key) in TEMPLATE_TOKENS {
            let spelling = id(key)?.and_then(|id| spellings.get(id as usize));
            named.extend(spelling.map(|&spelling| (name, spelling.to_owned())));
        }
        let template = keys.optional("chat_template", Value::as_str)?;
        let template = template.map(|source| ChatTemplate { source: source.into(), tokens: named });

        let merges = keys.required("ggml.merges", strings)?;
        let encoder = Encoder::from_lists(&family, tokens, merges.into_iter())?;
        Ok(Self { encoder, vocabulary, first_token, template })
    }
}

fn strings(value: Value<'_>) -> Option<Vec<&str>> {
    value.as_array()?.map(Value::as_str).collect()
}

fn token_kinds(types: Value<'_>) -> Option<Vec<Kind>> {
    let kind = |value| match value {
        Value::Integer(2 | 3) => Some(Kind::Control),
        Value::Integer(4) => Some(Kind::Added),
        Value::Integer(5) => Some(Kind::Unused),
        Value::Integer(_) => Some(Kind::Text),
        _ => None,
    };
    types.as_array()?.map(kind).collect()
}
