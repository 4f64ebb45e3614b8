//! `lowbit` alone: the CPU, then `verify`, then a short `bench`.

use anyhow::Result;
use serde_json::json;

use super::{Verdict, bench, cpu, verify};
use crate::io::output::print;

pub fn run(json: bool) -> Result<Verdict> {
    // Each table is shown when it is ready, because a slow device takes minutes.
    let show = |text: std::fmt::Arguments<'_>| if json { Ok(()) } else { print(text) };
    let cpu = cpu::Report::detect();
    show(format_args!("{cpu}\n"))?;
    let verify = verify::check(&verify::Args::standard())?;
    show(format_args!("{verify}"))?;
    // The speed of a wrong answer is of no interest.
    let passed = verify.verdict() == Verdict::Passed;
    let bench = passed.then(|| bench::measure(&bench::Args::standard())).transpose()?;
    bench.iter().try_for_each(|bench| show(format_args!("\n{bench}")))?;
    if json {
        print(format_args!("{:#}\n", json!({"cpu": cpu, "verify": verify, "bench": bench})))?;
    }
    Ok(verify.verdict())
}
