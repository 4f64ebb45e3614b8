//! Writes the tests' random models to a folder, for comparing logits between machines.

#[path = "../tests/models/tiny.rs"]
#[allow(dead_code, reason = "the rest serves the tests")]
mod tiny;

fn main() {
    let folder = std::env::args_os().nth(1).expect("usage: tiny_models FOLDER");
    let path = |name: &str| std::path::Path::new(&folder).join(format!("{name}.gguf"));
    for architecture in ["llama", "qwen3", "qwen3moe"] {
        tiny::Tiny::random(architecture).save(&path(architecture));
    }
    tiny::Tiny::save_huge(&path("huge"));
}
