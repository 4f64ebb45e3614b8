//! What a model keeps between tokens, sized as llama.cpp allocates it for one sequence with its default
//! settings: flash attention, batches of 512, and no `--swa-full`.

use std::num::Saturating;

use anyhow::{Result, ensure};

use super::architectures::{
    self, Compression, Indexer, Layers, Pattern, Recurrence, Rules, State, Window,
};
use super::numbers::{Count, MAX_LAYERS, Number, Numbers};
use crate::gguf::Value;
use crate::model::config::Architecture;

/// llama.cpp rounds the rows of every cache up to a multiple of this.
const PADDING: u64 = 256;
/// A window's cache also has room for the batch that is being added.
const BATCH: u64 = 512;
const ONE: Count = Saturating(1);
const TWO: Count = Saturating(2);

/// A model's caches, whose size follows the context, and its recurrent state, whose size does not.
#[derive(Debug, Default)]
pub struct Caches {
    /// The values in a row of each cache, and which tokens have a row.
    caches: Vec<(Count, Span)>,
    /// Whether rows are rounded up to [`PADDING`]. `lowbit run` takes only what it needs.
    is_padded: bool,
    /// The floats of the state, in all layers.
    pub state_values: Count,
    /// Whether llama.cpp's rules for the architecture are unknown, so that the sizes are a guess.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug)]
enum Span {
    Context,
    /// The latest tokens, up to this many.
    Window(u64),
    /// One row for every so many tokens.
    Pooled(u64),
}

impl Caches {
    /// The cache of `lowbit run`, to which each token adds this many values.
    pub fn plain(values: Count) -> Self {
        Self { caches: vec![(values, Span::Context)], ..Self::default() }
    }

    /// The values in all caches, for a context of this many tokens.
    pub fn values(&self, context: u64) -> Count {
        let padding = if self.is_padded { PADDING } else { 1 };
        let padded = |rows: u64| rows.div_ceil(padding).saturating_mul(padding);
        let rows = |span| match span {
            Span::Context => padded(context),
            Span::Window(tokens) => padded(context.min(tokens.saturating_add(BATCH))),
            Span::Pooled(tokens) => padded(padded(context).div_ceil(tokens)),
        };
        let add = |sum: Count, &(width, span): &(Count, Span)| sum + width * Saturating(rows(span));
        self.caches.iter().fold(Saturating(0), add)
    }

    pub(super) fn of(numbers: &Numbers<'_>) -> Result<Self> {
        let (architecture, all) =
            (numbers.0.prefix, numbers.0.required("block_count", Value::as_u64)?);
        let drafts = numbers.largest("nextn_predict_layers")?.0;
        let (all, main) = (layer_count(all)?, all.saturating_sub(drafts) as usize);
        let known = architectures::rules(architecture, main);
        let has_interval = numbers.largest("full_attention_interval")?.0 > 0;
        let rules = known.unwrap_or(architectures::guess(has_interval));
        let model = Model { numbers, rules, all, main, heads: Heads::of(numbers)? };

        let is_padded = known.is_some() && architecture.parse::<Architecture>().is_err();
        let mut found = Self { is_padded, is_guess: known.is_none(), ..Self::default() };
        // Without causal attention, LFM2 and LFM3 are classifiers that read their input at once.
        let is_classifier =
            architecture.starts_with("lfm") && numbers.get("attention.causal")?.at(0) == Some(0);
        if rules.layers != Layers::None && !is_classifier {
            model.add_layers(&mut found)?;
            if let Some(compression) = rules.compression {
                model.add_compressed(compression, &mut found)?;
            }
        }
        Ok(found)
    }
}

fn layer_count(layers: u64) -> Result<usize> {
    ensure!(
        layers <= MAX_LAYERS as u64,
        "the layer count must be at most {MAX_LAYERS}, not {layers}"
    );
    Ok(layers as usize)
}

/// The heads of attention.
struct Heads {
    /// The query heads of the first layer.
    queries: Count,
    kv: Number,
    /// The sizes of a key and of a value, in a layer that sees the whole context and in one with a window.
    full: [Count; 2],
    windowed: [Count; 2],
    /// Latent attention caches one row, which serves as both the key and the value.
    is_latent: bool,
}

impl Heads {
    fn of(numbers: &Numbers<'_>) -> Result<Self> {
        let all = numbers.get("attention.head_count")?;
        // The first layers of a hybrid may have no heads.
        let queries = Saturating(all.all().iter().copied().find(|&heads| heads > 0).unwrap_or(0));
        let usual = numbers.largest("embedding_length")? / queries.max(ONE);
        let size = |key: &str, default| numbers.or(&format!("attention.{key}"), default);
        let full = [size("key_length", usual)?, size("value_length", usual)?];
        Ok(Self {
            queries,
            kv: match numbers.get("attention.head_count_kv")? {
                Number::Absent => all,
                stated => stated,
            },
            full,
            windowed: [size("key_length_swa", full[0])?, size("value_length_swa", full[1])?],
            is_latent: numbers.largest("attention.key_length_mla")?.0 > 0,
        })
    }

