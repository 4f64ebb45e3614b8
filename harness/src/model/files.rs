//! The files of a model in a folder or on the Hub, and the values in those that are JSON.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::io::text::read_text;

/// Where a model's files come from.
pub(super) trait Files {
    /// The path of a file that the model may lack.
    fn optional(&self, file: &str) -> Result<Option<PathBuf>>;

    /// The path of a file that it must have.
    fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.with_context(|| format!("the model has no {file}"))
    }
}

impl Files for &Path {
    fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        Ok(Some(self.join(file)).filter(|path| path.exists()))
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("cannot parse {}", path.display()))
}

/// The value of `key`, unless it is absent or null. One of the wrong type is an error, never a default.
pub(super) fn typed<T: DeserializeOwned>(json: &Value, key: &str) -> Result<Option<T>> {
    ensure!(json.is_object() || json.is_null(), "{key} must be in an object, not in {json}");
    Option::deserialize(&json[key]).with_context(|| format!("{key} has an unsupported value"))
}
