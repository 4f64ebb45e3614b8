//! A small `llama` decoder in candle, over any `QMatMul`.

use std::fs::File;

use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Module, Result, Tensor, bail};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope_i;

/// What the two `QMatMul`s have in common.
pub trait Linear: Module + Clone {
    fn new(weights: QTensor) -> Result<Self>;
    fn rows(&self, ids: &Tensor) -> Result<Tensor>;
}

macro_rules! linear {
    ($($type:ty),+) => {$(
        impl Linear for $type {
            fn new(weights: QTensor) -> Result<Self> {
                Self::from_qtensor(weights)
            }

            fn rows(&self, ids: &Tensor) -> Result<Tensor> {
                self.embedding(ids)
            }
        }
    )+};
}
linear!(candle_core::quantized::QMatMul, lowbit_candle::QMatMul);

struct Layer<L> {
    norms: [Tensor; 2],
    attention: [L; 4],
    feed_forward: [L; 3],
    /// The keys and the values so far, each `1 × KV heads × positions × head size`.
    cache: Option<[Tensor; 2]>,
}

pub struct Llama<L> {
    embedding: L,
    layers: Vec<Layer<L>>,
    norm: Tensor,
    head: L,
    head_size: usize,
    epsilon: f32,
    rope_base: f32,
    position: usize,
}

impl<L: Linear> Llama<L> {
    pub fn load(content: &Content, mut file: &File) -> Result<Self> {
        let key = |name: &str| match content.metadata.get(&format!("llama.{name}")) {
            Some(value) => Ok(value),
            None => bail!("the file lacks llama.{name}; only the llama architecture runs here"),
        };
        let count = |name: &str| key(name)?.to_u32().map(|count| count as usize);
        let head_size = count("embedding_length")? / count("attention.head_count")?.max(1);
        if let Some(name) = content
            .tensor_infos
            .keys()
            .find(|name| name.ends_with(".bias") || name.starts_with("rope_"))
        {
            bail!("this example would ignore {name}");
        }
        let mut read =
            |name: &str| content.tensor(&mut file, &format!("{name}.weight"), &Device::Cpu);
        let mut layers = Vec::new();
        for index in 0..count("block_count")? {
            let mut read = |name: &str| read(&format!("blk.{index}.{name}"));
            let norms = [
                read("attn_norm")?.dequantize(&Device::Cpu)?,
                read("ffn_norm")?.dequantize(&Device::Cpu)?,
            ];
            let mut linear = |name| L::new(read(name)?);
            let attention =
                [linear("attn_q")?, linear("attn_k")?, linear("attn_v")?, linear("attn_output")?];
            let feed_forward = [linear("ffn_gate")?, linear("ffn_up")?, linear("ffn_down")?];
            layers.push(Layer { norms, attention, feed_forward, cache: None });
        }
        let embedding = L::new(read("token_embd")?)?;
        let is_tied = !content.tensor_infos.contains_key("output.weight");
        Ok(Self {
            head: if is_tied { embedding.clone() } else { L::new(read("output")?)? },
            embedding,
            layers,
            norm: read("output_norm")?.dequantize(&Device::Cpu)?,
            head_size,
            epsilon: key("attention.layer_norm_rms_epsilon")?.to_f32()?,
            rope_base: key("rope.freq_base")?.to_f32()?,
            position: 0,
        })
    }

    /// Forgets the sequence.
    pub fn clear(&mut self) {
        self.position = 0;
        self.layers.iter_mut().for_each(|layer| layer.cache = None);
    }

    /// Appends `tokens`, and gives the logits of the one to follow.
    pub fn next(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let (batch, size, first) = (tokens.len(), self.head_size, self.position);
        self.position += batch;
        let table = |width: usize, entry: &dyn Fn(usize, usize) -> f32| {
            let entries = (0..batch * width).map(|at| entry(first + at / width, at % width));
            Tensor::from_vec(entries.collect(), (batch, width), &Device::Cpu)
        };
        let angles = table(size / 2, &|position, pair| {
            position as f32 * self.rope_base.powf(-2.0 * pair as f32 / size as f32)
        })?;
        let (cos, sin) = (angles.cos()?, angles.sin()?);
        let mask = table(self.position, &|position, key| {
            if key > position { f32::NEG_INFINITY } else { 0.0 }
        })?;

        let mut hidden = self.embedding.rows(&Tensor::new(tokens, &Device::Cpu)?)?;
        for Layer { norms, attention: [q, k, v, output], feed_forward: [gate, up, down], cache } in
            &mut self.layers
        {
            let input = rms_norm(&hidden, &norms[0], self.epsilon)?;
            let heads = |linear: &L| {
                linear.forward(&input)?.reshape((1, batch, (), size))?.transpose(1, 2)?.contiguous()
            };
            let queries = rope_i(&heads(q)?, &cos, &sin)?;
            let (mut keys, mut values) = (rope_i(&heads(k)?, &cos, &sin)?, heads(v)?);
            if let Some([old_keys, old_values]) = cache {
                (keys, values) = (
                    Tensor::cat(&[&*old_keys, &keys], 2)?,
                    Tensor::cat(&[&*old_values, &values], 2)?,
                );
            }
            // The query heads that share a KV head are multiplied as one batch.
            let kv_heads = keys.dim(1)?;
            let scores = queries.reshape((1, kv_heads, (), size))?.matmul(&keys.t()?)?;
            let scores = (scores.reshape(((), batch, self.position))? / (size as f64).sqrt())?
                .broadcast_add(&mask)?;
            let mixed = softmax_last_dim(&scores)?
                .reshape((1, kv_heads, (), self.position))?
                .matmul(&values)?;
            let mixed = mixed
                .reshape(((), batch, size))?
                .transpose(0, 1)?
                .contiguous()?
                .reshape((batch, ()))?;
            *cache = Some([keys, values]);
            hidden = (hidden + output.forward(&mixed)?)?;

            let input = rms_norm(&hidden, &norms[1], self.epsilon)?;
            hidden = (hidden
                + down.forward(&(gate.forward(&input)?.silu()? * up.forward(&input)?)?)?)?;
        }
        let last = rms_norm(&hidden.narrow(0, batch - 1, 1)?, &self.norm, self.epsilon)?;
        self.head.forward(&last)?.squeeze(0)
    }
}
