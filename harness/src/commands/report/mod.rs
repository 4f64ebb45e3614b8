//! `lowbit report`: the reports of `lowbit survey` as Markdown and as a chart.

pub mod chart;
pub mod device;
pub mod markdown;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Verdict;
use crate::io::output;
use device::Device;

/// Turn reports from devices into Markdown tables and an SVG chart
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lowbit report pi3.json
  lowbit report kindle.json pi3.json --svg devices.svg > devices.md")]
pub struct Args {
    /// Reports from `lowbit survey` or ci/on-device; each file's name labels its device
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Draw the chart in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let read = |path: &PathBuf| {
        Device::read(path).with_context(|| format!("cannot use {}", path.display()))
    };
    let mut devices = args.files.iter().map(read).collect::<Result<Vec<_>>>()?;
    device::tell_apart(&mut devices);

    if let Some(path) = &args.svg {
        // `--svg *.json` is an easy slip, and a report can be hard to get again.
        let is_json =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let is_report = is_json || path.is_file() && Device::read(path).is_ok();
        ensure!(!is_report, "the chart would overwrite the report {}", path.display());
        output::write_file(path, chart::draw(&devices).as_bytes())?;
    }
    if json {
        output::print(format_args!("{:#}\n", json!({"devices": devices})))?;
    } else {
        output::print(markdown::tables(&devices))?;
    }
    if args.svg.is_none() {
        output::note("for a chart, add --svg FILE");
    }
    Ok(Verdict::from_passed(devices.iter().all(Device::passed)))
}
