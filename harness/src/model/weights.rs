//! Checks a model's tensors against its shape, then reads and packs them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lowbit::{Cpu, Format, Kernel, Layout, Matrix};
use memmap2::MmapMut;

use super::config::{Architecture, Config};
use super::head::{Head, HeadChoice};
use super::rope::Rotation;
use super::tensor::{Encoding, Tensor};
use crate::host::ensure_room;
use crate::io::output::{progress, warn};
use crate::measure::pool::{Pool, lock};

/// Packed weights. They stay for the rest of the process, which keeps lifetimes out of the decoder.
pub type Weights = Matrix<&'static [u8]>;

/// Matrices start on a cache line.
const ALIGN: usize = 64;
const MISSING: &str = "a tensor is missing";

/// Packed matrices by name.
type Packed = BTreeMap<String, Matrix<&'static mut [u8]>>;

/// One transformer block. The fields have the names of the GGUF tensors.
#[derive(Debug)]
pub struct Layer {
    pub attn_norm: Vec<f32>,
    pub attn_q: Weights,
    pub attn_k: Weights,
    pub attn_v: Weights,
    pub attn_q_norm: Option<Vec<f32>>,
    pub attn_k_norm: Option<Vec<f32>>,
    pub attn_output: Weights,
    pub ffn_norm: Vec<f32>,
    pub ffn_gate: Weights,
    pub ffn_up: Weights,
    pub ffn_down: Weights,
}

/// A model in memory.
#[derive(Debug)]
pub struct Model {
    pub config: Config,
    pub cpu: Cpu,
    pub rotation: Rotation,
    /// Absent if the head is tied, and so serves as the embedding too.
    token_embd: Option<Weights>,
    pub layers: Vec<Layer>,
    pub output_norm: Vec<f32>,
    pub head: Head,
}

impl Model {
    /// Writes a token's embedding to `values`.
    pub fn embed(&self, token: u32, values: &mut [f32]) -> Result<(), lowbit::Error> {
        match self.token_embd {
            Some(matrix) => matrix.dequantize_row(token as usize, values),
            None => self.head.rows.dequantize_row(token, values),
        }
    }
}

/// A model whose tensors are all known to be present, supported and of the right shape.
#[derive(Debug)]
pub struct Checkpoint {
    pub config: Config,
    vectors: BTreeMap<String, Tensor>,
    pub(super) matrices: BTreeMap<String, Tensor>,
}

impl Checkpoint {
    /// Takes the tensors by their GGUF names.
    pub(super) fn new(config: Config, mut tensors: BTreeMap<String, Tensor>) -> Result<Self> {
        refuse_unsupported_types(&tensors)?;
        let mut expected = required_shapes(&config);
        let optional = [
            ("output.weight".to_owned(), vec![config.vocabulary, config.width]),
            ("rope_freqs.weight".to_owned(), vec![config.head_size / 2]),
        ];
        expected.extend(optional.into_iter().filter(|(name, _)| tensors.contains_key(name)));
        // Running without a bias or an expert that the file has would give wrong text in silence.
        if let Some(name) = tensors.keys().find(|name| !expected.contains_key(*name)) {
            bail!("unsupported tensor {name}: this decoder has no biases, experts or other extras");
        }
        let (mut vectors, mut matrices) = (BTreeMap::new(), BTreeMap::new());
        for (name, shape) in expected {
            let tensor =
                tensors.remove(&name).with_context(|| format!("tensor {name} is missing"))?;
            ensure!(
                tensor.shape == shape,
                "tensor {name} has the shape {:?}, but the model's dimensions give {shape:?}",
                tensor.shape
            );
            if shape.len() == 1 { &mut vectors } else { &mut matrices }.insert(name, tensor);
        }
        Ok(Self { config, vectors, matrices })
    }

