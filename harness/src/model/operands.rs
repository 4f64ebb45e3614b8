//! The matrices that a token is multiplied by, for timing them apart from the decoder.

use anyhow::Result;
use lowbit::{Cpu, Format};

use super::checkpoint::{Checkpoint, is_router};
use super::matrix::{Floats, Planned};
use super::tensor::{Source, Tensor};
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
        let floats = quant.map_or(Floats::Default, Floats::Quantized);
        model.check_floats(floats)?;
        let operand = |tensor: &'a Tensor| {
            let floats = if is_router(&tensor.name) { Floats::Kept } else { floats };
            let format = Planned::new(tensor, Cpu::SCALAR, floats)?.layout.kernel().format();
            let read = move |_, raw: &mut [u8]| {
                tensor.blame(tensor.read_blocks(Source::File, format, raw))
            };
            let (name, rows, cols) = (&tensor.name, tensor.shape[0], tensor.shape[1]);
            Ok(Self { name, format: Some(format), rows, cols, used: 1, read: Box::new(read) })
        };
        let used = model.config.mixture.map_or(0, |shape| shape.used);
        let experts = model.experts.iter().flat_map(|experts| experts[..used].iter().flatten());
        let others = model.matrices.values().filter(|tensor| !is_lookup(&tensor.name, tied));
        others.chain(experts).map(operand).collect()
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
