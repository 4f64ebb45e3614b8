//! What the commands print. Results go to stdout; progress and warnings go to stderr.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, presets};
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
        // Opened as any new file is, since a temporary one would be private to its owner.
        let create = |path: &Path| File::create_new(path);
        let folder = path.parent().unwrap_or(&path);
        let mut partial = tempfile::Builder::new().suffix(".partial").make_in(folder, create)?;
        partial.as_file_mut().write_all(bytes)?;
        Ok(partial.persist(path).map(drop)?)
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
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(headings);
        Self(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.add_row(cells);
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = self.0.clone();
        for (index, column) in table.column_iter_mut().enumerate() {
            let cells = self.0.column_cells_iter(index).flatten().map(|cell| cell.content());
            let mut firsts = cells.filter_map(|cell| cell.chars().next()).peekable();
            column.set_padding((0, 2));
            if firsts.peek().is_none() {
                column.set_constraint(comfy_table::ColumnConstraint::Hidden);
            } else if firsts.all(|first| first.is_ascii_digit() || first == '-') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let mut lines = table.lines().filter(|line| !line.is_empty());
        lines.try_for_each(|line| writeln!(f, "{}", line.trim_end()))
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
