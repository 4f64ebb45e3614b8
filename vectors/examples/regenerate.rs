//! Rewrites the expected bits in `data/` from the references, and gives a matmul kernel that has no
//! seeded recipes the usual ones.

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use lowbit::Kernel;
use lowbit_vectors::{BUFFER_BYTES, FILES, Vector};

/// Rows, columns, batch, weights and input. The rows lie below, at and above each tier's tile.
const USUAL: [(usize, usize, usize, &str, &str); 9] = [
    (1, 256, 1, "random", "gaussian"),
    (64, 512, 1, "random", "gaussian"),
    (67, 256, 2, "random", "spiky"),
    (7, 256, 9, "random", "ties"),
    (19, 768, 1, "extreme", "127"),
    (17, 256, 8, "wild", "wild"),
    (31, 256, 3, "broken", "gaussian"),
    (5, 256, 5, "random", "broken"),
    (8, 256, 4, "quantized", "gaussian"),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut buffer = vec![0; BUFFER_BYTES];
    for &(name, text) in FILES {
        let added = if name == "matmul.txt" { missing_recipes()? } else { String::new() };
        let mut fresh = String::new();
        for (index, line) in text.lines().chain(added.lines()).enumerate() {
            match Vector::from_line(line).filter(|_| index > 0) {
                Some(vector) => {
                    let at_fault = |error| format!("{name}, line {}: {error}", index + 1);
                    let bits = vector.reference(&mut buffer).map_err(at_fault)?;
                    writeln!(fresh, "{vector} => {bits}")?;
                }
                None => writeln!(fresh, "{line}")?,
            }
        }
        println!("{name}: {}", if fresh == text { "unchanged" } else { "rewritten" });
        if fresh != text {
            fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name), fresh)?;
        }
    }
    Ok(())
}

fn missing_recipes() -> Result<String, std::fmt::Error> {
    let mut lines = String::new();
    for kernel in Kernel::ALL {
        let mut own = lowbit_vectors::all().filter(|vector| vector.kernel() == kernel.name());
        if own.any(|vector| vector.recipe().text("weights") == Ok("random")) {
            continue;
        }
        writeln!(lines)?;
        for (seed, (rows, cols, batch, weights, input)) in (1..).zip(USUAL) {
            // Floats take more memory, and their rows may have any length.
            let is_float = kernel.format().block_len() == 1;
            let cols = if is_float { cols.min(9000 / rows) - seed } else { cols };
            let shape = format!("rows={rows} cols={cols} batch={batch}");
            writeln!(lines, "{kernel} {shape} weights={weights} input={input} seed={seed}")?;
        }
    }
    Ok(lines)
}
