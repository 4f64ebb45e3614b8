//! Typed reading of a GGUF file's metadata.

use anyhow::{Context, Result};

use crate::gguf::{Gguf, Value};

/// The metadata under one prefix. A key of the wrong type is an error, never a default.
pub(super) struct Keys<'a> {
    pub gguf: &'a Gguf,
    pub prefix: &'a str,
}

impl<'a> Keys<'a> {
    pub fn optional<T>(&self, key: &str, convert: fn(Value<'a>) -> Option<T>) -> Result<Option<T>> {
        let key = format!("{}.{key}", self.prefix);
        let convert =
            |value| convert(value).with_context(|| format!("{key} has an unsupported value"));
        self.gguf.get(&key).map(convert).transpose()
    }

    pub fn required<T>(&self, key: &str, convert: fn(Value<'a>) -> Option<T>) -> Result<T> {
        self.optional(key, convert)?.with_context(|| format!("{}.{key} is missing", self.prefix))
    }
}

pub(super) fn integer<T: TryFrom<u64>>(value: Value<'_>) -> Option<T> {
    value.as_u64()?.try_into().ok()
}
