//! Keys by which forks of llama.cpp change what a file's tensors mean. Such a file looks sound, and
//! gives nonsense if the key is ignored.

use anyhow::{Result, bail};

use super::Gguf;

const EXPERT_LAYOUT: &str = "ipad.expert_layout";
const ROTATION: &str = "prism.hadamard.";

impl Gguf {
    /// Refuses tensors whose bytes are not blocks of their type, which no kernel can read.
    pub(super) fn ensure_plain_blocks(&self) -> Result<()> {
        let Some(value) = self.get(EXPERT_LAYOUT) else { return Ok(()) };
        bail!(
            "unsupported {EXPERT_LAYOUT} = {:?}: the experts are rearranged for one runtime, and are \
             not the blocks that their type names; get a file without this key",
            value.as_str().unwrap_or("?")
        )
    }

    /// Refuses weights that make a model only with a step that the decoder lacks. Their products can
    /// still be checked and timed.
    pub fn ensure_plain_weights(&self) -> Result<()> {
        let mut keys = self.parts.iter().flat_map(|part| part.header.keys());
        let Some(key) = keys.find(|key| key.starts_with(ROTATION)) else { return Ok(()) };
        bail!(
            "unsupported key {key}: the weights are stored rotated, and this decoder does not rotate \
             the activations to match; get a file without {ROTATION}* keys"
        )
    }
}
