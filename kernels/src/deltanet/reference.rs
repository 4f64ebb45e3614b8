//! The gated delta rule one token and one row at a time, in plain scalar code. Every tier gives these
//! bits.

use super::inputs::Call;
use super::{DeltaNet, Grouping};
use crate::ops::reference::{exp, floored};

pub(super) fn run(call: &Call<'_>, state: &mut [f32], output: &mut [f32]) {
    let (DeltaNet { heads, key_heads, key_size, value_size, .. }, inputs) =
        (call.shape, &call.inputs);
    let scale = inputs.scale.unwrap_or(1.0 / libm::sqrtf(key_size as f32));
    for (index, output) in output.chunks_mut(value_size).enumerate() {
        let (token, head) = (index / heads, index % heads);
        let key_head = match inputs.grouping {
            Grouping::Tiled | Grouping::Unstated => head % key_heads,
            Grouping::Adjacent => head / (heads / key_heads),
        };
        let [mut query, mut key, mut decay] = [[0.0; DeltaNet::MAX_SIZE]; 3];
        for column in 0..key_size {
            let at = key_head * key_size + column;
            query[column] = floored(inputs.queries[token * call.strides[0] + at] * scale);
            key[column] = floored(inputs.keys[token * call.strides[1] + at]);
            let log =
                inputs.log_decays[if call.per_channel { index * key_size + column } else { index }];
            decay[column] = if log <= 40.0 { floored(exp(log)) } else { f32::NAN };
        }
        let overlap = dot(&key[..key_size], &query);

        let values = &inputs.values[token * call.strides[2] + head * value_size..];
        let rows = state[head * value_size * key_size..].chunks_mut(key_size);
        for ((output, row), value) in output.iter_mut().zip(rows).zip(values) {
            row.iter_mut().zip(&decay).for_each(|(cell, decay)| *cell = flushed(*cell * decay));
            let delta = flushed((value - dot(row, &key)) * inputs.betas[index]);
            // This is the new row times the query.
            *output = dot(row, &query) + delta * overlap;
            row.iter_mut().zip(&key).for_each(|(cell, key)| *cell += key * delta);
        }
    }
}

/// Zero for a magnitude below 2⁻⁶³.
fn flushed(x: f32) -> f32 {
    if x.abs() < 1.0 / (1u64 << 63) as f32 { 0.0 } else { x }
}

/// 16 interleaved sums, folded in halves down to four, which are added pairwise.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    a.iter().zip(b).enumerate().for_each(|(index, (a, b))| sums[index % 16] += a * b);
    for half in [8, 4] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}
