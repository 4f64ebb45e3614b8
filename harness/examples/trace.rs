//! Writes what `ci/extra/decoder` compares with llama.cpp.
//!
//! `trace ids MODEL TEXT_FILE` prints the text's token ids, one on each line. `trace logits MODEL PROMPT` continues
//! the prompt greedily, and writes each step in words of this machine's byte order:
//!
//! ```text
//! | count: u32 | the ids that the model is fed: count × u32 | the logits after them: vocabulary × f32 |
//! ```

use std::io::{BufWriter, Write, stdout};
use std::path::Path;

use anyhow::{Result, bail};
use lowbit::Cpu;
use lowbit_harness::decoder::{CacheType, Decoder, Scorer, best_token};
use lowbit_harness::io::text::read_text;
use lowbit_harness::measure::pool::Pool;
use lowbit_harness::model::{self, Loading};

const STEPS: usize = 48;

fn write_ids(path: &Path, text: &Path, out: &mut impl Write) -> Result<()> {
    for id in model::open_tokenizer(path)?.encode(&read_text(text)?)? {
        writeln!(out, "{id}")?;
    }
    Ok(())
}

fn write_logits(path: &Path, prompt: &str, out: &mut impl Write) -> Result<()> {
    let (cpu, pool) = (Cpu::detect(), Pool::new(1)?);
    let (checkpoint, tokenizer) = model::open(path)?;
    let model = checkpoint.load(cpu, &Loading::default(), &pool)?;
    let mut ids = tokenizer.encode(prompt)?;
    let mut decoder = Decoder::new(&model, &pool, CacheType::default(), ids.len() + STEPS)?;
    let (mut scorer, mut logits) = (Scorer::new(&model.head, &pool), Vec::new());
    for _ in 0..STEPS {
        let state = decoder.forward(&ids, 1)?;
        scorer.logits(&state, &mut logits, &mut decoder.profile)?;
        let head = [u32::try_from(ids.len())?].into_iter().chain(ids);
        for word in head.chain(logits.iter().map(|logit| logit.to_bits())) {
            out.write_all(&word.to_ne_bytes())?;
        }
        ids = vec![best_token(cpu, &logits)?];
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let mut out = BufWriter::new(stdout().lock());
    match &arguments[..] {
        [mode, path, text] if mode == "ids" => write_ids(path.as_ref(), text.as_ref(), &mut out)?,
        [mode, path, prompt] if mode == "logits" => write_logits(path.as_ref(), prompt, &mut out)?,
        _ => bail!("usage: trace ids MODEL TEXT_FILE, or trace logits MODEL PROMPT"),
    }
    Ok(out.flush()?)
}
