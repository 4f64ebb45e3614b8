//! What each token id stands for.

use anyhow::{Result, ensure};

use super::stops::NamedStops;

/// The role of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Text, spelled in the vocabulary's [`Alphabet`].
    Text,
    /// A marker that is matched whole and printed, such as `<think>`.
    Added,
    /// A marker that is matched whole and not printed, such as `<|im_end|>`.
    Control,
    /// A row that only pads the vocabulary.
    Unused,
}

/// SentencePiece's spelling of a space.
pub const SPACE: char = '▁';

/// How the tokens of a vocabulary spell their text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alphabet {
    /// GPT-2's, with one letter for each byte.
    ByteLevel,
    /// The text itself, with [`SPACE`] for a space. A token such as `<0x0A>` is that one byte.
    SentencePiece,
}

/// The bytes and the role of every token. Far smaller than the encoder, and enough for generating.
#[derive(Debug, Default)]
pub struct Vocabulary {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    kinds: Vec<Kind>,
    stops: Vec<u32>,
    /// These end a reply too, but a model need never say them.
    spare_stops: Vec<u32>,
}

impl Vocabulary {
    /// Takes the tokens in the order of their ids, and the ids that the model names as stop tokens.
    pub fn new<S: AsRef<str>>(
        tokens: impl Iterator<Item = (S, Kind)>,
        alphabet: Alphabet,
        stops: impl IntoIterator<Item = u32>,
    ) -> Result<Self> {
        let mut all = Self { stops: stops.into_iter().collect(), ..Self::default() };
        let (byte_level, mut named) = (byte_level_letters(), NamedStops::default());
        for ((token, kind), id) in tokens.zip(0..) {
            let token = token.as_ref();
            match (kind, alphabet) {
                (Kind::Text, Alphabet::ByteLevel) => {
                    for letter in token.chars() {
                        match byte_level.get(letter as usize) {
                            Some(&Some(byte)) => all.bytes.push(byte),
                            _ => all.bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
                        }
                    }
                }
                (Kind::Text, Alphabet::SentencePiece) => match spelled_byte(token) {
                    Some(byte) => all.bytes.push(byte),
                    None => all.bytes.extend(token.replace(SPACE, " ").bytes()),
                },
                _ => all.bytes.extend(token.bytes()),
            }
            all.ends.push(all.bytes.len());
            all.kinds.push(kind);
            if kind != Kind::Unused {
                named.see(token, id);
            }
        }
        for id in named.turn_ends() {
            if all.kind(id) == Kind::Text { &mut all.spare_stops } else { &mut all.stops }.push(id);
        }
        all.spare_stops.extend(named.borders());
        all.stops.sort_unstable();
        all.stops.dedup();
        all.stops.iter().try_for_each(|&id| all.check(id, "stop token"))?;
        Ok(all)
    }

    /// Lets more tokens end a reply, without expecting the model to say them.
    pub fn also_stop_at(&mut self, ids: impl IntoIterator<Item = u32>) {
        self.spare_stops.extend(ids);
    }

    /// Refuses an id, named `what` by the model's metadata, that is not in the vocabulary.
    pub fn check(&self, id: u32, what: &str) -> Result<()> {
        let size = self.size();
        ensure!((id as usize) < size, "the {what} {id} is outside the {size} tokens");
        Ok(())
    }

    /// The number of tokens.
    pub fn size(&self) -> usize {
        self.kinds.len()
    }

    /// Every id, in order.
    pub fn ids(&self) -> std::ops::Range<u32> {
        0..self.size() as u32
    }

    /// The role of a token.
    pub fn kind(&self, id: u32) -> Kind {
        self.kinds[id as usize]
    }

    /// The bytes of a token, which may be part of a character.
    pub fn bytes(&self, id: u32) -> &[u8] {
        let id = id as usize;
        &self.bytes[id.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[id]]
    }

    /// A token in quotes, on one line.
    pub fn show(&self, id: u32) -> String {
        match std::str::from_utf8(self.bytes(id)) {
            Ok(text) => format!("{text:?}"),
            Err(_) => format!("\"{}\"", self.bytes(id).escape_ascii()),
        }
    }

    /// The tokens with which the model is meant to end its turn.
    pub fn stops(&self) -> &[u32] {
        &self.stops
    }

