//! usage: compare-chart OUTPUT.svg REPORT.json...
//!
//! Draws the ratios in the reports, and prints their figures as Markdown tables.

mod draw;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use compare_report::{Method, Report, Row};

const TIERS: [&str; 5] = ["armv7", "neon", "dotprod", "avx2", "avx512"];

/// The results for one tier on one core.
struct Column {
    method: Method,
    tier: String,
    core: String,
    rows: Vec<Row>,
}

impl Column {
    /// A kernel's decode and prefill.
    fn pair(&self, kernel: &str) -> [Option<&Row>; 2] {
        [false, true].map(|prefill| {
            self.rows.iter().find(|row| row.kernel == kernel && (row.batch > 1) == prefill)
        })
    }
}

/// Each value once, in order of first appearance.
fn distinct<'a>(values: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for value in values {
        if !seen.contains(&value.as_str()) {
            seen.push(value.as_str());
        }
    }
    seen
}

fn columns(paths: &[String]) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for path in paths {
        let Report { method, tier, results, .. } = Report::read(Path::new(path))?;
        for core in distinct(results.iter().map(|row| &row.core)) {
            let rows = results.iter().filter(|row| row.core == core).cloned().collect();
            let core = core.replace("cortex-a", "Cortex-A");
            columns.push(Column { method, tier: tier.clone(), core, rows });
        }
    }
    ensure!(!columns.is_empty(), "the reports hold no results");
    columns
        .sort_by_key(|column| (column.method, TIERS.iter().position(|&tier| tier == column.tier)));
    Ok(columns)
}

/// Two or three significant digits.
fn figure(value: f64) -> String {
    let decimals = [99.5, 9.95].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

fn print_table(column: &Column) {
    let Column { method, tier, core, rows } = column;
    let (how, extra, rule) = match method {
        Method::Timed => ("timed", "", ""),
        Method::Modelled => ("modelled", " Instructions |", "---:|"),
    };
    println!("### `{tier}` on {core}, {how}\n");
    println!("| Kernel | Decode | Ratio |{extra} Prefill | Ratio |{extra}");
    println!("|---|{}", format!("---:|---:|{rule}").repeat(2));
    for kernel in distinct(rows.iter().map(|row| &row.kernel)) {
        let cells = column.pair(kernel).map(|row| {
            let Some(row) = row else { return " |".repeat(2 + usize::from(!extra.is_empty())) };
            let [ours, theirs, ratio] = [row.lowbit.speed, row.ggml.speed, row.ratio()].map(figure);
            let counts = row.lowbit.instructions.zip(row.ggml.instructions);
            let counts = counts.map(|(ours, theirs)| format!(" {ours:.3} / {theirs:.2} |"));
            format!(" {ours} / {theirs} | **{ratio}** |{}", counts.unwrap_or_default())
        });
        println!("| `{kernel}` |{}", cells.concat());
    }
    println!();
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [output, reports @ ..] = arguments.as_slice() else {
        bail!("usage: compare-chart OUTPUT.svg REPORT.json...");
    };
    let columns = columns(reports)?;
    let mut kernels =
        distinct(columns.iter().flat_map(|column| &column.rows).map(|row| &row.kernel));
    kernels.retain(|kernel| !kernel.ends_with("/raw"));
    fs::write(output, draw::svg(&columns, &kernels))
        .with_context(|| format!("cannot write {output}"))?;
    columns.iter().for_each(print_table);
    Ok(())
}
