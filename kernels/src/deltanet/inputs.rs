//! The tokens of one call.

use super::DeltaNet;
use crate::error::{Error, Result, at_least, exactly, product, span, whole_runs};

/// Which heads share a query and a key.
///
/// It depends on where the weights came from, and the wrong one gives wrong results that no check can
/// see. The two agree only if there is one key head, or one for each head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// The caller has not said. A call is refused if the two groupings differ for its layer.
    #[default]
    Unstated,
    /// Head `h` takes key head `h % key_heads`, as in ggml and in GGUF files.
    Tiled,
    /// Head `h` takes key head `h / (heads / key_heads)`, as in Hugging Face checkpoints.
    Adjacent,
}

/// The arguments of one call. [`Inputs::new`] takes those that have no default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inputs<'a> {
    /// `tokens × key_heads × key_size` values.
    pub queries: &'a [f32],
    /// As many. They are taken as they are; models give each the length 1.
    pub keys: &'a [f32],
    /// `tokens × heads × value_size` values.
    pub values: &'a [f32],
    /// The logarithms of the decays, usually negative: `tokens × heads`, or that times `key_size` for a
    /// decay for each channel. One above 40 counts as NaN.
    pub log_decays: &'a [f32],
    /// `tokens × heads` step sizes. The number of tokens follows from the length.
    pub betas: &'a [f32],
    /// The factor on the queries, from 1e-9 to 1e9; `1 / sqrt(key_size)` by default.
    pub scale: Option<f32>,
    /// Which heads share a query and a key. It must be stated if `1 < key_heads < heads`.
    pub grouping: Grouping,
    /// The floats from one token to the next in the queries, the keys and the values, if they are not
    /// side by side.
    pub token_strides: Option<[usize; 3]>,
}

impl<'a> Inputs<'a> {
    /// Tokens that lie side by side.
    #[must_use]
    pub fn new(
        queries: &'a [f32],
        keys: &'a [f32],
        values: &'a [f32],
        log_decays: &'a [f32],
        betas: &'a [f32],
    ) -> Self {
        let (scale, grouping, token_strides) = Default::default();
        Self { queries, keys, values, log_decays, betas, scale, grouping, token_strides }
    }
}

/// Inputs that fit their shape: no index that follows from them is out of bounds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call<'a> {
    pub shape: DeltaNet,
    pub inputs: Inputs<'a>,
    pub tokens: usize,
    pub strides: [usize; 3],
    pub per_channel: bool,
}

impl<'a> Call<'a> {
    pub fn new(
        shape: DeltaNet,
        inputs: &Inputs<'a>,
        state_len: usize,
        output_len: usize,
    ) -> Result<Self> {
        let DeltaNet { heads, key_heads, key_size, value_size, .. } = shape;
        let tokens = whole_runs("betas", inputs.betas.len(), heads)?;
        let widths = [key_heads * key_size, key_heads * key_size, heads * value_size];
        let slices =
            [("queries", inputs.queries), ("keys", inputs.keys), ("values", inputs.values)];
        for (index, (what, slice)) in slices.into_iter().enumerate() {
            match inputs.token_strides {
                Some(strides) => {
                    at_least(what, slice.len(), span(tokens, strides[index], widths[index])?)?
                }
                None => exactly(what, slice.len(), product(tokens, widths[index])?)?,
            }
        }
        let per_channel = inputs.log_decays.len() > inputs.betas.len();
        let decays = product(inputs.betas.len(), if per_channel { key_size } else { 1 })?;
        exactly("log_decays", inputs.log_decays.len(), decays)?;
        exactly("state", state_len, shape.state_len())?;
        exactly("output", output_len, product(tokens, widths[2])?)?;
        if inputs.scale.is_some_and(|scale| !(1e-9..=1e9).contains(&scale)) {
            return Err(Error::Invalid { what: "the scale must be 1e-9 to 1e9" });
        }
        if inputs.grouping == Grouping::Unstated && 1 < key_heads && key_heads < heads {
            return Err(Error::Invalid {
                what: "these heads share keys, so the grouping must be stated: tiled for GGUF weights, \
                       or adjacent for Hugging Face's",
            });
        }
        let strides = inputs.token_strides.unwrap_or(widths);
        Ok(Self { shape, inputs: *inputs, tokens, strides, per_channel })
    }
}
