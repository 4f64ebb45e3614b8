//! The tokenizer of a model as `transformers` saves it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::bpe::Bpe;
use super::{ChatTemplate, Encoder, Tokenizer, Vocabulary};
use crate::io::text::read_text;
use crate::model::files::{Files, read_json, typed};

const SETTINGS: &str = "tokenizer_config.json";
const GENERATION: &str = "generation_config.json";
const TEMPLATE_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a text, or an object whose content is one")]
enum Spelling {
    Bare(String),
    Object { content: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be an id or a list of ids")]
enum Ids {
    One(i64),
    Many(Vec<i64>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a text, or a list of templates with names")]
enum Templates {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl Tokenizer {
    /// `config` is the model's `config.json`, and `size` the rows of its embedding.
    pub(in crate::model) fn from_folder(
        files: &dyn Files,
        config: &Value,
        size: usize,
    ) -> Result<Self> {
        let optional_json =
            |file| files.optional(file)?.map_or(Ok(Value::Null), |path| read_json(&path));
        let encoder = Bpe::from_json(&read_text(&files.required("tokenizer.json")?)?)
            .context("tokenizer.json")?;
        let (settings, generation) = (optional_json(SETTINGS)?, optional_json(GENERATION)?);
        let spelling = |key| {
            let found = typed(&settings, key).context(SETTINGS)?;
            anyhow::Ok(
                found.map(|(Spelling::Bare(content) | Spelling::Object { content })| content),
            )
        };
        let (bos_token, eos_token) = (spelling("bos_token")?, spelling("eos_token")?);
        let id = |token: &Option<String>| encoder.id(token.as_ref()?);

        let mut stops = Vec::from_iter(id(&eos_token));
        stops.extend(stop_ids(config).context("config.json")?);
        stops.extend(stop_ids(&generation).context(GENERATION)?);
        let vocabulary = Vocabulary::new(encoder.tokens(size)?, encoder.alphabet, stops)?;

        let first_token = match typed(&settings, "add_bos_token").context(SETTINGS)? {
            Some(true) => id(&bos_token),
            Some(false) => None,
            None => encoder.first_token,
        };
        first_token.map_or(Ok(()), |id| vocabulary.check(id, "BOS token"))?;

        let mut tokens = Vec::new();
        for name in TEMPLATE_TOKENS {
            tokens.extend(spelling(name)?.map(|spelling| (name, spelling)));
        }
        let template = template(files, &settings)?.map(|source| ChatTemplate { source, tokens });
        Ok(Self { encoder: Encoder::Bpe(encoder.into()), vocabulary, first_token, template })
    }
}

/// Some files write -1 for no token.
fn stop_ids(json: &Value) -> Result<Vec<u32>> {
    let ids = match typed(json, "eos_token_id")? {
        None => Vec::new(),
        Some(Ids::One(id)) => vec![id],
        Some(Ids::Many(ids)) => ids,
    };
    let narrow = |id: i64| id.try_into().with_context(|| format!("eos_token_id {id} is too large"));
    ids.into_iter().filter(|&id| id >= 0).map(narrow).collect()
}

/// As in `transformers`, the template's own file overrides the settings.
fn template(files: &dyn Files, settings: &Value) -> Result<Option<String>> {
    if let Some(path) = files.optional("chat_template.jinja")? {
        return read_text(&path).map(Some);
    }
    Ok(match typed(settings, "chat_template").context(SETTINGS)? {
        None => None,
        Some(Templates::One(source)) => Some(source),
        Some(Templates::Named(all)) => {
            all.into_iter().find(|named| named.name == "default").map(|named| named.template)
        }
    })
}
