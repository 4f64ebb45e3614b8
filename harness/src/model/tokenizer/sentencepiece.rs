//! Text to token ids by a GGUF file's SentencePiece vocabulary, with the ids that llama.cpp gives.
//!
//! 1. Markers that are spelled out in the text, such as `</s>`, become their tokens, the longest first.
//! 2. Each stretch of text between them gets a space in front, and every space is written `▁`.
//! 3. A stretch starts as single characters. The two neighbours that together make the token with the
//!    highest score are joined, the leftmost among equals, until no two make a token.
//! 4. A character that is no token becomes a token for each of its bytes, such as `<0xE4>`.
//!
//! The `tokenizers` crate has no such model: its BPE ranks a list of merges, which these files lack, and
//! so cannot break ties between equal scores by position.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};

use anyhow::{Context, Result};

use super::Emit;
use super::vocabulary::SPACE;

/// A word is cut after this many bytes in any case, to bound the memory for joining its characters.
const MAX_WORD_BYTES: usize = 1 << 16;
/// Ids are handed on once there are this many.
const BATCH: usize = 1 << 12;

/// One token of the vocabulary.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    pub spelling: &'a str,
    pub score: f32,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It arises by joining characters.
    Text,
    /// It is matched whole, before anything is joined.
    Marker,
    /// The same, and the white space that follows it is dropped.
    TrimmingMarker,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    id: u32,
    /// How many tokens have a lower score.
    rank: usize,
    role: Role,
}

#[derive(Debug)]
pub struct SentencePiece {
    entries: HashMap<String, Entry>,
    /// The lengths of the markers, from the longest down, and the characters that markers start with.
    marker_lengths: Vec<usize>,
    marker_starts: HashSet<char>,
    /// Every two characters that are neighbours in some token. No token can span any other two, so the
    /// text is cut there into *words*, which are encoded one by one.
    neighbours: HashSet<(char, char)>,
    /// Whether step 2 puts its space in front.
    adds_space: bool,
}

/// The ids so far, and the role of the last. The start of a text counts as following a marker.
struct Output {
    ids: Vec<u32>,
    after: Role,
}

/// Makes a space and its spelling in tokens the same character.
fn escaped(letter: char) -> char {
    if letter == ' ' { SPACE } else { letter }
}

