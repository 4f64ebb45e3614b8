//! Writes the tests' random models to a folder, for comparing logits between machines.

use lowbit::Format;

#[path = "../tests/models/tiny.rs"]
#[allow(dead_code, reason = "the rest serves the tests")]
mod tiny;

fn main() {
    let folder = std::env::args_os().nth(1).expect("usage: tiny_models FOLDER");
    let path = |name: &str| std::path::Path::new(&folder).join(format!("{name}.gguf"));
    for architecture in ["llama", "qwen3", "qwen3moe"] {
        tiny::Tiny::random(architecture).save(&path(architecture));
    }
    // In formats that every llama.cpp has, for the tests of the plug-in.
    let portable = [
        ("scripted", tiny::Tiny::scripted().with_heads_of_32()),
        ("dense", tiny::Tiny::random("llama")),
        ("mixture", tiny::Tiny::random("qwen3moe")),
    ];
    for (name, mut model) in portable {
        for tensor in model.tensors.values_mut() {
            let is_wide = tensor.shape.last().is_some_and(|cols| cols.is_multiple_of(256));
            tensor.format =
                tensor.format.map(|_| if is_wide { Format::Q4_K } else { Format::Q8_0 });
        }
        model.save(&path(name));
    }
    tiny::Tiny::save_huge(&path("huge"));
}
