//! What the commands print. Results go to stdout; progress and warnings go to stderr.

use std::fmt::{self, Display};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Prints `report` as one JSON document, or as text.
pub fn print_report(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    if json { print(serde_json::to_string_pretty(report)? + "\n") } else { print(report) }
}

/// Like `print!`, but a closed pipe or a full disk is an error and not a panic.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).context("cannot write to stdout")
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// A line on stderr.
pub fn note(text: impl Display) {
    // With stderr gone there is nowhere left to report that.
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// A bar of `steps` steps that clears itself. It is drawn only on a terminal.
pub fn progress(label: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {percent}% {msg}")
        .expect("the template is well formed")
        .progress_chars("=> ");
    ProgressBar::new(steps as u64)
        .with_style(style)
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Writes a file whole or not at all. A device or a pipe is written to directly.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        if path.exists() && !path.is_file() {
            return std::fs::write(path, bytes);
        }
        // A symbolic link keeps pointing at the file.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut partial = path.clone().into_os_string();
        partial.push(format!(".{}.partial", std::process::id()));
        let outcome =
            std::fs::write(&partial, bytes).and_then(|()| std::fs::rename(&partial, path));
        outcome.inspect_err(|_| drop(std::fs::remove_file(&partial)))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// At least three significant digits, with no exponent.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// Columns of text. Those that hold numbers are aligned on the right; empty ones are left out.
#[derive(Debug)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        Self { rows: vec![headings.into_iter().map(String::from).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    fn column(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.get(index).map_or("", String::as_str))
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![String::new(); self.rows.len()];
        for index in 0..self.rows[0].len() {
            let body = || self.column(index).skip(1).filter(|cell| !cell.is_empty());
            if body().next().is_none() {
                continue;
            }
            let width = self.column(index).map(|cell| cell.chars().count()).max().unwrap_or(0);
            let numeric =
                body().all(|cell| cell.starts_with(|c: char| c.is_ascii_digit() || c == '-'));
            for (line, cell) in lines.iter_mut().zip(self.column(index)) {
                *line +=
                    &if numeric { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") };
            }
        }
        lines
            .iter()
            .filter(|line| !line.is_empty())
            .try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_align_right_and_empty_columns_vanish() {
        let mut table = Table::new(["name", "unused", "n"]);
        table.row(["a", "", "100"].map(String::from));
        table.row(["longer", "", "2"].map(String::from));
        assert_eq!(table.to_string(), "name      n\na       100\nlonger    2\n");
    }
}