    /// Reads the weights, quantizing floats to `quant` (Q8_0 if `None`), and packs them for `cpu`.
    pub fn load(
        &self,
        cpu: Cpu,
        quant: Option<Format>,
        head: &HeadChoice,
        pool: &Pool,
    ) -> Result<Model> {
        let mut matrices = self.pack(&self.layouts(cpu, quant)?, pool)?;
        let head = Head::new(matrices.remove(self.head_name()).context(MISSING)?, head)?;
        let matrices: &'static _ = Box::leak(Box::new(matrices));
        let mut vectors = BTreeMap::new();
        for (name, tensor) in &self.vectors {
            let mut values = vec![0.0; tensor.shape[0]];
            tensor
                .read_floats(0, &mut values)
                .with_context(|| format!("cannot read tensor {name}"))?;
            vectors.insert(name.as_str(), values);
        }
        let mut vector = |name: &str| vectors.remove(format!("{name}.weight").as_str());
        let matrix = |name: &str| matrices.get(format!("{name}.weight").as_str()).map(Matrix::view);
        let mut layer = |index| {
            let name = |part| format!("blk.{index}.{part}");
            Some(Layer {
                attn_norm: vector(&name("attn_norm"))?,
                attn_q: matrix(&name("attn_q"))?,
                attn_k: matrix(&name("attn_k"))?,
                attn_v: matrix(&name("attn_v"))?,
                attn_q_norm: vector(&name("attn_q_norm")),
                attn_k_norm: vector(&name("attn_k_norm")),
                attn_output: matrix(&name("attn_output"))?,
                ffn_norm: vector(&name("ffn_norm"))?,
                ffn_gate: matrix(&name("ffn_gate"))?,
                ffn_up: matrix(&name("ffn_up"))?,
                ffn_down: matrix(&name("ffn_down"))?,
            })
        };
        let config = self.config.clone();
        let layers = (0..config.layers).map(&mut layer).collect::<Option<_>>().context(MISSING)?;

        Ok(Model {
            cpu,
            rotation: config.rope.rotation(config.head_size, vector("rope_freqs").as_deref()),
            token_embd: matrix("token_embd"),
            layers,
            output_norm: vector("output_norm").context(MISSING)?,
            head,
            config,
        })
    }

    /// Reads a second copy of `model`'s head, to compare with the first.
    pub fn load_head(&self, model: &Model, choice: &HeadChoice, pool: &Pool) -> Result<Head> {
        let mut matrices = self.pack(&[(self.head_name(), model.head.layout)], pool)?;
        Head::new(matrices.remove(self.head_name()).context(MISSING)?, choice)
    }

