//! Text to token ids: byte-level BPE, through the `tokenizers` crate.

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, DecoderWrapper, ModelWrapper, SplitDelimiterBehavior, Tokenizer};

use super::vocabulary::Kind;

/// A long text is encoded in pieces of about this many bytes: the library needs over a hundred bytes
/// of memory for each one.
const PIECE_BYTES: usize = 1 << 16;

/// Stands for a byte that has no token while the others merge, so that its neighbours stay apart, as
/// they do in llama.cpp. No token is spelled with a bare space.
const GAP: (&str, u32) = (" gap ", u32::MAX - 1);

/// How a family of tokenizers cuts text into words. A GGUF file stores only the family's name; the
/// patterns are those of the models' own `tokenizer.json`.
#[derive(Debug)]
pub struct Family {
    patterns: Vec<String>,
    /// A word that is itself a token is taken whole, without merging.
    whole_words: bool,
    /// Whether a text starts with the BOS token, where the file does not say.
    pub adds_bos: bool,
}

impl Family {
    /// The family that a GGUF file names in `tokenizer.ggml.pre`.
    pub fn named(name: &str) -> Result<Self> {
        let gpt2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
        let words_and = |number: &str| {
            let word = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
            format!(r"{word}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")
        };
        let (patterns, whole_words, adds_bos) = match name {
            "gpt-2" => (vec![gpt2.into()], false, false),
            "smollm" | "refact" => (vec![r"\p{N}".into(), gpt2.into()], false, false),
            "qwen2" | "deepseek-r1-qwen" => (vec![words_and(r"\p{N}")], false, false),
            "llama-bpe" | "llama3" | "llama-v3" => (vec![words_and(r"\p{N}{1,3}")], true, true),
            "minicpm5" => (vec![r"\p{N}{1,3}".into(), words_and(r"\p{N}+")], true, false),
            _ => bail!(
                "unsupported pre-tokenizer {name:?}: \
                 the supported ones are gpt-2, smollm, qwen2, llama-bpe and minicpm5"
            ),
        };
        Ok(Self { patterns, whole_words, adds_bos })
    }
}

/// A byte-level BPE tokenizer.
#[derive(Debug)]
pub struct Encoder(Tokenizer);

impl Encoder {
    /// Builds the tokenizer from the tokens, in the order of their ids, and merges such as `"Ġt he"`.
    pub fn from_lists<'a>(
        family: &Family,
        tokens: impl Iterator<Item = (&'a str, Kind)>,
        merges: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        let (mut ids, mut markers) = (Vocab::from([(GAP.0.to_owned(), GAP.1)]), Vec::new());
        for ((token, kind), id) in tokens.zip(0..).filter(|((_, kind), _)| *kind != Kind::Unused) {
            ids.insert(token.to_owned(), id);
            if kind != Kind::Text {
                markers.push(AddedToken::from(token, true));
            }
        }
        let pair = |merge: &str| {
            // The library panics on a merge that is longer than every token.
            let halves =
                merge.split_once(' ').filter(|(a, b)| ids.contains_key(&[*a, *b].concat()));
            let (left, right) =
                halves.with_context(|| format!("the merge {merge:?} makes no token"))?;
            Ok((left.to_owned(), right.to_owned()))
        };
        let merges = merges.map(pair).collect::<Result<_>>()?;
        let model = BPE::builder().vocab_and_merges(ids, merges).ignore_merges(family.whole_words);
        let mut tokenizer = Tokenizer::new(model.unk_token(GAP.0.into()).build().map_err(plain)?);

        let mut steps = Vec::new();
        for pattern in &family.patterns {
            let pattern = SplitPattern::Regex(pattern.clone());
            let split = Split::new(pattern, SplitDelimiterBehavior::Isolated, false);
            steps.push(split.map_err(plain)?.into());
        }
        steps.push(ByteLevel::new(false, false, false).into());
        tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
        tokenizer.add_special_tokens(markers).map_err(plain)?;
        Ok(Self(tokenizer))
    }

