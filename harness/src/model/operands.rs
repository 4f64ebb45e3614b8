//! The matrices that a token is multiplied by, for timing them apart from the decoder.

use anyhow::{Context, Result};
use lowbit::{Cpu, Format};

use super::Checkpoint;
use crate::gguf::Gguf;

/// Writes the raw blocks of the matrix with this index.
type Reader<'a> = Box<dyn Fn(usize, &mut [u8]) -> Result<()> + 'a>;

/// One matrix, or a stack of experts.
pub struct Operand<'a> {
    pub name: &'a str,
    /// `None` if its type has no kernel.
    pub format: Option<Format>,
    pub rows: usize,
    pub cols: usize,
    /// How many of its matrices a token uses.
    pub used: usize,
    pub read: Reader<'a>,
}

impl<'a> Operand<'a> {
    /// Those of any architecture, as they are stored and in the file's order.
    pub fn stored(model: &'a Gguf) -> Vec<Self> {
        let architecture = model.get("general.architecture").and_then(|name| name.as_str());
        let chosen =
            architecture.and_then(|name| model.get(&format!("{name}.expert_used_count"))?.as_u64());
        let chosen =
            chosen.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
        let tied = model.tensor("output.weight").is_none();
        let tensors = model.tensors().filter(|tensor| {
            tensor.dims.len() > 1 && tensor.weights() > 0 && !is_lookup(tensor.name, tied)
        });
        Vec::from_iter(tensors.map(|tensor| {
            let used = chosen.filter(|_| tensor.name.contains("_exps")).unwrap_or(usize::MAX);
            Self {
                name: tensor.name,
                format: Format::from_ggml_type(tensor.ty.0),
                rows: tensor.rows(),
                cols: tensor.cols(),
                used: tensor.experts().min(used),
                read: Box::new(move |expert, raw| tensor.read_at(expert * raw.len(), raw)),
            }
        }))
    }

    /// Those that [`Checkpoint::load`] would make, with floats quantized as it does.
    pub fn loaded(model: &'a Checkpoint, quant: Option<Format>) -> Result<Vec<Self>> {
        let tied = !model.matrices.contains_key("output.weight");
        let mut layouts = model.layouts(Cpu::SCALAR, quant)?;
        layouts.retain(|&(name, _)| !is_lookup(name, tied));
        layouts.sort_by_key(|&(name, _)| name);
        Ok(Vec::from_iter(layouts.into_iter().map(|(name, layout)| {
            let (tensor, format) = (&model.matrices[name], layout.kernel().format());
            let read = move |_, raw: &mut [u8]| {
                tensor
                    .read_blocks(format, raw)
                    .with_context(|| format!("cannot read tensor {name}"))
            };
            let (rows, cols) = (layout.rows(), layout.cols());
            Self { name, format: Some(format), rows, cols, used: 1, read: Box::new(read) }
        })))
    }
}

/// An embedding is only looked up, unless it is also the head.
fn is_lookup(name: &str, tied: bool) -> bool {
    name.ends_with("embd.weight") && !(tied && name == "token_embd.weight")
}

impl std::fmt::Debug for Operand<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}, {}x{}", self.name, self.rows, self.cols)
    }
}
