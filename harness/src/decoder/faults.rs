//! Names the place where a model's values stop being numbers.
//!
//! Kernels pass a NaN or an infinity on, so it is enough to look at the hidden state after each
//! branch. The branch's buffers are searched only once that has failed.

use std::array::from_fn;

use anyhow::{Result, bail};

use super::Decoder;

impl Decoder<'_> {
    pub(super) fn check_embedding(&self) -> Result<()> {
        self.check(None, &[("token_embd", &self.hidden)])
    }

    /// A key that the cache holds as an infinity can score -∞, and would vanish without a trace.
    pub(super) fn check_cache(&self, layer: usize) -> Result<()> {
        let (cache, limit) = self.cache.kind.limit();
        let outputs: [(_, &[f32]); 3] =
            [("attn_q", &self.queries), ("attn_k", &self.keys), ("attn_v", &self.values)];
        for (step, values) in &outputs[1..] {
            if !values.iter().fold(true, |fits, value| fits & (value.abs() < limit)) {
                all_finite(&format!("blk.{layer}."), &outputs)?;
                let largest = values.iter().fold(0f32, |largest, value| largest.max(value.abs()));
                bail!(
                    "blk.{layer}.{step} gives {largest:.2e}, which overflows the {cache} cache: it \
                     holds values below {limit}"
                );
            }
        }
        Ok(())
    }

    pub(super) fn check_attention(&self, layer: usize) -> Result<()> {
        let outputs: [(_, &[f32]); 5] = [
            ("attn_q", &self.queries),
            ("attn_k", &self.keys),
            ("attn_v", &self.values),
            ("attention", &self.attended),
            ("attn_output", &self.branch),
        ];
        self.check(Some(layer), &outputs)
    }

    pub(super) fn check_feed_forward(&self, layer: usize) -> Result<()> {
        let last = if self.mixture.is_some() { "ffn_*_exps" } else { "ffn_down" };
        let outputs: [(_, &[f32]); 3] =
            [("ffn_up", &self.up), ("ffn_gate", &self.gate), (last, &self.branch)];
        self.check(Some(layer), &outputs)
    }

    /// `outputs` are those of the branch's steps, in the order in which a fault would spread.
    fn check(&self, layer: Option<usize>, outputs: &[(&str, &[f32])]) -> Result<()> {
        // A norm needs the sum of the squares to be a number too.
        let can_normalize = |row: &[f32]| {
            let lanes = row.as_chunks::<16>().0.iter();
            let squares = lanes
                .fold([0.0; 16], |sums, values| from_fn(|at| sums[at] + values[at] * values[at]));
            squares.iter().sum::<f32>().is_finite()
        };
        if self.hidden.chunks(self.model.config.width).all(can_normalize) {
            return Ok(());
        }
        let block = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
        all_finite(&block, outputs)?;
        // The next norm would turn such a state into zeros, and the model would go on.
        let step = outputs.last().map_or("", |(step, _)| step);
        bail!(
            "the logits are not numbers: after {block}{step}, the squares of the hidden state \
             overflow f32, so some weight up to there is far too large"
        )
    }
}

fn all_finite(block: &str, outputs: &[(&str, &[f32])]) -> Result<()> {
    let is_bad = |values: &[f32]| values.iter().any(|value| !value.is_finite());
    if let Some((step, _)) = outputs.iter().find(|(_, values)| is_bad(values)) {
        bail!(
            "the logits are not numbers: {block}{step} is the first to give a NaN or an \
             infinity, so its weights are damaged or its input is too large for f32"
        );
    }
    Ok(())
}
