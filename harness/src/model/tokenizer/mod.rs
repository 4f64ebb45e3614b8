//! Prompts to tokens: the encoder, the BOS token and the chat template.

mod encoder;
mod folder;
mod gguf;
mod vocabulary;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, context};

use crate::io::output::warn;
use encoder::Encoder;
pub use vocabulary::{Kind, TextStream, Vocabulary};

/// Bounds the work of a template, which is a program. Real ones take a few hundred steps.
const TEMPLATE_STEPS: u64 = 1_000_000;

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
        let mut ids = self.encoder.encode(text)?;
        // Many templates spell the first token out themselves.
        if let Some(first) = self.first_token.filter(|first| ids.first() != Some(first)) {
            ids.insert(0, first);
        }
        Ok(ids)
    }

    /// The tokens of a chat in which the user has said `message` and the model is to answer.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>> {
        let template = self.template.as_ref();
        let template = template.context("the model has no chat template; use --raw")?;
        self.encode(&template.render(message).context("the chat template failed; --raw skips it")?)
    }

    /// Warns of bytes in `text` that have no token. Some vocabularies lack a few control bytes, and
    /// BPE leaves those out.
    pub fn warn_of_lost_bytes(&self, text: &str) {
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

/// A Jinja chat template, and the spellings of the tokens that it may refer to.
#[derive(Debug)]
pub struct ChatTemplate {
    source: String,
    bos_token: String,
    eos_token: String,
}

impl ChatTemplate {
    /// Renders with the settings and helpers that `transformers` gives a template.
    fn render(&self, message: &str) -> Result<String, Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(TEMPLATE_STEPS));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |reason: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, reason))
        });
        // `strftime_now` stays undefined: with today's date in it, a prompt would not be repeatable.
        let variables = context! {
            messages => vec![context! { role => "user", content => message }],
            add_generation_prompt => true,
            bos_token => self.bos_token.as_str(),
            eos_token => self.eos_token.as_str(),
        };
        jinja.render_str(&self.source, variables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String, Error> {
        ChatTemplate { source: source.into(), bos_token: "<s>".into(), eos_token: "</s>".into() }
            .render(" a <b> {{ c }} ")
    }

    #[test]
    fn templates_may_use_what_python_jinja_offers() {
        let source = "{{ bos_token }}{% set state = namespace(turns=0) %}
            {% macro quote(text) %}{{ text.strip() | tojson }}{% endmacro %}
            {% for message in messages[::-1] %}
                {% if tools or message.role.startswith('tool') %}{% continue %}{% endif %}
                {% set state.turns = state.turns + 1 %}
                {{- quote(message.role) + message['content'] + eos_token }}
            {% endfor %}
            {% if add_generation_prompt and enable_thinking is not defined %}
                {{- state.turns }}{% endif %}";
        assert_eq!(render(source).unwrap(), "<s>\"user\" a <b> {{ c }} </s>\n1");
    }

    #[test]
    fn a_template_that_objects_or_never_ends_is_an_error() {
        let error = render("{{ raise_exception('needs a system turn') }}").unwrap_err();
        assert!(error.to_string().contains("needs a system turn"));
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert_eq!(render(endless).unwrap_err().kind(), ErrorKind::OutOfFuel);
    }
}
