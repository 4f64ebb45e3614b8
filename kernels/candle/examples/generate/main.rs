//! usage: generate MODEL.gguf [PROMPT]
//!
//! Continues a prompt greedily with candle's `QMatMul` and with lowbit's, and times both. The status is
//! 1 if the texts differ, as they can where two tokens are nearly tied.

mod llama;

use std::fs::File;
use std::process::ExitCode;
use std::time::Instant;

use candle_core::quantized::gguf_file::Content;
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::{Device, Error, Result, Tensor, bail};
use tokenizers::Tokenizer;

use llama::{Linear, Llama};

const PROMPT: &str = "The days of the week are Monday, Tuesday, Wednesday, Thursday, Friday, Saturday \
    and Sunday. The months of the year are January, February, March, April, May, June, July, August, \
    September, October, November and December. The letters of the alphabet are A, B, C, D, E,";
const NEW_TOKENS: usize = 32;
/// The best of these is reported. The first also pays for whatever candle repacks.
const ROUNDS: usize = 4;

/// Each token of the text, with the logits that it was chosen from.
type Steps = (Vec<u32>, Vec<Tensor>);

fn generate<L: Linear>(
    name: &str,
    content: &Content,
    file: &File,
    prompt: &[u32],
) -> Result<Steps> {
    let mut model = Llama::<L>::load(content, file)?;
    let (mut prefill, mut decode, mut text, mut logits) = (0.0f64, 0.0f64, Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        model.clear();
        let start = Instant::now();
        logits = vec![model.next(prompt)?];
        prefill = prefill.max(prompt.len() as f64 / start.elapsed().as_secs_f64());
        let start = Instant::now();
        text.clear();
        for step in 0..NEW_TOKENS {
            text.push(logits[step].argmax(0)?.to_scalar()?);
            logits.push(model.next(&text[step..])?);
        }
        decode = decode.max(NEW_TOKENS as f64 / start.elapsed().as_secs_f64());
    }
    println!(
        "{name}: {prefill:.0} tokens a second in a prefill of {}, {decode:.1} in decode",
        prompt.len()
    );
    Ok((text, logits))
}

/// Whether the two texts are the same.
fn compare() -> Result<bool> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (path, prompt) = match &arguments[..] {
        [path] => (path, PROMPT),
        [path, prompt] if !prompt.is_empty() => (path, prompt.as_str()),
        _ => bail!("usage: generate MODEL.gguf [PROMPT]"),
    };
    let mut file = File::open(path).map_err(|error| Error::from(error).with_path(path))?;
    let content = Content::read(&mut file).map_err(|error| error.with_path(path))?;
    let tokenizer = Tokenizer::from_gguf(&content)?;
    let prompt = tokenizer.encode(prompt, true).map_err(Error::msg)?;

    let (theirs, logits) =
        generate::<candle_core::quantized::QMatMul>("candle", &content, &file, prompt.get_ids())?;
    println!("{:?}", tokenizer.decode(&theirs, false).map_err(Error::msg)?);
    let (ours, _) =
        generate::<lowbit_candle::QMatMul>("lowbit", &content, &file, prompt.get_ids())?;
    println!("{:?}", tokenizer.decode(&ours, false).map_err(Error::msg)?);
    match (0..NEW_TOKENS).find(|&step| ours[step] != theirs[step]) {
        Some(step) => {
            let logits = logits[step].to_vec1::<f32>()?;
            let lead = logits[theirs[step] as usize] - logits[ours[step] as usize];
            println!(
                "the texts part at token {step}, where candle's choice led by a logit of {lead:.3}"
            );
        }
        None => println!("the texts are the same"),
    }
    Ok(ours == theirs)
}

fn main() -> ExitCode {
    // This enters the pool that candle's own operations use, so that no product has to wake another.
    match Device::Cpu.with_context(compare) {
        Ok(same) => ExitCode::from(u8::from(!same)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
