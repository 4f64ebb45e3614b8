//! Checks a model's tensors against its shape.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lowbit::Format;

use super::config::Config;
use super::tensor::{Encoding, Tensor};

const EMBEDDING: &str = "token_embd.weight";
const HEAD: &str = "output.weight";
/// The token of each row of a head that was cut down.
const HEAD_IDS: &str = "output_ids.weight";

/// The matrices that a converter may join row after row, and the name that they then have together.
const FUSED: [(&str, &[&str]); 3] = [
    ("attn_qkv", &["attn_q", "attn_k", "attn_v"]),
    ("ffn_gate_up", &["ffn_gate", "ffn_up"]),
    // A GGUF file gives this pair the name of its second part.
    ("ffn_up", &["ffn_gate", "ffn_up"]),
];

/// A model whose tensors are all known to be present, supported and of the right shape.
#[derive(Debug)]
pub struct Checkpoint {
    pub config: Config,
    pub(super) vectors: BTreeMap<String, Tensor>,
    /// All but the experts'.
    pub(super) matrices: BTreeMap<String, Tensor>,
    /// By layer, then by expert; none in a dense model.
    pub(super) experts: Vec<Vec<[Tensor; 3]>>,
    pub(super) head_ids: Option<Vec<u32>>,
}

impl Checkpoint {
    pub(super) fn new(config: Config, tensors: impl Iterator<Item = Tensor>) -> Result<Self> {
        let mut tensors = BTreeMap::from_iter(tensors.map(|tensor| (tensor.name.clone(), tensor)));
        let head_ids = tensors.remove(HEAD_IDS).map(|ids| head_ids(&ids, &config)).transpose()?;
        refuse_unsupported_types(&tensors)?;

        let mut expected = required_shapes(&config);
        if head_ids.is_some() || tensors.contains_key(HEAD) {
            let rows = head_ids.as_ref().map_or(config.vocabulary, Vec::len);
            expected.insert(HEAD.to_owned(), vec![rows, config.width]);
        }
        if tensors.contains_key("rope_freqs.weight") {
            expected.insert("rope_freqs.weight".to_owned(), vec![config.head_size / 2]);
        }
        part_fused(&mut tensors, &config, &expected)?;
        let mut experts = Vec::new();
        if let Some(mixture) = config.mixture {
            for layer in 0..config.layers {
                experts.push(take_experts(&mut tensors, &config, layer, mixture.experts)?);
            }
        }
        // Running without a bias or an expert that the file has would give wrong text in silence.
        if let Some(name) = tensors.keys().find(|name| !expected.contains_key(*name)) {
            bail!("unsupported tensor {name}: this architecture has no such part in this decoder");
        }
        let (mut vectors, mut matrices) = (BTreeMap::new(), BTreeMap::new());
        for (name, shape) in expected {
            let tensor = take(&mut tensors, &name, &shape)?;
            if shape.len() == 1 { &mut vectors } else { &mut matrices }.insert(name, tensor);
        }
        Ok(Self { config, vectors, matrices, experts, head_ids })
    }

    /// The matrix that gives the logits, which is the embedding if the two are tied.
    pub(super) fn head(&self) -> &Tensor {
        self.matrices.get(HEAD).unwrap_or_else(|| &self.matrices[EMBEDDING])
    }
}

/// Whether a tensor is a router's matrix. One in floats stays so, since rounding flips its choices.
pub fn is_router(name: &str) -> bool {
    name.ends_with(".ffn_gate_inp.weight")
}

/// Takes a layer's experts out of `tensors`. A file has them one by one or stacked, and a stack may hold
/// each expert's gate rows and then its up rows.
fn take_experts(
    tensors: &mut BTreeMap<String, Tensor>,
    config: &Config,
    layer: usize,
    count: usize,
) -> Result<Vec<[Tensor; 3]>> {
    let &Config { width, ffn_width: inner, .. } = config;
    let name = |part: &str| format!("blk.{layer}.ffn_{part}.weight");
    if tensors.contains_key(&name("gate.0")) {
        let one = |expert| {
            let mut part = |part, shape| take(tensors, &name(&format!("{part}.{expert}")), shape);
            let (inward, outward) = ([inner, width], [width, inner]);
            Ok([part("gate", &inward)?, part("up", &inward)?, part("down", &outward)?])
        };
        return (0..count).map(one).collect();
    }
    let is_fused = tensors.contains_key(&name("gate_up_exps"));
    let mut stack = |part, rows, cols| take(tensors, &name(part), &[count, rows, cols]);
    let (gates, ups, step) = if is_fused {
        let both = stack("gate_up_exps", 2 * inner, width)?;
        (both.clone(), both.rows(inner, inner)?, 2 * inner)
    } else {
        (stack("gate_exps", inner, width)?, stack("up_exps", inner, width)?, inner)
    };
    let downs = stack("down_exps", width, inner)?;
    let one = |expert| {
        let [gate, up] = [&gates, &ups].map(|stack| stack.rows(expert * step, inner));
        Ok([gate?, up?, downs.rows(expert * width, width)?])
    };
    (0..count).map(one).collect()
}

