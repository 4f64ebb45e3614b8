//! Runs LLVM's tools.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use compare_trace::ArmTier;

/// The tool of the version that `$LLVM_VERSION` names, if it is set.
pub fn tool(name: &str) -> Command {
    let suffix = std::env::var("LLVM_VERSION").map(|version| format!("-{version}"));
    Command::new(name.to_owned() + &suffix.unwrap_or_default())
}

pub fn features(tier: ArmTier) -> &'static str {
    if tier.is_64_bit { "--mattr=+v8.6a,+dotprod,+fullfp16,+i8mm" } else { "--mattr=+neon,+fp16" }
}

pub fn output(mut command: Command, input: &str) -> Result<String> {
    let name = command.get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
    // These tools read all their input before they write, so this cannot block for good.
    let written = child.stdin.take().expect("it is piped").write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", errors.lines().next().unwrap_or(""));
    written?;
    Ok(String::from_utf8(output.stdout)?)
}

/// What llvm-mca makes of some instructions.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub cycles: usize,
    /// How many of them its model of the core knows.
    pub modelled: usize,
}

/// Simulates each of `pieces` from an empty pipeline.
pub fn estimate(tier: ArmTier, core: &str, pieces: &[String]) -> Result<Vec<Estimate>> {
    let triple = if tier.is_64_bit { "aarch64" } else { "armv7a-linux-gnueabihf" };
    let mut mca = tool("llvm-mca");
    mca.args(["--mtriple", triple, "--mcpu", core, "--iterations=1"]);
    mca.args(["--all-views=false", "--summary-view", "--skip-unsupported-instructions=any"]);
    if !tier.is_64_bit {
        mca.arg(features(tier));
    }
    let comment = if tier.is_64_bit { "//" } else { "@" };
    let regions = pieces
        .iter()
        .map(|piece| format!("{comment} LLVM-MCA-BEGIN\n{piece}{comment} LLVM-MCA-END\n"));
    let summary = output(mca, &regions.collect::<String>())?;
    let values = |key: &'static str| {
        summary.lines().filter_map(move |line| line.strip_prefix(key)?.trim().parse().ok())
    };
    let estimates: Vec<_> = (values("Total Cycles:").zip(values("Instructions:")))
        .map(|(cycles, modelled)| Estimate { cycles, modelled })
        .collect();
    ensure!(estimates.len() == pieces.len(), "cannot read llvm-mca's summary");
    Ok(estimates)
}
