//! Folders of int8 weights with a scale for each row, as compressed-tensors saves them.

use std::collections::BTreeMap;

use lowbit::{Cpu, Format};
use lowbit_harness::measure::pool::Pool;
use lowbit_harness::model::{self, Loading};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::bench::timed_kernels;
use crate::folder::{config, floats, save};
use crate::tiny::{Tiny, VOCABULARY, WIDTH};
use crate::{Scratch, assert_refused, report};

type Tensors = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

const DOWN: &str = "model.layers.1.mlp.down_proj.weight";

/// It has too many bits for an f16, and few enough that 127 times it is exact.
fn scale(row: usize) -> f32 {
    (40_001 + 2 * (row % 9973)) as f32 / (1 << 26) as f32
}

/// A model whose weights are whole multiples of their row's scale. Each block holds 127 times it, so
/// quantizing them to int8 loses nothing.
fn on_the_grid() -> Tiny {
    let mut tiny = floats("qwen3");
    for tensor in tiny.tensors.values_mut().filter(|tensor| tensor.shape.len() == 2) {
        for (at, value) in tensor.values.iter_mut().enumerate() {
            let sign = value.signum();
            let level = if at % 32 == 5 { 127.0 * sign } else { (*value * 1000.0) as i8 as f32 };
            *value = level * scale(at / tensor.shape[1]);
        }
    }
    tiny
}

fn int8_config() -> Value {
    let mut config = config("qwen3");
    let weights = json!({"num_bits": 8, "type": "int", "symmetric": true, "strategy": "channel"});
    config["quantization_config"] = json!({
        "quant_method": "compressed-tensors", "format": "int-quantized", "kv_cache_scheme": null,
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    });
    config
}

/// Saves [`on_the_grid`] in int8, after `change` has had its way.
fn save_int8(scratch: &Scratch, change: impl FnOnce(&mut Tensors)) -> String {
    let folder = save(scratch, &on_the_grid(), &int8_config(), &["model.safetensors"]);
    let (file, mut tensors) =
        (std::fs::read(scratch.path("model.safetensors")).unwrap(), Tensors::new());
    for (name, view) in SafeTensors::deserialize(&file).unwrap().tensors() {
        let &[rows, cols] = view.shape() else {
            tensors.insert(name, (Dtype::F32, view.shape().into(), view.data().into()));
            continue;
        };
        let level = |(at, &bytes)| (f32::from_le_bytes(bytes) / scale(at / cols)) as i8 as u8;
        let levels = view.data().as_chunks().0.iter().enumerate().map(level).collect();
        let scales = (0..rows).flat_map(|row| scale(row).to_le_bytes()).collect();
        tensors.insert(format!("{name}_scale"), (Dtype::F32, vec![rows, 1], scales));
        tensors.insert(name, (Dtype::I8, vec![rows, cols], levels));
    }
    change(&mut tensors);
    let views = tensors.iter().map(|(name, (dtype, shape, data))| {
        (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
    });
    scratch.write("model.safetensors", safetensors::serialize(views, None).unwrap());
    folder
}

#[test]
fn an_int8_folder_gives_the_bits_of_the_same_weights_as_floats() {
    let scratch = Scratch::new();
    let digest = |model: &str| {
        report(&format!("run -m {model} -p the-end -n 3"), 0)["logits_digest"].clone()
    };
    let expected = digest(&format!("{} --quant {}", scratch.model(&on_the_grid()), Format::INT8));
    let folder = save_int8(&scratch, |tensors| {
        tensors.insert(format!("{DOWN}_zero_point"), (Dtype::I8, vec![WIDTH, 1], vec![0; WIDTH]));
        tensors.insert(DOWN.replace("weight", "input_scale"), (Dtype::F32, vec![1], vec![7; 4]));
    });
    assert_eq!(digest(&folder), expected);
    assert_eq!(timed_kernels(&folder), ["int8.dot"]);

    // Each part of a fused matrix takes its own rows' scales.
    let folder = save_int8(&scratch, |tensors| {
        for end in ["weight", "weight_scale"] {
            let name = |part| format!("model.layers.1.self_attn.{part}_proj.{end}");
            let parts = ["q", "k", "v"].map(|part| tensors.remove(&name(part)).unwrap());
            let shape = vec![parts.iter().map(|part| part.1[0]).sum(), parts[0].1[1]];
            tensors.insert(name("qkv"), (parts[0].0, shape, parts.map(|part| part.2).concat()));
        }
    });
    assert_eq!(digest(&folder), expected);
}

#[test]
fn every_level_and_every_bit_of_a_scale_is_kept() {
    const NAME: &str = "model.embed_tokens.weight";
    let level = |at: usize| (at * 7 + at / WIDTH) as u8;
    let thirds = Vec::from_iter((0..VOCABULARY).map(|row| 1.0 / (3 + row) as f32));
    let bytes = thirds.iter().flat_map(|scale| scale.to_le_bytes()).collect();
    let for_each_row = (Dtype::F32, vec![VOCABULARY], bytes);
    let for_all_rows = (Dtype::BF16, vec![1], vec![0x01, 0x3c]);
    for (stored, scales) in
        [(for_each_row, thirds), (for_all_rows, vec![129.0 / 16384.0; VOCABULARY])]
    {
        let (scratch, pool) = (Scratch::new(), Pool::new(1).unwrap());
        let folder = save_int8(&scratch, |tensors| {
            tensors.get_mut(NAME).unwrap().2 = (0..VOCABULARY * WIDTH).map(level).collect();
            tensors.insert(format!("{NAME}_scale"), stored);
        });
        let checkpoint = model::open(folder.as_ref()).unwrap().0;
        let model = checkpoint.load(Cpu::detect(), &Loading::default(), &pool).unwrap();
        for (row, scale) in scales.into_iter().enumerate() {
            let mut values = [0.0; WIDTH];
            model.embed(row as u32, &mut values).unwrap();
            let exact = std::array::from_fn(|at| f32::from(level(row * WIDTH + at) as i8) * scale);
            assert_eq!(values, exact, "row {row}");
        }
    }
}

#[test]
fn what_would_change_the_meaning_is_refused_by_name() {
    let scratch = Scratch::new();
    let line = format!("run -p a -m {}", scratch.path(""));
    for (suffix, tensor, cause) in [
        ("_scale", None, "blk.1.ffn_down.weight is I8, but has no weight_scale"),
        ("_scale", Some((Dtype::F32, vec![2], vec![0; 8])), "one scale for each of 256 rows"),
        ("_scale", Some((Dtype::F32, vec![1], vec![0xff; 4])), "weight_scale: it holds a NaN"),
        ("_zero_point", Some((Dtype::I8, vec![1], vec![3])), "must be symmetric"),
    ] {
        save_int8(&scratch, |tensors| {
            let name = format!("{DOWN}{suffix}");
            tensors.remove(&name);
            tensors.extend(tensor.map(|tensor| (name, tensor)));
        });
        assert_refused(&line, cause);
    }
    for (pointer, value, cause) in [
        ("/quant_method", json!("gptq"), "quant_method is \"gptq\""),
        ("/format", json!("pack-quantized"), "format is \"pack-quantized\""),
        ("/config_groups/group_0/weights/symmetric", json!(false), "symmetric is false"),
    ] {
        let mut config = int8_config();
        *config["quantization_config"].pointer_mut(pointer).unwrap() = value;
        scratch.write("config.json", config.to_string());
        assert_refused(&line, cause);
    }
}
