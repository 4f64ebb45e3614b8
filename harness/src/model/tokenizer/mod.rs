//! Prompts to tokens: the encoder, the BOS token and the chat template.

mod bpe;
mod family;
mod folder;
mod gguf;
mod panics;
mod sentencepiece;
mod stops;
mod template;
mod vocabulary;

use anyhow::{Context, Result};

use crate::io::output::warn;
use bpe::Bpe;
use sentencepiece::SentencePiece;
pub use template::Allocator as TemplateAllocator;
use template::ChatTemplate;
pub use vocabulary::{Kind, TextStream, Vocabulary};

/// Takes a text's ids, some at a time.
type Emit<'a> = &'a mut dyn FnMut(&[u32]) -> Result<()>;

#[derive(Debug)]
enum Encoder {
    Bpe(Box<Bpe>),
    SentencePiece(Box<SentencePiece>),
}

/// Everything that a model file says about text.
#[derive(Debug)]
pub struct Tokenizer {
    encoder: Encoder,
    /// What each id stands for.
    pub vocabulary: Vocabulary,
    /// The token that starts every sequence, if the model has one.
    pub first_token: Option<u32>,
    /// How the model's chats are laid out, if it was tuned for them.
    pub template: Option<ChatTemplate>,
}

impl Tokenizer {
    /// The tokens of a sequence that holds just this text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        self.encode_pieces(text, |ids| {
            all.try_reserve(ids.len()).context("there is no memory for the text's tokens")?;
            all.extend(ids);
            Ok(())
        })?;
        Ok(all)
    }

    /// Gives the same tokens to `emit` some thousands at a time, in bounded memory.
    pub fn encode_pieces(
        &self,
        text: &str,
        mut emit: impl FnMut(&[u32]) -> Result<()>,
    ) -> Result<()> {
        let mut first = self.first_token;
        let emit: Emit<'_> = &mut |ids| {
            // Many templates spell the first token out themselves.
            emit(first.take().filter(|first| ids.first() != Some(first)).as_slice())?;
            emit(ids)
        };
        match &self.encoder {
            Encoder::Bpe(encoder) => encoder.encode(text, emit),
            Encoder::SentencePiece(encoder) => encoder.encode(text, emit),
        }
    }

    /// The tokens of a chat in which the user has said `message` and the model is to answer.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>> {
        let template = self.template.as_ref();
        let template = template.context("the model has no chat template; use --raw")?;
        self.encode(&template.render(message)?)
    }

    /// Warns of bytes in `text` that have no token. Some vocabularies lack a few control bytes, and
    /// BPE leaves those out.
    pub fn warn_of_lost_bytes(&self, text: &str) {
        // There a character can have a token though its bytes have none, and a loss is an error.
        if matches!(self.encoder, Encoder::SentencePiece(_)) {
            return;
        }
        let mut has_token = [false; 256];
        for id in self.vocabulary.ids().filter(|&id| self.vocabulary.kind(id) == Kind::Text) {
            if let &[byte] = self.vocabulary.bytes(id) {
                has_token[usize::from(byte)] = true;
            }
        }
        let mut lost = text.bytes().filter(|&byte| !has_token[usize::from(byte)]);
        if let Some(first) = lost.next() {
            let count = 1 + lost.count();
            warn(format!("left out {count} bytes that have no token, the first {first:#04x}"));
        }
    }
}
