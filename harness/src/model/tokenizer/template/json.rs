//! The `tojson` of `transformers`, which is Python's `json.dumps`. Jinja's own escapes HTML and takes
//! none of its options.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::invalid;

pub fn tojson(
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let is_set = |value: Option<Value>| value.is_some_and(|value| value.is_true());
    let indent = match option("indent")? {
        Some(text) if text.kind() == ValueKind::String => Some(text.to_string()),
        Some(width) => Some(" ".repeat(i64::try_from(width)?.try_into().unwrap_or(0))),
        None => None,
    };
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => given.try_into().map_err(|_| invalid("tojson takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let mut writer = Writer {
        text: String::new(),
        ensure_ascii: is_set(ensure_ascii.or(option("ensure_ascii")?)),
        sort_keys: is_set(option("sort_keys")?),
        indent,
        separators,
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.text)
}

struct Writer {
    text: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    /// Between items, and after a key.
    separators: [String; 2],
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.items(value, depth)?,
            _ => self.text += &scalar(value)?,
        }
        Ok(())
    }

    fn items(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let (is_map, mut items) =
            (value.kind() == ValueKind::Map, Vec::from_iter(value.try_iter()?));
        if is_map && self.sort_keys {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text += &self.separators[0];
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(&item.as_str().map_or_else(|| scalar(item), |key| Ok(key.into()))?);
                self.text += &self.separators[1];
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text += &indent.repeat(depth);
        }
    }

    fn string(&mut self, text: &str) {
        for letter in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && letter > '~' {
                let units = &mut [0; 2];
                self.text
                    .extend(letter.encode_utf16(units).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(letter);
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    Ok(match value.kind() {
        ValueKind::None | ValueKind::Undefined => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number => value.to_string(),
        other => return Err(invalid(format!("tojson cannot write a {other}"))),
    })
}
