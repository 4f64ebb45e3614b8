//! usage: compare-chart OUTPUT.svg REPORT.json...
//!
//! Draws the ratios in the reports, and prints their figures as Markdown tables.

mod layout;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use compare_report::{Method, Report, Row};

const TIERS: &[&str] =
    &["scalar", "armv7", "neon", "dotprod", "i8mm", "ssse3", "avx2", "avxvnni", "avx512", "wasm"];

/// Stands for a kernel that one report lacks, which a machine without its tier cannot record again.
const MISSING: &str = "not measured";

/// The results for one tier on one core.
struct Column {
    method: Method,
    tier: String,
    core: String,
    rows: Vec<Row>,
}

impl Column {
    /// A kernel's decode, its prefill and any further batches.
    fn cell(&self, kernel: &str) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.kernel == kernel)
    }
}

/// The kinds of kernel, in the order of the chart and the tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Narrow,
    Codebooks,
    Wide,
    Floats,
    Others,
}

impl Group {
    fn of(kernel: &str) -> Self {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| kernel.starts_with(prefix));
        if !kernel.contains('.') {
            Self::Others
        } else if starts(&["q1", "q2", "tq"]) {
            Self::Narrow
        } else if starts(&["iq1", "iq2", "iq3"]) {
            Self::Codebooks
        } else if starts(&["f", "bf"]) {
            Self::Floats
        } else {
            Self::Wide
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Narrow => "Weights of 1 and 2 bits",
            Self::Codebooks => "Codebooks",
            Self::Wide => "Weights of 3 to 8 bits",
            Self::Floats => "Floats",
            Self::Others => "Other kernels",
        }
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
            let core = core.replace("cortex-a", "Cortex-A").replace("neoverse-v", "Neoverse V");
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

/// A row for each kernel and a column for each core.
fn print_table(title: &str, columns: &[Column], kernels: &[&str], value: fn(&Row) -> f64) {
    println!("{title}\n");
    let heading = |column: &Column| format!(" `{}` {} |", column.tier, column.core);
    println!("| Kernel |{}", String::from_iter(columns.iter().map(heading)));
    println!("|---|{}", "--:|".repeat(columns.len()));
    for kernel in kernels {
        let cell = |column: &Column| {
            let figures = Vec::from_iter(column.cell(kernel).map(value).map(figure)).join(" / ");
            format!(" {} |", if figures.is_empty() { MISSING } else { &figures })
        };
        println!("| `{kernel}` |{}", String::from_iter(columns.iter().map(cell)));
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
    kernels.sort_by_key(|&kernel| (Group::of(kernel), kernel));
    for columns in columns.chunk_by(|a, b| a.method == b.method) {
        let unit = match columns[0].method {
            Method::Timed => "In 10⁹ multiply-adds a second:",
            _ => "In multiply-adds per cycle:",
        };
        print_table("As a multiple of ggml's speed:", columns, &kernels, Row::ratio);
        print_table(unit, columns, &kernels, |row| row.lowbit.speed);
    }
    kernels.retain(|kernel| !kernel.ends_with("/raw"));
    fs::write(output, layout::svg(&columns, &kernels))
        .with_context(|| format!("cannot write {output}"))
}