    /// Reads the text of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        let mut tokenizer: Tokenizer = json.parse().map_err(plain)?;
        ensure!(
            matches!(tokenizer.get_model(), ModelWrapper::BPE(_))
                && matches!(tokenizer.get_decoder(), Some(DecoderWrapper::ByteLevel(_))),
            "unsupported tokenizer: only byte-level BPE is supported, not SentencePiece or WordPiece"
        );
        tokenizer.with_padding(None).with_truncation(None).map_err(plain)?;
        Ok(Self(tokenizer))
    }

    /// The first `count` tokens. Ids that the tokenizer lacks are padding.
    pub fn tokens(&self, count: usize) -> Result<impl Iterator<Item = (String, Kind)>> {
        let needed = self.0.get_vocab(true).into_values().max().map_or(0, |id| u64::from(id) + 1);
        ensure!(
            needed <= count as u64,
            "the tokenizer has {needed} tokens, the model only {count}"
        );
        let markers = self.0.get_added_tokens_decoder();
        Ok((0..count as u32).map(move |id| match (markers.get(&id), self.0.id_to_token(id)) {
            (Some(marker), _) if marker.special => (marker.content.clone(), Kind::Control),
            (Some(marker), _) => (marker.content.clone(), Kind::Added),
            (None, Some(token)) => (token, Kind::Text),
            (None, None) => (String::new(), Kind::Unused),
        }))
    }

    /// The id of a token, by its spelling.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.0.token_to_id(token)
    }

    /// The token that a `tokenizer.json` puts before every text, if any.
    pub fn first_token(&self) -> Result<Option<u32>> {
        let framed = self.0.encode_fast("a", true).map_err(plain)?;
        let is_added = framed.get_special_tokens_mask().first() == Some(&1);
        Ok(is_added.then(|| framed.get_ids()[0]))
    }

    /// The ids of a text. Markers that are spelled out in it become their tokens.
    pub fn encode(&self, mut text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        while !text.is_empty() {
            let (piece, rest) = text.split_at(word_boundary(text, PIECE_BYTES));
            ids.extend(self.0.encode_fast(piece, false).map_err(plain)?.get_ids());
            text = rest;
        }
        ids.retain(|&id| id != GAP.1);
        Ok(ids)
    }
}

/// The first place after `from` where every family starts a new word whatever surrounds it: before
/// a space between two letters, or after a lone line end.
fn word_boundary(text: &str, from: usize) -> usize {
    let solid = |letter: Option<char>| letter.is_some_and(|letter| !letter.is_whitespace());
    let bytes = text.as_bytes();
    let boundary = |at: usize| match bytes[at] {
        b' ' if bytes[at - 1].is_ascii_alphabetic() && bytes[at + 1].is_ascii_alphabetic() => {
            Some(at)
        }
        b'\n' if solid(text[..at].chars().next_back()) && solid(text[at + 1..].chars().next()) => {
            Some(at + 1)
        }
        _ => None,
    };
    (from..text.len() - 1).find_map(boundary).unwrap_or(text.len())
}

fn plain(error: tokenizers::Error) -> anyhow::Error {
    anyhow!("tokenizer: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoder(family: &str, merges: &[&str]) -> Result<Encoder> {
        let text = ["1", "2", "12", "1212", "a", "Ġ", "Ċ", "Ġa", "ĊĊ", "aa", "."];
        let tokens = text.into_iter().map(|token| (token, Kind::Text));
        let tokens = tokens.chain([("<|x|>", Kind::Control)]);
        Encoder::from_lists(&Family::named(family)?, tokens, merges.iter().copied())
    }

    const MERGES: [&str; 4] = ["1 2", "12 12", "Ġ a", "Ċ Ċ"];

    #[test]
    fn each_family_cuts_numbers_and_takes_words_its_own_way() {
        for (family, expected) in [
            ("gpt-2", &[3, 11, 4, 4][..]),
            ("smollm", &[0, 1, 0, 1, 11, 4, 4]),
            ("qwen2", &[0, 1, 0, 1, 11, 4, 4]),
            ("llama-bpe", &[2, 0, 1, 11, 9]),
            ("minicpm5", &[2, 0, 1, 11, 9]),
        ] {
            let ids = encoder(family, &MERGES).unwrap().encode("1212<|x|>aa").unwrap();
            assert_eq!(ids, expected, "{family}");
        }
    }

    #[test]
    fn cutting_a_text_at_any_boundary_changes_no_id() {
        let text = "a a  a\n\na.\na \na\n a12 a\n1";
        for family in ["smollm", "qwen2", "minicpm5"] {
            let encoder = encoder(family, &MERGES).unwrap();
            for from in 1..text.len() {
                let (head, tail) = text.split_at(word_boundary(text, from));
                let pieces = [head, tail].map(|piece| encoder.encode(piece).unwrap()).concat();
                assert_eq!(pieces, encoder.encode(text).unwrap(), "{family} {head:?}");
            }
        }
    }

    #[test]
    fn a_byte_without_a_token_is_left_out_but_still_parts_its_neighbours() {
        assert_eq!(encoder("gpt-2", &MERGES).unwrap().encode("12312").unwrap(), [2, 2]);
    }

    #[test]
    fn a_merge_that_makes_no_token_is_an_error() {
        let error = encoder("gpt-2", &["1212 1212"]).unwrap_err();
        assert!(error.to_string().contains("makes no token"), "{error}");
    }
}
