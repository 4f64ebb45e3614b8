//! Links ggml as `harness/compare/run` has built it, and declares its functions.

use std::env;
use std::error::Error;

fn folder(variable: &str) -> Result<String, &'static str> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var(variable).or(Err("build this program with harness/compare/run"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let libraries = folder("GGML_LIBRARIES")?;
    println!("cargo::rerun-if-changed={libraries}");
    println!("cargo::rustc-link-search={libraries}");
    #[cfg(feature = "graphs")]
    bindgen::builder()
        .header(folder("GGML_HEADERS")? + "/ggml-cpu.h")
        .allowlist_item("ggml_.*")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .generate()?
        .write_to_file(env::var("OUT_DIR")? + "/ggml.rs")?;
    Ok(())
}