    fn kv_at(&self, layer: usize) -> Count {
        Saturating(self.kv.at(layer).unwrap_or(0))
    }
}

struct Model<'a> {
    numbers: &'a Numbers<'a>,
    rules: Rules,
    /// The layers in the file, and those of them that are not draft layers.
    all: usize,
    main: usize,
    heads: Heads,
}

impl Model<'_> {
    fn add_layers(&self, found: &mut Caches) -> Result<()> {
        let (heads, windows, indexers) = (&self.heads, self.windows()?, self.indexers()?);
        let (roles, state) = (self.roles()?, self.state_values()?);
        let is_latent = heads.is_latent || self.rules.compression.is_some();
        let row = |[key, value]: [Count; 2]| if is_latent { key } else { key + value };
        let sources = self.numbers.get("attention.kv_source_map")?;
        for layer in self.layers()? {
            let Role { attends, is_recurrent } = roles[layer];
            let is_borrowed = self.rules.layers == Layers::OwnSource
                && sources.at(layer).is_some_and(|source| source != layer as u64);
            if attends && !is_borrowed {
                found.caches.push(match windows[layer] {
                    Some(tokens) => {
                        (heads.kv_at(layer) * row(heads.windowed), Span::Window(tokens))
                    }
                    None => (heads.kv_at(layer) * row(heads.full), Span::Context),
                });
            }
            if let Some(&width) = indexers.get(layer).filter(|width| attends && width.0 > 0) {
                found.caches.push((width, Span::Context));
                found.state_values += self.rotation_values()?;
            }
            if is_recurrent && layer < self.main {
                found.state_values += state;
            }
        }
        if self.rules.layers == Layers::WithRouter {
            found.caches.push((row(heads.full), Span::Context));
        }
        if let State::Qwen = self.rules.state {
            let number = |key| self.numbers.largest(key);
            let history = (number("ple.conv_kernel")? - ONE) * number("ple.ngram_size")?;
            let layers = Saturating(self.numbers.get("ple.layers")?.all().len() as u64);
            found.state_values +=
                layers * history * number("hyper_connection.count")? * number("embedding_length")?;
        }
        Ok(())
    }

    /// The layers that keep something. One that runs several times for a token is there as often.
    fn layers(&self) -> Result<Vec<usize>> {
        let number = |key| anyhow::Ok(self.numbers.largest(key)?.0.min(MAX_LAYERS as u64) as usize);
        let (count, looped, passes) = match self.rules.layers {
            Layers::None => (0, 0..0, 1),
            Layers::Main | Layers::WithRouter => (self.main, 0..0, 1),
            Layers::WithDrafts | Layers::OwnSource => (self.all, 0..0, 1),
            Layers::First(count) => (count.min(self.main), 0..0, 1),
            Layers::WithoutShared => (
                self.main.min(self.all.saturating_sub(number("attention.shared_kv_layers")?)),
                0..0,
                1,
            ),
            Layers::Repeated => (self.main, 0..self.main, number("num_loops")?),
            Layers::WithLoop => (
                self.main,
                number("loop.start")?..number("loop.end")?.min(self.main),
                number("loop.count")?,
            ),
        };
        let again = looped.len() * passes.saturating_sub(1);
        layer_count((count + again) as u64)?;
        Ok((0..count).chain(looped.cycle().take(again)).collect())
    }

    /// For each layer, the tokens in its window if it has one.
    fn windows(&self) -> Result<Vec<Option<u64>>> {
        let Some((pattern, window)) = self.rules.windows else { return Ok(vec![None; self.all]) };
        let tokens = match (self.numbers.get("attention.sliding_window")?.at(0), window) {
            (Some(0), _) => None,
            (Some(_), Window::Fixed { tokens, .. })
            | (None, Window::Fixed { tokens, if_unstated: true } | Window::StatedOr(tokens)) => {
                Some(tokens)
            }
            (stated, _) => stated,
        };
        let stated = self.numbers.get("attention.sliding_window_pattern")?;
        // With a period of zero no layer is full.
        let is_full = |index: usize, usual| {
            (index as u64).checked_rem(stated.at(0).unwrap_or(usual)) == Some(0)
        };
        let slides = |layer: usize| match (pattern, &stated) {
            (Pattern::All, _) => true,
            (_, Number::List(_)) => stated.at(layer).is_some_and(|flag| flag != 0),
            (Pattern::Listed, _) => false,
            (Pattern::FullLast(period), _) => !is_full(layer + 1, period),
            (Pattern::FullFirst(period), _) => !is_full(layer, period),
        };
        Ok((0..self.all).map(|layer| tokens.filter(|_| slides(layer))).collect())
    }

    /// What each layer keeps.
    fn roles(&self) -> Result<Vec<Role>> {
        let (listed, ffn) = (
            self.numbers.get("attention.recurrent_layers")?,
            self.numbers.get("feed_forward_length")?,
        );
        let interval = self.numbers.largest("full_attention_interval")?.0;
        let either = |is_recurrent: bool| Role { attends: !is_recurrent, is_recurrent };
        let role = |layer: usize| match self.rules.recurrence {
            Recurrence::Never => either(false),
            Recurrence::Always => either(true),
            Recurrence::BesideAttention => Role { attends: true, is_recurrent: true },
            Recurrence::WithoutHeadsOrFfn if ffn.at(layer).unwrap_or(0) > 0 => {
                Role { attends: false, is_recurrent: false }
            }
            Recurrence::WithoutHeads | Recurrence::WithoutHeadsOrFfn => {
                either(self.heads.kv_at(layer).0 == 0)
            }
            Recurrence::AllButEvery(usual) => either(match listed.at(layer) {
                Some(flag) => flag != 0,
                None => {
                    !(layer as u64 + 1).is_multiple_of(if interval > 0 { interval } else { usual })
                }
            }),
        };
        Ok((0..self.all).map(role).collect())
    }

    /// The floats that one recurrent layer keeps.
    fn state_values(&self) -> Result<Count> {
        let number = |key| self.numbers.largest(key);
        let (width, Heads { queries, full: [key, value], .. }) =
            (number("embedding_length")?, &self.heads);
        let kv_heads = Saturating(self.heads.kv.all().iter().copied().max().unwrap_or(0));
        // A convolution keeps all of its inputs but the newest.
        let (history, short_history) =
            (number("ssm.conv_kernel")? - ONE, number("shortconv.l_cache")? - ONE);
        let (rwkv_head, delta_head) = (number("wkv.head_size")?, number("kda.head_dim")?);
        let (inner, state) = (number("ssm.inner_size")?, number("ssm.state_size")?);
        Ok(match self.rules.state {
            State::LinearAttention => queries * key * key,
            State::Zaya => TWO * history * (queries + kv_heads) * key + kv_heads * value / TWO,
            State::Inkling => short_history * TWO * (kv_heads * key + width),
            _ if rwkv_head.0 > 0 => {
                width * (rwkv_head + self.numbers.or("token_shift_count", TWO)?)
            }
            _ if short_history.0 > 0 => short_history * width,
            _ if delta_head.0 > 0 => queries * delta_head * (delta_head + Saturating(3) * history),
            _ => inner * state + history * (inner + TWO * number("ssm.group_count")? * state),
        })
    }

    /// For each main layer, the values that a token adds to its indexer's cache.
    fn indexers(&self) -> Result<Vec<Count>> {
        let number = |key| self.numbers.largest(key);
        let key = number("attention.indexer.key_length")?;
        let Some(indexer) = self.rules.indexer.filter(|_| key.0 > 0) else { return Ok(Vec::new()) };
        let width = match indexer {
            Indexer::IfUsed if number("attention.indexer.top_k")?.0 == 0 => Saturating(0),
            Indexer::Glm5 if number("attention.indexer.kpool")?.0 > 0 => Saturating(3) * key,
            Indexer::Qwen if number("attention.compress_ratios")?.0 > 0 => TWO * key,
            Indexer::Qwen => key,
            // llama.cpp makes it like the model's other cache, and so gives it values that nothing reads.
            _ if !self.heads.is_latent => key + self.heads.full[1],
            _ => key,
        };
        let listed = self.numbers.get("attention.indexer.types")?;
        let (dense, context) =
            (number("leading_dense_block_count")?.0, number("context_length")?.0);
        let has_one = |layer: usize| match (indexer, listed.at(layer)) {
            (Indexer::Everywhere | Indexer::Qwen, _) => true,
            (_, Some(flag)) => flag != 0,
            (Indexer::Listed | Indexer::Glm5, None) => true,
            (Indexer::IfUsed, None) => false,
            (Indexer::AfterDense, None) => layer as u64 >= dense,
            (Indexer::Glm, None) => context < 1 << 20 || layer < 2 || layer % 4 == 2,
        };
        Ok((0..self.main).map(|layer| if has_one(layer) { width } else { Saturating(0) }).collect())
    }

    /// The floats in an indexer's Hadamard matrix, whose order is the largest power of two that divides the
    /// length of a key.
    fn rotation_values(&self) -> Result<Count> {
        let key = self.numbers.largest("attention.indexer.key_length")?.0;
        let order = Saturating(if self.rules.rotates { key & key.wrapping_neg() } else { 0 });
        Ok(order * order)
    }

    /// DeepSeek 4's pooled rows. A layer that makes them also keeps the tokens of the row in the making,
    /// as floats, each with a score.
    fn add_compressed(&self, compression: Compression, found: &mut Caches) -> Result<()> {
        let (key, indexer) =
            (self.heads.full[0], self.numbers.largest("attention.indexer.key_length")?);
        let (ratios, sources) = (
            self.numbers.get("attention.compress_ratios")?,
            self.numbers.get("attention.kv_source_layers")?,
        );
        for layer in 0..self.main {
            let Some(ratio) = ratios.at(layer).filter(|&ratio| ratio > 0) else { continue };
            let own = self.heads.kv_at(layer) * key;
            let (width, pending) = match compression {
                // These rows have an indexer, and each overlaps the one before it.
                Compression::EachLayer if ratio == 4 => {
                    found.state_values += self.rotation_values()?;
                    (own + indexer, Saturating(4) * (key + indexer))
                }
                Compression::EachLayer => (own, key),
                Compression::SourceLayers if sources.all().contains(&(layer as u64)) => {
                    (key + indexer, key)
                }
                Compression::SourceLayers => continue,
            };
            found.caches.push((width, Span::Pooled(ratio)));
            found.state_values += TWO * Saturating(ratio) * pending;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Role {
    attends: bool,
    is_recurrent: bool,
}
