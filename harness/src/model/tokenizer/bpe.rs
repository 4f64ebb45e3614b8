//! Text to token ids by a list of merges, through the `tokenizers` crate: a GGUF file's byte-level BPE, and
//! a `tokenizer.json` of that kind or of SentencePiece's.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    AddedToken, DecoderWrapper, Encoding, ModelWrapper, PostProcessorWrapper,
    SplitDelimiterBehavior, Tokenizer,
};

use super::Emit;
use super::family::Family;
use super::panics::catching;
use super::vocabulary::{Alphabet, Kind};

/// A long text is encoded through a window of this many bytes: the library needs over a hundred bytes
/// of memory for each one.
const WINDOW_BYTES: usize = 1 << 16;
/// Tokens in the last 64th of a window may depend on what follows it, and are left to the next.
const MARGIN_SHARE: usize = 64;
/// The places of each kind at which a window is tried for a cut.
const CUTS_TRIED: usize = 8;

const FAILED: &str = "the tokenizer failed on this text";

/// Stands for a byte that has no token while the others merge, so that its neighbours stay apart, as
/// they do in llama.cpp. No token is spelled with a bare space.
const GAP: (&str, u32) = (" gap ", u32::MAX - 1);

/// A BPE tokenizer.
#[derive(Debug)]
pub struct Bpe {
    tokenizer: Tokenizer,
    pub alphabet: Alphabet,
    /// The token that a `tokenizer.json` puts before every text, if any.
    pub first_token: Option<u32>,
}

impl Bpe {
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
        tokenizer.with_normalizer(family.composes.then_some(NFC)).map_err(plain)?;
        tokenizer.add_special_tokens(markers).map_err(plain)?;
        Ok(Self { tokenizer, alphabet: Alphabet::ByteLevel, first_token: None })
    }

    /// Reads the text of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        let parsed =
            catching(|| json.parse()).map_err(|panic| stray_merge(json).unwrap_or(panic))?;
        let mut tokenizer: Tokenizer = parsed.map_err(plain)?;
        let alphabet = match (tokenizer.get_model(), tokenizer.get_decoder()) {
            (ModelWrapper::BPE(_), Some(DecoderWrapper::ByteLevel(_))) => Alphabet::ByteLevel,
            (ModelWrapper::BPE(model), _) if model.byte_fallback => Alphabet::SentencePiece,
            _ => bail!(
                "unsupported tokenizer: the supported ones are byte-level BPE, and SentencePiece's BPE \
                 with byte_fallback"
            ),
        };
        tokenizer.with_padding(None).with_truncation(None).map_err(plain)?;
        // Dropout skips merges at random, which serves only training.
        if let ModelWrapper::BPE(model) = tokenizer.get_model()
            && model.dropout.is_some()
        {
            let mut model = model.clone();
            model.dropout = None;
            tokenizer.with_model(model);
        }
        let framed = catching(|| tokenizer.encode_fast("a", true))?.map_err(plain)?;
        let is_added = framed.get_special_tokens_mask().first() == Some(&1);
        // It has no other use, and would move the offsets that windows are cut at.
        tokenizer.with_post_processor(None::<PostProcessorWrapper>);
        Ok(Self {
            tokenizer,
            alphabet,
            first_token: framed.get_ids().first().copied().filter(|_| is_added),
        })
    }

    /// The first `count` tokens. Ids that the tokenizer lacks are padding.
    pub fn tokens(&self, count: usize) -> Result<impl Iterator<Item = (String, Kind)>> {
        let needed =
            self.tokenizer.get_vocab(true).into_values().max().map_or(0, |id| u64::from(id) + 1);
        ensure!(
            needed <= count as u64,
            "the tokenizer has {needed} tokens, the model only {count}"
        );
        let markers = self.tokenizer.get_added_tokens_decoder();
        Ok((0..count as u32).map(move |id| {
            match (markers.get(&id), self.tokenizer.id_to_token(id)) {
                (Some(marker), _) if marker.special => (marker.content.clone(), Kind::Control),
                (Some(marker), _) => (marker.content.clone(), Kind::Added),
                (None, Some(token)) => (token, Kind::Text),
                (None, None) => (String::new(), Kind::Unused),
            }
        }))
    }

    /// The id of a token, by its spelling.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    /// Gives `emit` the ids of a text, in one call or more. Markers that are spelled out in the text
    /// become their tokens.
    pub fn encode(&self, text: &str, emit: Emit<'_>) -> Result<()> {
        self.encode_through(WINDOW_BYTES, WINDOW_BYTES / MARGIN_SHARE, text, emit)
    }

    fn encode_through(
        &self,
        window: usize,
        margin: usize,
        mut text: &str,
        emit: Emit<'_>,
    ) -> Result<()> {
        let mut emit =
            |ids: &[u32]| emit(&Vec::from_iter(ids.iter().copied().filter(|&id| id != GAP.1)));
        let mut spurious = 0;
        while let Some(end) = (window..text.len()).find(|&end| text.is_char_boundary(end)) {
            let seen = &text[..end];
            let tokens =
                catching(|| self.tokenizer.encode(seen, false)).context(FAILED)?.map_err(plain)?;
            let cut = self.cut(seen, &tokens, end - margin)?;
            emit(tokens.get_ids().get(spurious..cut.tokens).unwrap_or_default())?;
            (text, spurious) = (&text[cut.bytes..], cut.spurious);
        }
        emit(self.whole(text)?.get_ids().get(spurious..).unwrap_or_default())
    }

    fn whole(&self, text: &str) -> Result<Encoding> {
        catching(|| self.tokenizer.encode_fast(text, false)).context(FAILED)?.map_err(plain)
    }

    /// Finds where the next window starts.
    ///
    /// The cut goes before a word that ends by `limit`, or else inside a word that fills the window. It
    /// is taken only if the text after it gives the same tokens by itself, so it needs no knowledge of
    /// the script or of the tokenizer's rules.
    fn cut(&self, window: &str, tokens: &Encoding, limit: usize) -> Result<Cut> {
        let (ids, words, spans) = (tokens.get_ids(), tokens.get_word_ids(), tokens.get_offsets());
        let settled = spans.iter().take_while(|span| span.1 <= limit).count();
        let starts = (1..settled).rev().filter(|&at| spans[at].0 >= spans[at - 1].1.max(1));
        let is_word =
            |&at: &usize| words[at] != words[at - 1] && words.get(settled) != Some(&words[at]);
        for at in starts.clone().filter(is_word).take(CUTS_TRIED).chain(starts.take(CUTS_TRIED)) {
            let Some(rest) = window.get(spans[at].0..) else { continue };
            let most = usize::from(self.alphabet == Alphabet::SentencePiece);
            let spurious = self.whole(rest)?.get_ids().strip_suffix(&ids[at..]).map(<[u32]>::len);
            if let Some(spurious) = spurious.filter(|&spurious| spurious <= most) {
                return Ok(Cut { tokens: at, bytes: spans[at].0, spurious });
            }
        }
        Ok(Cut { tokens: ids.len(), bytes: window.len(), spurious: 0 })
    }
}

