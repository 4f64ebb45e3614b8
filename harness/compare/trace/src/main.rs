//! usage: compare-trace check|update RECORD COMPILER TIER=PROGRAM...
//!        compare-trace beside TIER=PROGRAM
//!
//! Counts the instructions of every case on each tier, and holds them to the record or rewrites it.
//! `beside` prints those of lowbit and of ggml, for each multiply-add.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use compare_trace::{ArmTier, Label};

/// The first line of a record. The second names the compiler, and each other is a case and its count.
const HEADER: &str = "lowbit instruction counts, format 1";
/// How much a count may grow.
const PERCENT: u64 = 3;

type Counts = BTreeMap<String, u64>;

#[derive(Debug, PartialEq)]
struct Record {
    compiler: String,
    counts: Counts,
}

impl Record {
    fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines();
        ensure!(lines.next() == Some(HEADER), "its first line is not `{HEADER}`");
        let compiler = lines.next().context("it names no compiler")?.into();
        let entry = |line: &str| {
            let (case, count) = line.rsplit_once(' ')?;
            Some((case.trim_end().to_owned(), count.parse().ok()?))
        };
        let entries = lines.map(|line| entry(line).with_context(|| format!("bad line: {line}")));
        Ok(Self { compiler, counts: entries.collect::<Result<_>>()? })
    }

    fn text(&self) -> String {
        let mut text = format!("{HEADER}\n{}\n", self.compiler);
        for (case, count) in &self.counts {
            writeln!(text, "{case:48}{count:10}").expect("a string takes any text");
        }
        text
    }

    /// Says what fails, and what only deserves a note.
    fn judge(&self, counts: &Counts) -> (Vec<String>, Vec<String>) {
        let (mut failures, mut notes) = (Vec::new(), Vec::new());
        for (case, &count) in counts {
            let Some(&recorded) = self.counts.get(case) else {
                failures.push(format!("{case}: not in the record"));
                continue;
            };
            let change = 100.0 * (count as f64 / recorded as f64 - 1.0);
            let text = format!("{case}: {recorded} to {count} instructions ({change:+.1}%)");
            if count * 100 > recorded.saturating_mul(100 + PERCENT) {
                failures.push(text);
            } else if change < -(PERCENT as f64) {
                notes.push(text);
            }
        }
        let gone = self.counts.keys().filter(|case| !counts.contains_key(*case));
        failures.extend(gone.map(|case| format!("{case}: in the record, but it did not run")));
        (failures, notes)
    }
}

fn count(run: &str) -> Result<Counts> {
    let (tier, program) = run.split_once('=').context("expected TIER=PROGRAM")?;
    let mut counts = Counts::new();
    ArmTier::named(tier)?.trace(Path::new(program), &["counted", tier], |region| {
        let Label { kernel, rows, cols, batch, .. } = &region.label;
        let case = format!("{tier} {kernel} {rows}x{cols} batch {batch}");
        counts.insert(case, region.instructions() as u64);
        Ok(())
    })?;
    Ok(counts)
}

fn print_beside(run: &str) -> Result<()> {
    let (tier, program) = run.split_once('=').context("expected TIER=PROGRAM")?;
    println!(
        "{tier}: instructions for each multiply-add\n{:24}{:>8}{:>8}{:>8}",
        "case", "lowbit", "ggml", "ratio"
    );
    let mut ours = 0.0;
    ArmTier::named(tier)?.trace(Path::new(program), &["trace"], |region| {
        let Label { engine, kernel, batch, multiply_adds, .. } = &region.label;
        let each = region.instructions() as f64 / *multiply_adds as f64;
        match engine.as_str() {
            "lowbit" => ours = each,
            _ => println!(
                "{:24}{ours:8.2}{each:8.2}{:7.2}x",
                format!("{kernel} batch {batch}"),
                each / ours
            ),
        }
        Ok(())
    })
}

fn count_all(runs: &[String]) -> Result<Counts> {
    thread::scope(|scope| {
        let tracers: Vec<_> = runs.iter().map(|run| scope.spawn(|| count(run))).collect();
        let mut counts = Counts::new();
        for tracer in tracers {
            counts.extend(tracer.join().expect("a tracer reports errors rather than panic")?);
        }
        Ok(counts)
    })
}

fn check(path: &str, compiler: &str, runs: &[String]) -> Result<bool> {
    let read = || Record::parse(&fs::read_to_string(path)?);
    let record = read().with_context(|| format!("cannot read {path}"))?;
    let counts = count_all(runs)?;
    let (failures, notes) = record.judge(&counts);
    notes.iter().for_each(|note| println!("note: {note}"));
    failures.iter().for_each(|failure| println!("FAILED: {failure}"));
    if record.compiler != compiler {
        println!("note: the record comes from {}, and this is {compiler}", record.compiler);
    }
    if failures.is_empty() {
        println!("none of {} instruction counts grew by more than {PERCENT}%", counts.len());
    }
    if !(failures.is_empty() && notes.is_empty()) {
        println!("to accept these counts, run: harness/compare/run counts --update");
    }
    Ok(failures.is_empty())
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [verb, path, compiler, runs @ ..] if verb == "check" && !runs.is_empty() => {
            Ok(ExitCode::from(u8::from(!check(path, compiler, runs)?)))
        }
        [verb, path, compiler, runs @ ..] if verb == "update" && !runs.is_empty() => {
            let record = Record { compiler: compiler.clone(), counts: count_all(runs)? };
            let partial = format!("{path}.partial");
            let written =
                fs::write(&partial, record.text()).and_then(|()| fs::rename(&partial, path));
            written.with_context(|| format!("cannot write {path}"))?;
            println!("recorded {} counts in {path}", record.counts.len());
            Ok(ExitCode::SUCCESS)
        }
        [verb, run] if verb == "beside" => print_beside(run).map(|()| ExitCode::SUCCESS),
        _ => bail!(
            "usage: compare-trace check|update RECORD COMPILER TIER=PROGRAM... | beside TIER=PROGRAM"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(entries: &[(&str, u64)]) -> Record {
        let counts = entries.iter().map(|&(case, count)| (case.into(), count)).collect();
        Record { compiler: "rustc 1.0".into(), counts }
    }

    #[test]
    fn growth_beyond_three_percent_and_changed_cases_fail() {
        let judge = |entries: &[(&str, u64)]| {
            let (failures, notes) = record(&[("a", 1000)]).judge(&record(entries).counts);
            (failures.len(), notes.len())
        };
        assert_eq!(judge(&[("a", 1030)]), (0, 0));
        assert_eq!(judge(&[("a", 1031)]), (1, 0));
        assert_eq!(judge(&[("a", 900)]), (0, 1));
        assert_eq!(judge(&[("a", 1000), ("b", 1)]), (1, 0));
        assert_eq!(judge(&[]), (1, 0));
    }

    #[test]
    fn a_record_reads_back_and_another_format_is_refused() {
        let record = record(&[("neon q1_0.lut 8x8 batch 1", 12)]);
        assert_eq!(Record::parse(&record.text()).unwrap(), record);
        assert!(Record::parse(&record.text().replace("format 1", "format 2")).is_err());
        assert!(Record::parse(&(record.text() + "no count")).is_err());
    }
}