    /// Whether a reply ends at a token: one of [`Vocabulary::stops`], or a marker such as padding.
    pub fn is_stop(&self, id: u32) -> bool {
        self.stops.contains(&id) || self.spare_stops.contains(&id)
    }

    /// Whether a token is a marker or a single byte. With these, a subset can still end a turn and
    /// spell any text.
    pub fn is_essential(&self, id: u32) -> bool {
        match self.kind(id) {
            Kind::Added | Kind::Control => true,
            Kind::Text if self.bytes(id).len() == 1 => true,
            Kind::Text | Kind::Unused => self.stops.contains(&id),
        }
    }
}

/// The byte behind each letter of GPT-2's byte-level alphabet: a visible Latin-1 character stands
/// for itself, and the other bytes follow in order from U+0100.
fn byte_level_letters() -> Vec<Option<u8>> {
    let visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let latin1 = (0..=255).map(|byte| Some(byte).filter(visible));
    latin1.chain((0..=255).filter(|byte| !visible(byte)).map(Some)).collect()
}

/// The byte that a SentencePiece token such as `<0x0A>` stands for.
fn spelled_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Turns tokens into text as they come, holding back a character until its last byte arrives.
#[derive(Debug, Default)]
pub struct TextStream {
    pending: Vec<u8>,
}

impl TextStream {
    /// The text that this token completes.
    pub fn push(&mut self, vocabulary: &Vocabulary, id: u32) -> String {
        if matches!(vocabulary.kind(id), Kind::Text | Kind::Added) {
            self.pending.extend(vocabulary.bytes(id));
        }
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let held =
            self.pending.split_off(self.pending.len() - if unfinished { tail.len() } else { 0 });
        std::mem::replace(self, Self { pending: held }).finish()
    }

    /// What is still held back, as a replacement character.
    pub fn finish(self) -> String {
        String::from_utf8_lossy(&self.pending).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vocabulary() -> Vocabulary {
        let tokens = [
            ("Ġcaf", Kind::Text),
            ("Ã", Kind::Text),
            ("©Ċ", Kind::Text),
            ("<|im_end|>", Kind::Control),
            ("<é>", Kind::Added),
            ("[PAD5]", Kind::Unused),
        ];
        Vocabulary::new(tokens.into_iter(), Alphabet::ByteLevel, []).unwrap()
    }

    #[test]
    fn a_character_split_between_tokens_is_streamed_whole() {
        let (vocabulary, mut stream) = (vocabulary(), TextStream::default());
        let pieces = [0, 1, 2, 3, 4, 5, 1, 0, 1].map(|id| stream.push(&vocabulary, id));
        assert_eq!(pieces, [" caf", "", "é\n", "", "<é>", "", "", "\u{fffd} caf", ""]);
        assert_eq!(stream.finish(), "\u{fffd}");
    }

    #[test]
    fn a_name_ends_a_reply_unless_its_neighbours_give_it_another_meaning() {
        let ends = |tokens: &[(&str, Kind)]| {
            let all = Vocabulary::new(tokens.iter().copied(), Alphabet::ByteLevel, []).unwrap();
            (all.stops().to_vec(), Vec::from_iter(all.ids().filter(|&id| all.is_stop(id))))
        };
        let control = |name| (name, Kind::Control);
        let tokens =
            [("<|end|>", Kind::Added), ("</s>", Kind::Text), control("<fim_pad>"), control("<s>")];
        assert_eq!(ends(&tokens), (vec![0], vec![0, 1, 2]));
        assert_eq!(ends(&["<|end|>", "<|return|>", "<|call|>"].map(control)).1, [1, 2]);
        assert_eq!(ends(&["</s>", "<|tool_response>"].map(control)).1, [1]);
    }

    #[test]
    fn markers_and_bytes_are_essential_and_turn_ends_are_found_by_name() {
        let vocabulary = vocabulary();
        let essential: Vec<u32> =
            vocabulary.ids().filter(|&id| vocabulary.is_essential(id)).collect();
        assert_eq!(essential, [1, 3, 4]);
        assert_eq!(vocabulary.stops(), [3]);
        assert_eq!(vocabulary.show(1), r#""\xc3""#);
    }
}
