//! The memory that a GGUF file's weights take.

use std::collections::BTreeMap;
use std::num::Saturating;

use anyhow::{Result, ensure};
use lowbit::Format;
use lowbit::experts::FloatType;

use super::Runtime;
use super::numbers::Count;
use crate::gguf::{Gguf, Tensor};
use crate::model::checkpoint::is_router;
use crate::model::matrix::Floats;

/// The size of some tensors in memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct WeightBytes {
    /// All but the experts.
    pub shared: Count,
    /// The part of those that the plug-in packs.
    pub packable: Count,
    /// All experts of all layers.
    pub experts: Count,
    /// The part of those that the runtime can page.
    pub pageable: Count,
    /// The largest of an expert's matrices, as the file has it.
    pub largest_read: Count,
}

/// How a model's tensors are held.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    pub runtime: Runtime,
    pub floats: Floats,
    pub has_experts: bool,
}

impl WeightBytes {
    /// Those of a whole model of this many layers. If parts of a split model are missing, it is an
    /// estimate, or `None` if the other parts hold too little to make one.
    pub(super) fn of(gguf: &Gguf, holding: Holding, layers: u64) -> Result<Option<Self>> {
        // llama.cpp leaves a table in the file if it only looks rows up in it.
        let is_only_looked_up = |name| match name {
            "token_embd.weight" => gguf.tensor("output.weight").is_some(),
            _ => name == "per_layer_token_embd.weight",
        };
        let (mut all, mut by_layer) = (Self::default(), BTreeMap::<_, (Self, u64)>::new());
        for tensor in gguf.tensors() {
            if holding.runtime == Runtime::LlamaCpp && is_only_looked_up(tensor.name) {
                continue;
            }
            all.add(tensor, holding)?;
            if let Some(layer) = layer_of(tensor.name) {
                let (bytes, tensors) = by_layer.entry(layer).or_default();
                bytes.add(tensor, holding)?;
                *tensors += 1;
            }
        }
        let missing = gguf.missing_tensors();
        if missing == 0 {
            return Ok(Some(all));
        }

        // The missing tensors are taken to be like those of the heaviest layer. That must be a whole one,
        // which a lone layer may not be, and have the experts that a mixture's first layers may lack.
        let heaviest = by_layer.values().max_by_key(|(bytes, _)| bytes.shared + bytes.experts);
        let Some(&(layer, tensors)) = heaviest.filter(|(bytes, _)| {
            by_layer.len() > 1 && (bytes.experts.0 > 0) == holding.has_experts
        }) else {
            return Ok(None);
        };
        let in_layers: u64 = by_layer.values().map(|(_, tensors)| tensors).sum();
        let lacks_norm = gguf.tensor("output_norm.weight").is_none();
        let are_all_in_layers = layers.saturating_mul(tensors).checked_sub(in_layers)
            == Some(missing - u64::from(lacks_norm));
        // The embedding and the head are of one size. Where the count leaves room for one that is not
        // here, it is taken to be missing rather than tied. llama.cpp holds only one of them in any case.
        match ["token_embd.weight", "output.weight"].map(|name| gguf.tensor(name)) {
            [None, None] => return Ok(None),
            [Some(table), None] | [None, Some(table)]
                if !are_all_in_layers && holding.runtime == Runtime::Run =>
            {
                all.add(table, holding)?
            }
            _ => {}
        }
        let scaled = |bytes: Count| bytes / Saturating(tensors) * Saturating(missing);
        Ok(Some(Self {
            shared: all.shared + scaled(layer.shared),
            packable: all.packable + scaled(layer.packable),
            experts: all.experts + scaled(layer.experts),
            pageable: all.pageable + scaled(layer.pageable),
            ..all
        }))
    }

    fn add(&mut self, tensor: Tensor<'_>, holding: Holding) -> Result<()> {
        let bytes = bytes_in_memory(tensor, holding.floats)?;
        let has_kernel = Format::from_ggml_type(tensor.ty.0).is_some();
        let is_float = FloatType::from_ggml_type(tensor.ty.0).is_some();
        // The plug-in reads floats in their file.
        let is_packable = has_kernel && (!is_float || bytes.0 < tensor.bytes);
        if !(holding.has_experts && is_expert(tensor.name)) {
            self.shared += bytes;
            self.packable += if is_packable { bytes.0 } else { 0 };
            return Ok(());
        }
        self.experts += bytes;
        let is_pageable = match holding.runtime {
            Runtime::Run => has_kernel,
            Runtime::LlamaCpp => is_packable && tensor.experts() > 1,
        };
        if is_pageable {
            self.pageable += bytes;
            let read = tensor.bytes / tensor.experts().max(1) as u64;
            self.largest_read = self.largest_read.max(Saturating(read));
        }
        Ok(())
    }
}

fn layer_of(name: &str) -> Option<u32> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

/// A stack of experts, or in older files one expert: `blk.0.ffn_up.7.weight`.
fn is_expert(name: &str) -> bool {
    let parts = Vec::from_iter(name.split('.'));
    matches!(parts[..], ["blk", _, part, next, ..] if part.ends_with("exps") || next.parse::<u32>().is_ok())
}

fn bytes_in_memory(tensor: Tensor<'_>, floats: Floats) -> Result<Count> {
    let Tensor { name, ty, dims, bytes, .. } = tensor;
    // The last tensor of an unknown type takes the rest of a file, whose length is then unknown too.
    ensure!(
        bytes < 1 << 50 || ty.block().is_some(),
        "the size of tensor {name} is unknown: it has {ty}, and the file is cut short"
    );
    let is_quantized =
        FloatType::from_ggml_type(ty.0).is_some() && dims.len() > 1 && !is_router(name);
    Ok(match floats.format(tensor.cols()).filter(|_| is_quantized) {
        Some(format) if tensor.cols().is_multiple_of(format.block_len()) => {
            Saturating(tensor.weights() / format.block_len() as u64)
                * Saturating(format.block_bytes() as u64)
        }
        _ => Saturating(bytes),
    })
}
