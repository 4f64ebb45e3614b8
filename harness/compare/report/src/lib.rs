//! The comparison's results: JSON for the chart, and lines of a table for people.

mod modelled;

use std::fmt;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use modelled::{Caches, Cost, Misses, ModelledRow};

/// The version of the JSON.
const FORMAT: u32 = 1;

/// Where speeds come from, and so what they count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// G multiply-adds per second.
    Timed,
    /// Multiply-adds per cycle.
    Modelled,
}

/// Any report can be read with plain rows. One from the model has [`ModelledRow`]s too.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report<R = Row> {
    format: u32,
    pub method: Method,
    pub tier: String,
    pub results: Vec<R>,
    /// What a sweep found wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

/// Both sides on one case and one core.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub core: String,
    pub kernel: String,
    pub rows: usize,
    pub cols: usize,
    pub batch: usize,
    pub threads: usize,
    pub lowbit: Side,
    /// The fastest of ggml's ways to do this work.
    pub ggml: Side,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    pub engine: String,
    /// In the unit of the report's [`Method`].
    pub speed: f64,
    /// Timed: `speed`, which is that of the round with the median ratio, as a share of the best round's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steadiness: Option<f64>,
    /// Modelled: instructions per multiply-add.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<f64>,
}

impl Row {
    /// lowbit's speed as a multiple of ggml's.
    pub fn ratio(&self) -> f64 {
        self.lowbit.speed / self.ggml.speed
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { core, kernel, batch, threads, lowbit, ggml, .. } = self;
        let shape = format!("{}x{}", self.rows, self.cols);
        write!(f, "{kernel:17}{shape:>12}{batch:6}{threads:8}")?;
        write!(
            f,
            "{:9.2}{:8.2}{:7.2}x  {:14}",
            lowbit.speed,
            ggml.speed,
            self.ratio(),
            ggml.engine
        )?;
        if let (Some(ours), Some(theirs)) = (lowbit.instructions, ggml.instructions) {
            write!(f, "{core:12}{ours:6.3}{theirs:8.3}")?;
        }
        if let (Some(ours), Some(theirs)) = (lowbit.steadiness, ggml.steadiness) {
            write!(f, "{:3.0}%", 100.0 * ours.min(theirs))?;
        }
        Ok(())
    }
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_rows(path)
    }
}

impl<R: DeserializeOwned> Report<R> {
    pub fn read_rows(path: &Path) -> Result<Self> {
        let read = || {
            let report: Self = serde_json::from_slice(&std::fs::read(path)?)?;
            ensure!(report.format == FORMAT, "it has format {}, not {FORMAT}", report.format);
            Ok(report)
        };
        read().with_context(|| format!("cannot read the report {}", path.display()))
    }
}

/// Prints a report: a table that grows as results arrive, or JSON at the end. In the second case the
/// table goes to stderr, as progress.
#[derive(Debug)]
pub struct Printer<R = Row> {
    report: Report<R>,
    json: bool,
}

impl<R: fmt::Display + Serialize> Printer<R> {
    pub fn new(method: Method, tier: &str, json: bool) -> Self {
        let (results, flags) = (Vec::new(), Vec::new());
        Self { report: Report { format: FORMAT, method, tier: tier.into(), results, flags }, json }
    }

    pub fn row(&mut self, row: R) -> Result<()> {
        if self.report.results.is_empty() {
            self.heading()?;
        }
        self.line(&row)?;
        self.report.results.push(row);
        Ok(())
    }

    pub fn flag(&mut self, text: String) {
        self.report.flags.push(text);
    }

    pub fn line(&self, text: impl fmt::Display) -> Result<()> {
        let mut stream: Box<dyn Write> =
            if self.json { Box::new(std::io::stderr()) } else { Box::new(std::io::stdout()) };
        writeln!(stream, "{text}").context("cannot print")
    }

    /// Prints the rest, and returns whether nothing was flagged.
    pub fn finish(self) -> Result<bool> {
        ensure!(!self.report.results.is_empty(), "nothing was measured");
        self.report.flags.iter().try_for_each(|flag| self.line(format_args!("flag: {flag}")))?;
        if self.json {
            let json = serde_json::to_string_pretty(&self.report)?;
            writeln!(std::io::stdout(), "{json}").context("cannot print")?;
        }
        Ok(self.report.flags.is_empty())
    }

    fn heading(&self) -> Result<()> {
        let (unit, last) = match self.report.method {
            Method::Timed => ("timed, in G multiply-adds per second", "median/best"),
            Method::Modelled => modelled::HEADING,
        };
        self.line(format_args!("{}: {unit}", self.report.tier))?;
        let first = "kernel                  shape batch threads   lowbit    ggml   ratio  against";
        self.line(format_args!("{first}       {last}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reports_of_the_release_open_whole() {
        for name in ["timed", "modelled"] {
            let root = env!("CARGO_MANIFEST_DIR");
            let path = format!("{root}/../../../ci/release/comparison-{name}.json");
            let stored: serde_json::Value =
                serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            assert_eq!(serde_json::to_value(Report::read(path.as_ref()).unwrap()).unwrap(), stored);
        }
    }
}
