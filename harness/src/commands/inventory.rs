//! Which of a model's tensors have a kernel.

use std::collections::BTreeMap;
use std::fmt;

use lowbit::{Format, Kernel};
use serde::Serialize;

use crate::gguf::{Gguf, Tensor};
use crate::io::output::Table;

/// The kernels that read a tensor's type, the fastest first.
pub fn kernels_for(tensor: &Tensor<'_>) -> impl Iterator<Item = Kernel> + use<> {
    let format = Format::from_ggml_type(tensor.ty.0).filter(|_| tensor.weights() > 0);
    Kernel::ALL.iter().copied().filter(move |kernel| Some(kernel.format()) == format)
}

/// The tensor types that have no kernel, the largest first.
#[derive(Debug, Default, Serialize)]
pub struct Unsupported(Vec<TypeShare>);

#[derive(Debug, Serialize)]
struct TypeShare {
    #[serde(rename = "type")]
    name: String,
    tensors: usize,
    weights: u64,
    /// Of all the weights in the model.
    share: f64,
}

impl Unsupported {
    pub fn of(model: &Gguf) -> Self {
        let total: f64 = model.tensors().map(|tensor| tensor.weights() as f64).sum();
        let mut types = BTreeMap::<_, (usize, u64)>::new();
        for tensor in model.tensors().filter(|tensor| Format::from_ggml_type(tensor.ty.0).is_none())
        {
            let (tensors, weights) = types.entry(tensor.ty).or_default();
            (*tensors, *weights) = (*tensors + 1, weights.saturating_add(tensor.weights()));
        }
        let mut shares =
            Vec::from_iter(types.into_iter().map(|(ty, (tensors, weights))| TypeShare {
                name: ty.to_string(),
                tensors,
                weights,
                share: weights as f64 / total.max(1.0),
            }));
        shares.sort_by_key(|share| std::cmp::Reverse(share.weights));
        Self(shares)
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(["no kernel for", "tensors", "share of weights"]);
        for TypeShare { name, tensors, share, .. } in &self.0 {
            table.row([name.clone(), tensors.to_string(), format!("{:.2}%", 100.0 * share)]);
        }
        write!(f, "\n{table}")
    }
}
