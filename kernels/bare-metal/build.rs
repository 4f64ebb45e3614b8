//! Links the programs for the RAM of the emulated boards.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=link.ld");
    let script = &*format!("-T{}/link.ld", env!("CARGO_MANIFEST_DIR"));
    let arguments: &[&str] = match env::var("TARGET").expect("cargo sets it") {
        target if target.contains("android") => &[
            "-static",
            // glibc takes `__aeabi_idivmod` from a member of libgcc that also defines `__divsi3`, as
            // rustup's `compiler_builtins` does. Both divide integers, so the first one will do.
            "-Wl,--allow-multiple-definition",
            "-Wl,-Bstatic,--no-warn-mismatch,--start-group,-lc,-lgcc,-lgcc_eh,--end-group",
        ],
        target if target.starts_with("thumb") => &["--defsym=RAM=0", script],
        target if target.starts_with("arm") => &["--defsym=RAM=0x60000000", script],
        _ => &["-Wl,--defsym=RAM=0x100000,--oformat=binary", "-nostartfiles", script],
    };
    arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
}
