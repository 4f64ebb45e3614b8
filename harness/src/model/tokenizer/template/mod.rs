//! Chat templates, with the settings and helpers that `transformers` gives them.

mod json;
mod limits;

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};

pub use limits::Allocator;

const FAILED: &str = "the chat template failed; --raw skips it";
/// Bounds the work of a template, which is a program. Real ones take a few hundred steps.
const STEPS: u64 = 1_000_000;
/// What a template may write beside four copies of the message. Real ones add up to 10 kB.
const ADDED_BYTES: usize = 1 << 20;

/// A Jinja chat template.
#[derive(Debug)]
pub struct ChatTemplate {
    pub(super) source: String,
    /// The spellings that it may refer to, by names such as `bos_token`.
    pub(super) tokens: Vec<(&'static str, String)>,
}

impl ChatTemplate {
    /// The text of a chat in which the user has said `message` and the model is to answer.
    pub(super) fn render(&self, message: &str) -> Result<String> {
        let render = || {
            let text = limits::confined(|| self.run(message))??;
            let most = ADDED_BYTES + 4 * message.len();
            ensure!(text.len() <= most, "it writes {} bytes; the limit is {most}", text.len());
            Ok(text)
        };
        render().context(FAILED)
    }

    fn run(&self, message: &str) -> Result<String, Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(STEPS));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_filter("tojson", json::tojson);
        // As in Python: none is no list, and texts and maps are sequences.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
        jinja.add_function("strftime_now", strftime_now);
        jinja.add_function("raise_exception", |reason: String| Err::<String, _>(invalid(reason)));
        // Templates add these to other text without asking whether the model has them.
        jinja.add_global("bos_token", "");
        jinja.add_global("eos_token", "");
        for (name, spelling) in &self.tokens {
            jinja.add_global(*name, spelling.as_str());
        }
        let variables = context! {
            messages => vec![context! { role => "user", content => message }],
            add_generation_prompt => true,
            tools => Value::from(()),
            documents => Value::from(()),
        };
        jinja.render_str(&without_generation_tags(&self.source), variables)
    }
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

/// `{% generation %}` marks the model's words for training, and is otherwise a plain block.
fn without_generation_tags(source: &str) -> String {
    let rename = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" | "endgeneration" => piece.replacen("generation", "with", 1),
            _ => piece.to_owned(),
        }
    };
    source.split_inclusive("{%").map(rename).collect()
}

/// It is always the start of 26 July 2024, the day that Llama 3's templates assume without a clock:
/// with today's date in it, a prompt would not be repeatable.
fn strftime_now(format: &str) -> Result<String, Error> {
    let (mut text, mut letters) = (String::new(), format.chars());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            text.push(letter);
            continue;
        }
        let is_unpadded = letters.as_str().starts_with('-');
        let field = match letters.nth(is_unpadded.into()) {
            Some('Y') => "2024",
            Some('y') => "24",
            Some('m') => "07",
            Some('B') => "July",
            Some('b' | 'h') => "Jul",
            Some('d' | 'e') => "26",
            Some('j') => "208",
            Some('A') => "Friday",
            Some('a') => "Fri",
            Some('u' | 'w') => "5",
            Some('H' | 'M' | 'S') => "00",
            Some('I') => "12",
            Some('p') => "AM",
            Some('F') => "2024-07-26",
            Some('D' | 'x') => "07/26/24",
            Some('T' | 'X') => "00:00:00",
            Some('R') => "00:00",
            Some('c') => "Fri Jul 26 00:00:00 2024",
            Some('z' | 'Z') => "",
            Some('%') => "%",
            _ => return Err(invalid(format!("strftime_now does not know the format {format:?}"))),
        };
        text += field.strip_prefix('0').filter(|_| is_unpadded).unwrap_or(field);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String> {
        let tokens = vec![("bos_token", "<s>".into()), ("eos_token", "</s>".into())];
        ChatTemplate { source: source.into(), tokens }.render(" a <b> {{ c }} ")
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
    fn templates_may_use_what_transformers_adds() {
        for (source, expected) in [
            ("a {%- generation -%} generation {% endgeneration %}b", "ageneration b"),
            ("{{ {'a': '<é>'} | tojson(ensure_ascii=False) }}", r#"{"a": "<é>"}"#),
            ("{{ 'é🍮\\n' | tojson(ensure_ascii=True) }}", r#""\u00e9\ud83c\udf6e\n""#),
            ("{{ {'b': [1, 2.0], 3: none} | tojson }}", r#"{"b": [1, 2.0], "3": null}"#),
            (
                "{{ {'b': true, 'a': 1} | tojson(separators=(',', ':'), sort_keys=true) }}",
                r#"{"a":1,"b":true}"#,
            ),
            ("{{ [{'a': []}, 1] | tojson(indent=1) }}", "[\n {\n  \"a\": []\n },\n 1\n]"),
            ("{{ strftime_now('%d %b %Y, %A %-m/%m') }}", "26 Jul 2024, Friday 7/07"),
            ("{{ 'a' if tools is not iterable and 'b' is sequence and 1 is not sequence }}", "a"),
            ("{{ 'none' if tools is none and documents is none }}", "none"),
        ] {
            assert_eq!(render(source).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn a_template_that_objects_or_never_ends_is_an_error() {
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for (source, cause) in [
            ("{{ raise_exception('needs a system turn') }}", "needs a system turn"),
            (endless, "ran out of fuel"),
            ("{{ 'a' * 2000000 }}", "it writes 2000000 bytes"),
        ] {
            let message = format!("{:#}", render(source).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
