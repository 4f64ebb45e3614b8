//! Fuzzes the parser that `PARSER` names: gguf, report, ids or vector. In `harness/`:
//!
//! ```sh
//! PARSER=gguf cargo fuzz run --dev --sanitizer none parser -- -max_total_time=120 -timeout=10
//! ```
#![no_main]

#[path = "../tests/parsers/properties.rs"]
mod properties;

use std::sync::LazyLock;
use std::{env, fs};

use properties::Parser;

static NAME: LazyLock<String> = LazyLock::new(|| env::var("PARSER").expect("set PARSER"));
static PARSER: LazyLock<Parser> = LazyLock::new(|| properties::parser(&NAME));

/// The fuzzer reads its corpus after this.
fn write_samples() {
    let corpus = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/parser");
    for (index, sample) in (PARSER.samples)().into_iter().enumerate() {
        fs::write(format!("{corpus}/{}-{index}", *NAME), sample).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    (PARSER.check)(input);
});