impl SentencePiece {
    /// Takes the tokens in the order of their ids.
    pub fn new(pieces: &[Piece<'_>], adds_space: bool) -> Self {
        let mut scores = Vec::from_iter(pieces.iter().map(|piece| piece.score));
        scores.sort_by(f32::total_cmp);
        let (mut entries, mut neighbours) = (HashMap::new(), HashSet::new());
        let (mut lengths, mut marker_starts) = (BTreeSet::new(), HashSet::new());
        for (&Piece { spelling, score, role }, id) in pieces.iter().zip(0..) {
            let rank = scores.partition_point(|&other| other < score);
            entries.insert(spelling.to_owned(), Entry { id, rank, role });
            let letters = spelling.chars().map(escaped);
            neighbours.extend(letters.clone().zip(letters.skip(1)));
            if let Some(first) = spelling.chars().next().filter(|_| role != Role::Text) {
                lengths.insert(spelling.len());
                marker_starts.insert(first);
            }
        }
        let marker_lengths = lengths.into_iter().rev().collect();
        Self { entries, marker_lengths, marker_starts, neighbours, adds_space }
    }

    /// Gives `emit` the ids of a text, in one call or more.
    pub fn encode(&self, mut text: &str, emit: Emit<'_>) -> Result<()> {
        let mut output = Output { ids: Vec::new(), after: Role::Marker };
        while !text.is_empty() {
            let word;
            (word, text) = text.split_at(self.first_word_len(text));
            self.add_word(word, &mut output)?;
            if output.ids.len() >= BATCH {
                emit(&output.ids)?;
                output.ids.clear();
            }
        }
        emit(&output.ids)
    }

    fn first_word_len(&self, text: &str) -> usize {
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let end = pairs.find(|&(before, (at, after))| {
            at >= MAX_WORD_BYTES || !self.neighbours.contains(&(escaped(before), escaped(after)))
        });
        end.map_or(text.len(), |(_, (at, _))| at)
    }

    fn add_word(&self, word: &str, output: &mut Output) -> Result<()> {
        let mut done = 0;
        for (start, (end, marker)) in self.markers_in(word) {
            self.add_text(&word[done..start], output)?;
            output.ids.push(marker.id);
            (output.after, done) = (marker.role, end);
        }
        self.add_text(&word[done..], output)
    }

    /// Step 1: the start of each marker in a word, with its end and its entry.
    fn markers_in(&self, word: &str) -> BTreeMap<usize, (usize, Entry)> {
        let starts = word.char_indices().filter(|(_, letter)| self.marker_starts.contains(letter));
        let starts = Vec::from_iter(starts.map(|(start, _)| start));
        let mut found = BTreeMap::new();
        for &len in &self.marker_lengths {
            for (start, end) in starts.iter().map(|&start| (start, start + len)) {
                let entry = word.get(start..end).and_then(|spelling| self.entries.get(spelling));
                let Some(&marker) = entry.filter(|entry| entry.role != Role::Text) else {
                    continue;
                };
                if found.range(..end).next_back().is_none_or(|(_, &(taken, _))| taken <= start) {
                    found.insert(start, (end, marker));
                }
            }
        }
        found
    }

    /// Steps 2 to 4, for part of a word that has no marker.
    fn add_text(&self, mut text: &str, output: &mut Output) -> Result<()> {
        if output.after == Role::TrimmingMarker {
            text = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
        }
        if text.is_empty() {
            return Ok(());
        }
        let space = (self.adds_space && output.after != Role::Text).then_some(SPACE);
        let text = String::from_iter(space.into_iter().chain(text.chars().map(escaped)));
        output.after = Role::Text;

        let (ends, mut start) = (self.join(&text), 0);
        while let Some(&Some(end)) = ends.get(start) {
            let symbol = &text[start..end];
            match self.entries.get(symbol) {
                Some(entry) => output.ids.push(entry.id),
                None => {
                    for byte in symbol.bytes() {
                        let entry = self.entries.get(&format!("<0x{byte:02X}>"));
                        let lacking = || format!("the vocabulary has no token for {symbol:?}");
                        output.ids.push(entry.with_context(lacking)?.id);
                    }
                }
            }
            start = end;
        }
        Ok(())
    }

    /// Step 3. For each byte of `text` at which a symbol starts, it gives where that symbol ends.
    fn join(&self, text: &str) -> Vec<Option<usize>> {
        // `starts` is the other direction: for each byte at which a symbol ends, where that one starts.
        let (mut ends, mut starts) = (vec![None; text.len() + 1], vec![None; text.len() + 1]);
        for (start, letter) in text.char_indices() {
            let end = start + letter.len_utf8();
            (ends[start], starts[end]) = (Some(end), Some(start));
        }
        // The token that the symbols on either side of `middle` would make, ordered as they are joined.
        let pair = |starts: &[Option<usize>], ends: &[Option<usize>], middle: usize| {
            let (start, end) = (starts[middle]?, ends[middle]?);
            Some((self.entries.get(&text[start..end])?.rank, Reverse(start), middle, end))
        };
        let mut queue =
            BinaryHeap::from_iter((1..text.len()).filter_map(|at| pair(&starts, &ends, at)));
        while let Some((_, Reverse(start), middle, end)) = queue.pop() {
            // One of the two may have been joined to another since this pair was queued.
            if (starts[middle], ends[middle]) == (Some(start), Some(end)) {
                (starts[middle], ends[middle]) = (None, None);
                (ends[start], starts[end]) = (Some(end), Some(start));
                queue.extend([start, end].into_iter().filter_map(|at| pair(&starts, &ends, at)));
            }
        }
        ends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECES: [(&str, f32, Role); 19] = [
        ("<s>", 0.0, Role::Marker),
        ("<u>", 0.0, Role::TrimmingMarker),
        ("s>ab", 0.0, Role::Marker),
        ("<0xC3>", 0.0, Role::Text),
        ("<0xA9>", 0.0, Role::Text),
        ("<0x0A>", 0.0, Role::Text),
        ("bc", -1.0, Role::Text),
        ("ab", -2.0, Role::Text),
        ("ca", -2.0, Role::Text),
        ("▁a", -3.0, Role::Text),
        ("▁abc", -4.0, Role::Text),
        ("▁▁", -1e9, Role::Text),
        ("▁▁▁", -1e9, Role::Text),
        ("▁", -5.0, Role::Text),
        ("a", -6.0, Role::Text),
        ("b", -7.0, Role::Text),
        ("c", -8.0, Role::Text),
        ("<", -9.0, Role::Text),
        ("", 0.0, Role::Marker),
    ];

    /// The spellings of the tokens, with a bar between them.
    fn cut(text: &str, adds_space: bool) -> Result<String> {
        let pieces = PIECES.map(|(spelling, score, role)| Piece { spelling, score, role });
        let mut spellings = Vec::new();
        SentencePiece::new(&pieces, adds_space).encode(text, &mut |ids| {
            spellings.extend(ids.iter().map(|&id| PIECES[id as usize].0));
            Ok(())
        })?;
        Ok(spellings.join("|"))
    }

    #[test]
    fn the_highest_score_joins_first_and_the_leftmost_among_equals() {
        for (text, expected) in
            [("abc", "a|bc"), ("cab", "ca|b"), (" abc ab", "▁abc|▁|ab"), ("     ", "▁▁▁|▁▁")]
        {
            assert_eq!(cut(text, false).unwrap(), expected);
        }
    }

    #[test]
    fn a_space_goes_before_the_text_and_after_each_marker() {
        for (text, expected) in [
            ("", ""),
            ("a\na", "▁a|<0x0A>|a"),
            ("<s><s>a<s> a", "<s>|<s>|▁a|<s>|▁|▁a"),
            ("<u> \n a<u> ", "<u>|▁a|<u>"),
            // The longer of two markers that overlap wins, though it starts later.
            ("<s>abc", "▁|<|s>ab|▁|c"),
        ] {
            assert_eq!(cut(text, true).unwrap(), expected);
        }
    }

    #[test]
    fn a_character_without_a_token_is_spelled_in_bytes_or_named() {
        assert_eq!(cut("aéa", false).unwrap(), "a|<0xC3>|<0xA9>|a");
        assert_eq!(
            cut("aüa", false).unwrap_err().to_string(),
            "the vocabulary has no token for \"ü\""
        );
    }

    #[test]
    fn a_long_text_gives_the_ids_of_its_words() {
        assert_eq!(cut(&" abc".repeat(20_000), false).unwrap(), vec!["▁abc"; 20_000].join("|"));
    }
}
