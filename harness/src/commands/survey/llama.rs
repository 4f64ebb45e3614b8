//! A model in llama-bench, without lowbit and with it.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lowbit::Tier;
use serde::{Deserialize, Serialize};

use super::threads::{self, Placement};
use crate::gguf::Gguf;
use crate::io::output::{Table, figure, progress, warn};

/// The tokens of a prompt, and those that are generated. Without lowbit, a board may take seconds for each.
const PROMPT: u32 = 32;
const GENERATED: u32 = 8;

/// Goes wherever the two speeds are shown.
pub const CAVEAT: &str = "A bundle's ggml is built for the oldest CPU of its kind, so a llama.cpp built for this one may be \
                          faster without lowbit.";

#[derive(Debug)]
pub struct Race {
    program: PathBuf,
    model: PathBuf,
}

/// The fields are the JSON keys, which the manual describes.
#[derive(Debug, Serialize)]
pub struct Report {
    model: String,
    results: Vec<Row>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Row {
    test: &'static str,
    tokens: u32,
    threads: usize,
    /// Each is absent if its run failed, as one may for lack of memory.
    tok_s_without: Option<f64>,
    tok_s_with: Option<f64>,
}

impl Race {
    /// Refuses now what would otherwise fail at the end of a survey. The program is the one beside this one,
    /// as in a bundle, or else the one on the path.
    pub fn new(model: &Path) -> Result<Self> {
        Gguf::open_unchecked(model)?;
        let beside = std::env::current_exe()?.with_file_name("llama-bench");
        let program = if beside.exists() { beside } else { "llama-bench".into() };
        Command::new(&program).arg("--help").output().context(
            "cannot run llama-bench, which --model needs beside this program or on the path; a bundle has one",
        )?;
        Ok(Self { program, model: model.to_owned() })
    }

    pub fn run(&self, tier: Tier, threads: &threads::Report) -> Report {
        let (bar, mut warnings) = (progress("llama-bench", 4), Vec::new());
        let tests = [
            ("prefill", [PROMPT, 0], &threads.prefill),
            ("decode", [0, GENERATED], &threads.decode),
        ];
        let results = tests.map(|(test, tokens, placement)| {
            let [tok_s_without, tok_s_with] =
                [("without", None), ("with", Some(tier))].map(|(side, tier)| {
                    let speed = self.speed(tokens, placement, tier);
                    bar.inc(1);
                    speed
                        .inspect_err(|error| {
                            warnings.push(format!("no {test} {side} lowbit: {error:#}"))
                        })
                        .ok()
                });
            Row {
                test,
                tokens: tokens[0] + tokens[1],
                threads: placement.threads,
                tok_s_without,
                tok_s_with,
            }
        });
        warnings.iter().for_each(warn);
        let model = self.model.file_name().unwrap_or_default().display().to_string();
        Report { model, results: results.into(), warnings }
    }

    /// Tokens a second on that tier of lowbit's, or on ggml alone.
    fn speed(
        &self,
        [prompt, generated]: [u32; 2],
        placement: &Placement,
        tier: Option<Tier>,
    ) -> Result<f64> {
        #[derive(Deserialize)]
        struct Test {
            avg_ts: f64,
        }
        let options = format!("-p {prompt} -n {generated} -t {} -r 3 -o json", placement.threads);
        let output = Command::new(&self.program)
            .env("LOWBIT_TIER", tier.map_or("off", Tier::name))
            .arg("-m")
            .arg(&self.model)
            .args(options.split(' '))
            .args(placement.mask.iter().flat_map(|mask| ["-C", mask]))
            .output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let last = said.lines().next_back().unwrap_or_default();
        ensure!(output.status.success(), "llama-bench ended with {} {last}", output.status);
        ensure!(
            tier.is_none_or(|tier| said.contains(&format!("lowbit: {tier} takes"))),
            "llama-bench did not use lowbit; take a bundle's, or run the survey through with-lowbit {last}"
        );
        let [test]: [Test; 1] =
            serde_json::from_slice(&output.stdout).context("cannot read llama-bench's output")?;
        Ok(test.avg_ts)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table =
            Table::new(["model", "test", "threads", "tokens/s without lowbit", "with lowbit"]);
        for row in &self.results {
            let [without, with] =
                [row.tok_s_without, row.tok_s_with].map(|speed| speed.map_or("-".into(), figure));
            table.row([
                self.model.clone(),
                row.test.into(),
                row.threads.to_string(),
                without,
                with,
            ]);
        }
        writeln!(f, "{table}\n{CAVEAT}")
    }
}