/// The end of what is final in a window.
struct Cut {
    tokens: usize,
    /// The bytes that those tokens spell.
    bytes: usize,
    /// How many of the next window's first tokens are not the text's: one if SentencePiece's space in
    /// front of every text becomes a token there.
    spurious: usize,
}

/// Names the commonest damage on which the library panics.
fn stray_merge(json: &str) -> Option<anyhow::Error> {
    let model = &serde_json::from_str::<Value>(json).ok()?["model"];
    let joined = |merge: &Value| match merge.as_str() {
        Some(text) => Some(text.replacen(' ', "", 1)),
        None => Some(Vec::<String>::deserialize(merge).ok()?.concat()),
    };
    let is_stray =
        |merge: &&Value| joined(merge).is_some_and(|token| model["vocab"][token].is_null());
    let merge = model["merges"].as_array()?.iter().find(is_stray)?;
    Some(anyhow!("the merge {merge} makes no token"))
}

fn plain(error: tokenizers::Error) -> anyhow::Error {
    anyhow!("tokenizer: {error}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn encoder(family: &str, merges: &[&str]) -> Result<Bpe> {
        let text = ["1", "2", "12", "1212", "a", "Ġ", "Ċ", "Ġa", "ĊĊ", "aa", "."];
        let tokens = text.into_iter().map(|token| (token, Kind::Text));
        let tokens = tokens.chain([("<|x|>", Kind::Control)]);
        // The bytes of "é", and of a combining accent.
        let tokens =
            tokens.chain(["Ã", "©", "Ì", "ģ", "e", "ĠĠ", "Ã©"].map(|token| (token, Kind::Text)));
        Bpe::from_lists(&Family::named(family)?, tokens, merges.iter().copied())
    }

    impl Bpe {
        fn ids_through(&self, window: usize, margin: usize, text: &str) -> Vec<u32> {
            let mut all = Vec::new();
            let mut gather = |ids: &[u32]| {
                all.extend(ids);
                Ok(())
            };
            self.encode_through(window, margin, text, &mut gather).unwrap();
            all
        }

        fn ids(&self, text: &str) -> Vec<u32> {
            self.ids_through(text.len(), 0, text)
        }
    }

    const MERGES: [&str; 6] = ["1 2", "12 12", "Ġ a", "Ċ Ċ", "Ġ Ġ", "Ã ©"];

    #[test]
    fn each_family_cuts_numbers_and_takes_words_its_own_way() {
        for (family, expected) in [
            ("gpt-2", &[3, 11, 4, 4][..]),
            ("smollm", &[0, 1, 0, 1, 11, 4, 4]),
            ("qwen2", &[0, 1, 0, 1, 11, 4, 4]),
            ("llama-bpe", &[2, 0, 1, 11, 9]),
            ("refact", &[0, 1, 0, 1, 11, 4, 4]),
            ("falcon3", &[2, 0, 1, 11, 9]),
            ("minicpm5", &[2, 0, 1, 11, 9]),
        ] {
            let ids = encoder(family, &MERGES).unwrap().ids("1212<|x|>aa");
            assert_eq!(ids, expected, "{family}");
        }
    }

    #[test]
    fn a_window_of_any_size_changes_no_id() {
        let words = "a a  a\n\na.\na \na\n \n a12 éé.é<|x|>e\u{301}.\n\n1212121 a\n1";
        let text = [words, &" ".repeat(99), "a", &"é".repeat(60), &"12".repeat(50), words].concat();
        for family in ["gpt-2", "smollm", "qwen2", "minicpm5"] {
            let encoder = encoder(family, &MERGES).unwrap();
            let whole = encoder.ids(&text);
            for window in 24..64 {
                assert_eq!(encoder.ids_through(window, 8, &text), whole, "{family} {window}");
            }
        }
    }

    /// The two ways in which a `tokenizer.json` asks for a space in front of the text.
    #[test]
    fn a_window_adds_no_space_in_the_middle_of_a_sentencepiece_text() {
        let vocab = ["▁", "a", "▁a", "aa", "▁▁", "<0x0A>", "渡", "<0xC3>", "<0xA9>"];
        let vocab = serde_json::Map::from_iter(
            vocab.into_iter().zip(0..).map(|(token, id)| (token.into(), id.into())),
        );
        let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
        let normalizers = json!([{"type": "Prepend", "prepend": "▁"}, replace]);
        let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
        for (key, step) in [
            ("normalizer", json!({"type": "Sequence", "normalizers": normalizers})),
            ("pre_tokenizer", metaspace),
        ] {
            let model = json!({"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": ["▁ a", "a a", "▁ ▁"]});
            let encoder = Bpe::from_json(&json!({key: step, "model": model}).to_string()).unwrap();
            assert_eq!(encoder.ids("a aaé"), [2, 2, 1, 7, 8]);
            let text = ["a aaa  a\n".repeat(12), "渡渡é\n".repeat(20)].concat();
            for window in 24..64 {
                assert_eq!(
                    encoder.ids_through(window, 8, &text),
                    encoder.ids(&text),
                    "{key} {window}"
                );
            }
        }
    }

    #[test]
    fn only_qwen_composes_accents() {
        assert_eq!(encoder("qwen2", &MERGES).unwrap().ids("e\u{301}"), [18]);
        assert_eq!(encoder("llama-bpe", &MERGES).unwrap().ids("e\u{301}"), [16, 14, 15]);
    }

    #[test]
    fn a_byte_without_a_token_is_left_out_but_still_parts_its_neighbours() {
        assert_eq!(encoder("gpt-2", &MERGES).unwrap().ids("12312"), [2, 2]);
    }

    #[test]
    fn a_merge_that_makes_no_token_is_an_error() {
        let error = encoder("gpt-2", &["1212 1212"]).unwrap_err();
        assert!(error.to_string().contains("makes no token"), "{error}");
    }
}
