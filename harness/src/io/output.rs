//! What the commands print. Results go to stdout; progress and warnings go to stderr.
//!
//! Any of it may quote a file, so none of it can hold a code that steers a terminal.

use std::fmt::{self, Display};
use std::io::{IsTerminal, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use super::file::write_file;

/// Prints `report` as one JSON document, or as text.
pub fn print_report(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    if json { print(serde_json::to_string_pretty(report)? + "\n") } else { print(report) }
}

/// Like `print!`, but a closed pipe or a full disk is an error and not a panic.
pub fn print(text: impl Display) -> Result<()> {
    print_verbatim(&escaped(text, &['\n']))
}

/// Prints a model's words. A file or a pipe gets them as they are.
pub fn print_reply(text: &str) -> Result<()> {
    if std::io::stdout().is_terminal() {
        print_verbatim(&escaped(text.replace('\r', ""), &['\n', '\t']))
    } else {
        print_verbatim(text)
    }
}

fn print_verbatim(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).context("cannot write to stdout")
}

/// Whether a character is a control code, or changes the order in which a line is shown.
pub fn steers(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out what steers, as JSON does, so that a JSON document keeps its meaning.
fn escaped(text: impl Display, allowed: &[char]) -> String {
    let mut shown = String::new();
    for letter in text.to_string().chars() {
        if steers(letter) && !allowed.contains(&letter) {
            shown += &format!("\\u{:04x}", u32::from(letter));
        } else {
            shown.push(letter);
        }
    }
    shown
}

pub fn warn(text: impl Display) {
    note(escaped(format_args!("warning: {text}"), &[]));
}

/// An error and its causes, on one line.
pub fn complain(error: &anyhow::Error) {
    note(escaped(format_args!("error: {error:#}"), &[]));
}

/// A line on stderr.
pub fn note(text: impl Display) {
    // With stderr gone there is nowhere left to report that.
    let _ = writeln!(std::io::stderr(), "{}", escaped(text, &['\n']));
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
        self.0.add_row(cells.into_iter().map(|cell| escaped(cell, &[])));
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
