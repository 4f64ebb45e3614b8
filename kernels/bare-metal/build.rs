//! Links the programs for the RAM of the emulated boards.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=link.ld");
    let script = format!("-T{}/link.ld", env!("CARGO_MANIFEST_DIR"));
    let arguments: &[&str] = match env::var("TARGET").expect("cargo sets it") {
        target if target.starts_with("thumb") => &["--defsym=RAM=0"],
        target if target.starts_with("arm") => &["--defsym=RAM=0x60000000"],
        _ => &["-Wl,--defsym=RAM=0x100000,--oformat=binary", "-nostartfiles"],
    };
    for argument in arguments.iter().chain([&&*script]) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
