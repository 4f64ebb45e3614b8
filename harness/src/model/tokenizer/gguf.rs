//! The tokenizer of a GGUF file.

use anyhow::{Result, bail, ensure};

use super::bpe::Bpe;
use super::family::Family;
use super::sentencepiece::{Piece, Role, SentencePiece};
use super::stops::NamedStops;
use super::vocabulary::Alphabet;
use super::{ChatTemplate, Encoder, Kind, Tokenizer, Vocabulary};
use crate::gguf::{Gguf, Value};
use crate::model::keys::{Keys, integer};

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
        let alphabet = match keys.required("ggml.model", Value::as_str)? {
            "gpt2" => Alphabet::ByteLevel,
            "llama" => Alphabet::SentencePiece,
            model => bail!(
                "unsupported tokenizer {model:?}: the supported ones are gpt2 (byte-level BPE) and \
                 llama (SentencePiece)"
            ),
        };
        let spellings = keys.required("ggml.tokens", strings)?;
        let kinds = keys.optional("ggml.token_type", token_kinds)?;
        let kinds = kinds.unwrap_or_else(|| vec![Kind::Text; spellings.len()]);
        // A file may hold a vocabulary alone.
        let rows = gguf.tensor("token_embd.weight").map_or(spellings.len(), |table| table.rows());
        ensure!(rows <= MAX_TOKENS, "the vocabulary size must be 1 to {MAX_TOKENS}, not {rows}");
        let count = spellings.len();
        ensure!(kinds.len() == count, "there are {count} tokens, but {} token types", kinds.len());
        ensure!(count <= rows, "the tokenizer has {count} tokens, the model only {rows}");
        let tokens = spellings.iter().copied().zip(kinds.iter().copied());

        let (encoder, adds_bos) = match alphabet {
            Alphabet::ByteLevel => byte_level(&keys, tokens.clone())?,
            Alphabet::SentencePiece => (sentencepiece(&keys, tokens.clone())?, true),
        };

        let id = |name: &str| {
            // A SentencePiece model numbers these three so unless it says otherwise.
            let usual = ["unknown", "bos", "eos"].iter().position(|&known| known == name);
            let usual = usual.filter(|_| alphabet == Alphabet::SentencePiece).map(|id| id as u32);
            anyhow::Ok(keys.optional(&format!("ggml.{name}_token_id"), integer::<u32>)?.or(usual))
        };
        let stops = [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten();
        let padded = tokens.chain(std::iter::repeat_n(("", Kind::Unused), rows - count));
        let mut vocabulary = Vocabulary::new(padded, alphabet, stops)?;
        vocabulary
            .also_stop_at([id("fim_pad")?, id("fim_rep")?, id("fim_sep")?].into_iter().flatten());

        let adds_bos = keys.optional("ggml.add_bos_token", Value::as_bool)?.unwrap_or(adds_bos);
        let first_token = id("bos")?.filter(|_| adds_bos);
        first_token.map_or(Ok(()), |id| vocabulary.check(id, "BOS token"))?;

        let mut named = Vec::new();
        for (name, key) in TEMPLATE_TOKENS {
            let spelling = id(key)?.and_then(|id| spellings.get(id as usize));
            named.extend(spelling.map(|&spelling| (name, spelling.to_owned())));
        }
        let template = keys.optional("chat_template", Value::as_str)?;
        let template = template.map(|source| ChatTemplate { source: source.into(), tokens: named });

        Ok(Self { encoder, vocabulary, first_token, template })
    }
}

/// Also says whether a text of this family starts with the BOS token, where the file does not.
fn byte_level<'a>(
    keys: &Keys<'a>,
    tokens: impl Iterator<Item = (&'a str, Kind)>,
) -> Result<(Encoder, bool)> {
    let mut family = Family::named(keys.required("ggml.pre", Value::as_str)?)?;
    let composes = keys.optional("ggml.normalizer.nfc", Value::as_bool)?;
    family.composes = composes.unwrap_or(family.composes);
    let merges = keys.required("ggml.merges", strings)?;
    let encoder = Bpe::from_lists(&family, tokens, merges.into_iter())?;
    Ok((Encoder::Bpe(encoder.into()), family.adds_bos))
}

fn sentencepiece<'a>(
    keys: &Keys<'a>,
    tokens: impl ExactSizeIterator<Item = (&'a str, Kind)>,
) -> Result<Encoder> {
    let count = tokens.len();
    let scores = keys.optional("ggml.scores", scores)?.unwrap_or_else(|| vec![0.0; count]);
    ensure!(scores.len() >= count, "there are {count} tokens, but {} scores", scores.len());
    // Phi-3's markers take the white space after them. No key says so, and llama.cpp goes by the name.
    let name = Keys { gguf: keys.gguf, prefix: "general" }.optional("name", Value::as_str)?;
    let name = name.unwrap_or_default().to_lowercase();
    let trims = name.contains("phi-3") || name.contains("phi3");
    let piece = |((spelling, kind), score)| {
        let is_marker =
            matches!(kind, Kind::Added | Kind::Control) || NamedStops::name(spelling).is_some();
        let role = match spelling {
            _ if !is_marker => Role::Text,
            "<unk>" | "<s>" | "<|endoftext|>" => Role::Marker,
            _ if trims => Role::TrimmingMarker,
            _ => Role::Marker,
        };
        Piece { spelling, score, role }
    };
    let adds_space = keys.optional("ggml.add_space_prefix", Value::as_bool)?.unwrap_or(true);
    let pieces = Vec::from_iter(tokens.zip(scores).map(piece));
    Ok(Encoder::SentencePiece(SentencePiece::new(&pieces, adds_space).into()))
}

fn scores(value: Value<'_>) -> Option<Vec<f32>> {
    let score = |value: Value<'_>| Some(value.as_f64()? as f32).filter(|score| !score.is_nan());
    value.as_array()?.map(score).collect()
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