    fn head_name(&self) -> &'static str {
        if self.matrices.contains_key("output.weight") {
            "output.weight"
        } else {
            "token_embd.weight"
        }
    }

    pub(super) fn layouts(&self, cpu: Cpu, quant: Option<Format>) -> Result<Vec<(&str, Layout)>> {
        let wanted = quant.unwrap_or(Format::Q8_0);
        let (mut layouts, mut quantized, mut too_narrow) = (Vec::new(), 0, 0);
        for (name, tensor) in &self.matrices {
            let (rows, cols) = (tensor.shape[0], tensor.shape[1]);
            let format = match tensor.encoding {
                Encoding::Blocks(format) => format,
                _ if cols.is_multiple_of(wanted.block_len()) => {
                    quantized += 1;
                    wanted
                }
                _ => {
                    too_narrow += 1;
                    Format::Q8_0
                }
            };
            let layout = Layout::new(cpu, Kernel::for_format(format), rows, cols);
            let layout = layout.with_context(|| format!("cannot use tensor {name} as {format}"))?;
            layouts.push((name.as_str(), layout));
        }
        let block = wanted.block_len();
        ensure!(
            quant.is_none() || quantized > 0,
            "--quant {wanted} has nothing to quantize: it needs float matrices whose rows are a \
             multiple of {block} long"
        );
        if too_narrow > 0 {
            warn(format!(
                "{quantized} matrices become {wanted}, but {too_narrow} become q8_0: their rows are \
                 not a multiple of {block} long"
            ));
        }
        // The largest go first, so that no thread is left with one at the end.
        layouts.sort_by_key(|(_, layout)| std::cmp::Reverse(layout.raw_bytes()));
        Ok(layouts)
    }

    /// Reads each matrix into its place and packs it there, so that there is never a second copy.
    fn pack(&self, layouts: &[(&str, Layout)], pool: &Pool) -> Result<Packed> {
        let size = |layout: &Layout| layout.packed_bytes().next_multiple_of(ALIGN);
        let total = layouts.iter().map(|(_, layout)| size(layout) as u64).sum();
        let mut free = &mut Box::leak(Box::new(allocate(total)?))[..];
        let places = layouts.iter().map_while(|(_, layout)| free.split_off_mut(..size(layout)));

        let bar = progress("loading", total as usize);
        let packed = std::sync::Mutex::new(BTreeMap::new());
        pool.try_for_each(layouts.iter().zip(places), |_, (&(name, layout), place)| {
            self.matrices[name]
                .read_blocks(layout.kernel().format(), &mut place[..layout.raw_bytes()])
                .with_context(|| format!("cannot read tensor {name}"))?;
            let matrix =
                Matrix::pack_in_place(layout, place, &mut vec![0; layout.scratch_bytes()])?;
            lock(&packed).insert(name.to_owned(), matrix);
            bar.inc(size(&layout) as u64);
            anyhow::Ok(())
        })?;
        Ok(std::mem::take(&mut *lock(&packed)))
    }
}

/// Zeroed memory, or an error that says how much was wanted. Huge pages, where the system has them,
/// save most of the page faults of loading and the TLB misses of streaming the weights.
fn allocate(bytes: u64) -> Result<MmapMut> {
    ensure_room("the model", bytes)?;
    let map = MmapMut::map_anon(usize::try_from(bytes)?).context("no memory for the model")?;
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

fn refuse_unsupported_types(tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    let mut by_type = BTreeMap::<&str, Vec<&str>>::new();
    for (name, tensor) in tensors {
        if let Encoding::Unsupported(type_name) = &tensor.encoding {
            by_type.entry(type_name).or_default().push(name);
        }
    }
    let describe = |(type_name, names): (_, &Vec<_>)| match names.len() - 1 {
        0 => format!("{type_name} ({})", names[0]),
        others => format!("{type_name} ({} and {others} more)", names[0]),
    };
    ensure!(
        by_type.is_empty(),
        "unsupported tensor type {}: the supported ones are {}, f32, f16 and bf16",
        by_type.iter().map(describe).collect::<Vec<_>>().join(", "),
        Format::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ")
    );
    Ok(())
}

fn required_shapes(config: &Config) -> BTreeMap<String, Vec<usize>> {
    let &Config { width, ffn_width, head_size, .. } = config;
    let mut parts = vec![
        ("attn_norm", vec![width]),
        ("attn_q", vec![config.query_width(), width]),
        ("attn_k", vec![config.kv_width(), width]),
        ("attn_v", vec![config.kv_width(), width]),
        ("attn_output", vec![width, config.query_width()]),
        ("ffn_norm", vec![width]),
        ("ffn_gate", vec![ffn_width, width]),
        ("ffn_up", vec![ffn_width, width]),
        ("ffn_down", vec![width, ffn_width]),
    ];
    if config.architecture == Architecture::Qwen3 {
        parts.extend([("attn_q_norm", vec![head_size]), ("attn_k_norm", vec![head_size])]);
    }
    let mut shapes = BTreeMap::from([
        ("token_embd.weight".to_owned(), vec![config.vocabulary, width]),
        ("output_norm.weight".to_owned(), vec![width]),
    ]);
    for layer in 0..config.layers {
        let named =
            |(part, shape): &(&str, Vec<_>)| (format!("blk.{layer}.{part}.weight"), shape.clone());
        shapes.extend(parts.iter().map(named));
    }
    shapes
}
