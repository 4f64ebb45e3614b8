//! Int8 weights as compressed-tensors saves them: an I8 `weight`, and beside it a `weight_scale` for
//! each row. Both are used as stored.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use lowbit::Format;
use serde_json::Value;

use super::tensor::{Encoding, Source, Tensor};

const BLOCK_LEN: usize = Format::INT8.block_len();

/// Refuses a `quantization_config` under which the tensors mean anything else.
pub(super) fn check_config(config: &Value) -> Result<()> {
    if config.is_null() {
        return Ok(());
    }
    let refuse = |what: &str, value: &Value| {
        bail!(
            "unsupported quantization_config: {what} is {value}; only the symmetric int8 weights of \
             compressed-tensors are read"
        )
    };
    if config["quant_method"] != "compressed-tensors" {
        return refuse("quant_method", &config["quant_method"]);
    }
    let mut settings = vec![
        ("format", &config["format"], vec!["int-quantized".into(), "naive-quantized".into()]),
        ("the sparse format", &config["sparsity_config"]["format"], vec!["dense".into()]),
        ("transform_config", &config["transform_config"], vec![serde_json::json!({})]),
    ];
    for group in config["config_groups"].as_object().into_iter().flat_map(|groups| groups.values())
    {
        settings.push(("the weights' type", &group["weights"]["type"], vec!["int".into()]));
        settings.push(("symmetric", &group["weights"]["symmetric"], vec![true.into()]));
    }
    let odd = settings.iter().find(|(_, value, known)| !value.is_null() && !known.contains(value));
    odd.map_or(Ok(()), |(what, value, _)| refuse(what, value))
}

/// Gives each I8 matrix its scales, and removes them from `tensors`.
pub(super) fn join_scales(tensors: &mut BTreeMap<String, Tensor>) -> Result<()> {
    let is_int8 = |tensor: &Tensor| tensor.is_unsupported("I8");
    let matrices =
        tensors.values().filter(|tensor| is_int8(tensor) && tensor.name.ends_with(".weight"));
    for mut matrix in Vec::from_iter(matrices.cloned()) {
        let (name, &[rows, _]) = (matrix.name.clone(), &matrix.shape[..]) else { continue };
        let Some(scales) = tensors.remove(&format!("{name}_scale")) else {
            bail!("tensor {name} is I8, but has no weight_scale beside it");
        };
        ensure!(
            matches!(scales.shape[..], [] | [1])
                || matches!(scales.shape[..], [n] | [n, 1] if n == rows),
            "tensor {} has the shape {:?}, but must hold one scale for each of {rows} rows, or one for all",
            scales.name,
            scales.shape
        );
        // Older versions save these for symmetric weights too.
        if let Some(offsets) = tensors.remove(&format!("{name}_zero_point")) {
            let mut bytes = vec![0; offsets.shape.iter().product::<usize>().min(rows)];
            offsets.blame(offsets.read(Source::File, 0, &mut bytes))?;
            ensure!(
                is_int8(&offsets) && bytes.iter().all(|&byte| byte == 0),
                "unsupported tensor {}: int8 weights must be symmetric",
                offsets.name
            );
        }
        matrix.encoding = Encoding::Int8(Box::new(scales));
        tensors.insert(name, matrix);
    }
    // The kernels choose the activations' scales themselves, and more finely.
    tensors.retain(|name, _| {
        ![".input_scale", ".input_zero_point"].iter().any(|end| name.ends_with(end))
    });
    Ok(())
}

/// Fills `blocks` with `matrix` in [`Format::INT8`]: each row's scale before every 32 of its values.
pub(super) fn read_blocks(
    matrix: &Tensor,
    scales: &Tensor,
    source: Source<'_>,
    blocks: &mut [u8],
) -> Result<()> {
    let (cols, mut units) = (matrix.shape[1], vec![0.0; scales.shape.iter().product()]);
    scales.blame(scales.read_floats(Source::File, 0, &mut units))?;
    // The values are read into the end of the storage, and spread out from its start.
    let first = blocks.len() - matrix.shape[0] * cols;
    matrix.read(source, 0, &mut blocks[first..])?;
    for index in 0..blocks.len() / Format::INT8.block_bytes() {
        let (from, to) = (first + index * BLOCK_LEN, index * Format::INT8.block_bytes());
        let unit = units[index / (cols / BLOCK_LEN) % units.len()].to_le_bytes();
        blocks.copy_within(from..from + BLOCK_LEN, to + unit.len());
        blocks[to..][..unit.len()].copy_from_slice(&unit);
    }
    Ok(())
}