/// Removes a tensor that must be there, with this shape.
fn take(tensors: &mut BTreeMap<String, Tensor>, name: &str, shape: &[usize]) -> Result<Tensor> {
    let tensor = tensors.remove(name).with_context(|| format!("tensor {name} is missing"))?;
    tensor.ensure_shape(shape).map(|()| tensor)
}

/// Replaces each fused matrix by its parts, which stay where they lie in the file. One whose first part
/// is also there by itself is left alone.
fn part_fused(
    tensors: &mut BTreeMap<String, Tensor>,
    config: &Config,
    expected: &BTreeMap<String, Vec<usize>>,
) -> Result<()> {
    for (layer, (fused, parts)) in
        (0..config.layers).flat_map(|layer| FUSED.map(|kind| (layer, kind)))
    {
        let name = |part: &str| format!("blk.{layer}.{part}.weight");
        let rows = parts.iter().map(|part| expected.get(&name(part)).map(|shape| shape[0]));
        let Some(rows) = rows.collect::<Option<Vec<_>>>() else { continue };
        let shape = [rows.iter().sum(), config.width];
        // An `ffn_up` of its usual shape is not fused: its gate is missing.
        let is_fused = |whole: &Tensor| !parts.contains(&fused) || whole.shape == shape;
        if !tensors.get(&name(fused)).is_some_and(is_fused) || tensors.contains_key(&name(parts[0]))
        {
            continue;
        }
        let (whole, mut first) = (take(tensors, &name(fused), &shape)?, 0);
        for (part, rows) in parts.iter().map(|part| name(part)).zip(rows) {
            let tensor = Tensor { name: part.clone(), ..whole.rows(first, rows)? };
            ensure!(
                tensors.insert(part.clone(), tensor).is_none(),
                "tensor {part} is also within {}",
                whole.name
            );
            first += rows;
        }
    }
    Ok(())
}

fn head_ids(tensor: &Tensor, config: &Config) -> Result<Vec<u32>> {
    let size = config.vocabulary;
    ensure!(
        tensor.is_unsupported("I32")
            && matches!(tensor.shape[..], [len] if (1..=size).contains(&len)),
        "tensor {HEAD_IDS} must be a list of 1 to {size} I32 ids"
    );
    let (ids, mut seen) = (tensor.read_ids()?, vec![false; size]);
    for &id in &ids {
        match seen.get_mut(id as usize) {
            Some(seen @ false) => *seen = true,
            Some(true) => bail!("tensor {HEAD_IDS} has the id {id} twice"),
            None => {
                bail!("tensor {HEAD_IDS} has the id {}, but there are {size} tokens", id as i32)
            }
        }
    }
    Ok(ids)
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
        "unsupported tensor type {}: the supported ones are {}",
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
    ];
    match config.mixture {
        Some(mixture) => parts.push(("ffn_gate_inp", vec![mixture.experts, width])),
        None => parts.extend([
            ("ffn_gate", vec![ffn_width, width]),
            ("ffn_up", vec![ffn_width, width]),
            ("ffn_down", vec![width, ffn_width]),
        ]),
    }
    if config.architecture.is_qwen() {
        parts.extend([("attn_q_norm", vec![head_size]), ("attn_k_norm", vec![head_size])]);
    }
    let mut shapes = BTreeMap::from([
        (EMBEDDING.to_owned(), vec![config.vocabulary, width]),
        ("output_norm.weight".to_owned(), vec![width]),
    ]);
    for layer in 0..config.layers {
        let named =
            |(part, shape): &(&str, Vec<_>)| (format!("blk.{layer}.{part}.weight"), shape.clone());
        shapes.extend(parts.iter().map(named));
    }
    shapes
}
