//! Reading a report. It comes from someone else's machine, so nothing in it is trusted.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::commands::survey::FORMAT;
use crate::io::output::{figure, steers};
use crate::io::text::read_within;

/// A survey of 256 cores is under 2 MB.
const MAX_BYTES: u64 = 16 << 20;
/// A survey of every tier has about a hundred.
const MAX_TIMINGS: usize = 2000;

/// Text that is one line and all visible, so it can neither steer a terminal nor break XML.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "String")]
pub struct Text(pub String);

impl From<String> for Text {
    fn from(text: String) -> Self {
        let is_hidden = |c| steers(c) || c == '\u{fffe}' || c == '\u{ffff}';
        Self(text.replace(is_hidden, " "))
    }
}

impl std::fmt::Display for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// The keys of a report that the tables use. Any others are ignored, so that reports can grow.
#[derive(Deserialize)]
struct Survey {
    version: Text,
    cpu: Cpu,
    verify: Verify,
    bench: Vec<Bench>,
    threads: Option<Threads>,
    llama_bench: Option<LlamaBench>,
}

#[derive(Deserialize)]
struct Threads {
    llama_flags: Text,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct LlamaBench {
    pub model: Text,
    pub results: Vec<ModelTiming>,
    #[serde(default, skip_serializing)]
    warnings: Vec<Text>,
}

/// A speed is absent if its run failed.
#[derive(Debug, Deserialize, Serialize)]
pub struct ModelTiming {
    pub test: Text,
    pub threads: u32,
    pub tok_s_without: Option<f64>,
    pub tok_s_with: Option<f64>,
}

impl ModelTiming {
    pub fn speeds(&self) -> impl Iterator<Item = f64> {
        [self.tok_s_without, self.tok_s_with].into_iter().flatten()
    }

    /// How many times as fast it is with lowbit.
    pub fn gain(&self) -> Option<String> {
        Some(format!("{}×", figure(self.tok_s_with? / self.tok_s_without?)))
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Cpu {
    pub name: Option<Text>,
    pub arch: Text,
    pub cores: u32,
    pub governor: Option<Text>,
    pub emulator: Option<Text>,
}

#[derive(Deserialize)]
struct Verify {
    results: Vec<Score>,
}

#[derive(Deserialize)]
struct Score {
    cases: u32,
    mismatches: u32,
}

#[derive(Deserialize)]
struct Bench {
    results: Vec<Timing>,
    #[serde(default)]
    warnings: Vec<Text>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Timing {
    pub kernel: Text,
    pub tier: Text,
    pub rows: u64,
    pub cols: u64,
    pub batch: u32,
    pub threads: u32,
    pub gmacs: f64,
    pub spread: f64,
    /// Only where the weights were streamed from memory.
    pub bandwidth_share: Option<f64>,
}

impl Timing {
    /// The speed at which the kernel would use all of the measured memory bandwidth.
    pub fn limit(&self) -> Option<f64> {
        self.bandwidth_share.map(|share| self.gmacs / share)
    }

    fn is_plausible(&self) -> bool {
        let mut figures = [Some(self.gmacs), self.bandwidth_share].into_iter().flatten();
        figures.all(is_measurement) && (0.0..1e9).contains(&self.spread)
    }
}

fn is_measurement(figure: f64) -> bool {
    (1e-9..1e9).contains(&figure)
}

#[derive(Debug, Serialize)]
pub struct Device {
    pub label: Text,
    #[serde(skip)]
    path: Text,
    pub version: Text,
    pub cpu: Cpu,
    pub cases: u64,
    pub mismatches: u64,
    /// This and the next two are empty under an emulator, whose times are not speeds.
    pub results: Vec<Timing>,
    pub llama_flags: Option<Text>,
    pub llama_bench: Option<LlamaBench>,
    pub warnings: Vec<Text>,
}

impl Device {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_within(path, MAX_BYTES)?, path)
    }

    /// The report in `text`, labelled by `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let Survey { version, cpu, verify, bench, mut threads, mut llama_bench } = parse(text)?;

        let (mut results, mut warnings) = (Vec::new(), Vec::new());
        for run in bench {
            results.extend(run.results);
            warnings.extend(run.warnings);
        }
        if let Some(LlamaBench { model, results, warnings: more }) = &mut llama_bench {
            warnings.append(more);
            ensure!(results.len() <= MAX_TIMINGS, "a report has at most {MAX_TIMINGS} timings");
            let is_plausible = results.iter().flat_map(ModelTiming::speeds).all(is_measurement);
            ensure!(is_plausible, "the figures of {model} cannot be measurements");
        }
        warnings.sort_by(|a, b| a.0.cmp(&b.0));
        warnings.dedup();
        ensure!(results.len() <= MAX_TIMINGS, "a report has at most {MAX_TIMINGS} timings");
        if let Some(timing) = results.iter().find(|timing| !timing.is_plausible()) {
            bail!("the figures of {} cannot be measurements", timing.kernel);
        }
        if cpu.emulator.is_some() {
            (results, threads, llama_bench) = (Vec::new(), None, None);
        }
        let total =
            |count: fn(&Score) -> u32| verify.results.iter().map(count).map(u64::from).sum();
        Ok(Self {
            label: path.file_stem().unwrap_or_default().display().to_string().into(),
            path: path.display().to_string().into(),
            version,
            cpu,
            cases: total(|score| score.cases),
            mismatches: total(|score| score.mismatches),
            results,
            llama_flags: threads.map(|threads| threads.llama_flags),
            llama_bench,
            warnings,
        })
    }

    pub fn passed(&self) -> bool {
        self.cases > 0 && self.mismatches == 0
    }

    pub fn verdict(&self) -> String {
        match (self.cases, self.mismatches) {
            (0, _) => "FAILED: nothing was checked".into(),
            (cases, 0) => format!("{cases} passed"),
            (cases, mismatches) => format!("FAILED: {mismatches} of {cases}"),
        }
    }

    pub fn cpu_name(&self) -> String {
        let name = self.cpu.name.as_ref().unwrap_or(&self.cpu.arch);
        match &self.cpu.emulator {
            Some(emulator) => format!("{name} under {emulator}"),
            None => name.to_string(),
        }
    }
}

/// Reads the format's number first, because a later format may have other keys.
fn parse(text: &str) -> Result<Survey> {
    #[derive(Deserialize)]
    struct Header {
        lowbit_report: u64,
    }
    let format = match serde_json::from_str(text) {
        Ok(Header { lowbit_report }) => lowbit_report,
        Err(error) if error.is_eof() => bail!("it is empty or cut short"),
        Err(error) => return Err(error).context("it is not a report of `lowbit survey`"),
    };
    ensure!(format == FORMAT, "its format is {format}, and this lowbit reads format {FORMAT}");
    serde_json::from_str(text).context("it is damaged")
}

/// Labels the devices by their whole paths if two files have one name.
pub fn tell_apart(devices: &mut [Device]) {
    let labels =
        std::collections::HashSet::<_>::from_iter(devices.iter().map(|device| &device.label.0));
    if labels.len() < devices.len() {
        devices.iter_mut().for_each(|device| device.label = device.path.clone());
    }
}
