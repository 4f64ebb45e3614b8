//! Runs a program under QEMU with the plug-in that follows it and simulates caches.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use compare_report::{Caches, Misses};
use compare_trace::{ArmTier, Label, Region};

/// The simulated caches.
#[derive(Debug, clap::Args)]
pub struct Simulation {
    /// The size of the L1 data cache, in KiB
    #[arg(long, value_name = "KIB", default_value_t = 32)]
    l1: u16,
    /// The size of L2, in KiB, or a thread's share of it; 0 for none
    #[arg(long, value_name = "KIB", default_value_t = 256)]
    l2: u16,
    #[arg(long, hide = true)]
    plugin: PathBuf,
}

impl Simulation {
    pub fn caches(&self, tier: ArmTier) -> Caches {
        let [l1, l2] = [self.l1, self.l2].map(|kib| usize::from(kib) << 10);
        Caches { line: tier.line_bytes, l1, l2 }
    }

    /// Runs a program, and hands over each region as it ends.
    pub fn run(
        &self,
        tier: ArmTier,
        program: &Path,
        arguments: &[&str],
        visit: impl FnMut(&Region<'_>, Misses) -> Result<()>,
    ) -> Result<()> {
        let caches @ Caches { line, l1, l2 } = self.caches(tier);
        // In QEMU's options a comma is written twice.
        let file = self.plugin.display().to_string().replace(',', ",,");
        let mut qemu = tier.emulator();
        qemu.args(["-plugin", &format!("file={file},line={line},l1={l1},l2={l2}")]);
        qemu.arg(program).args(arguments).stdout(Stdio::piped());
        let mut child = qemu.spawn().context("cannot start QEMU")?;
        let outcome =
            read(BufReader::new(child.stdout.take().expect("it is piped")), caches, visit);
        if outcome.is_err() {
            child.kill()?;
        }
        let status = child.wait()?;
        outcome?;
        ensure!(status.success(), "QEMU, or the program under it, failed: {status}");
        Ok(())
    }
}

/// Reads the lines of the program and of the plug-in.
fn read(
    output: impl BufRead,
    caches: Caches,
    mut visit: impl FnMut(&Region<'_>, Misses) -> Result<()>,
) -> Result<()> {
    let (mut label, mut blocks, mut path) = (None, Vec::new(), Vec::new());
    for line in output.lines() {
        let line = line?;
        match line.split_once(' ') {
            Some(("region", rest)) => label = Label::parse(rest),
            Some(("block", rest)) => blocks.push(numbers(rest)?),
            Some(("path", rest)) => path = numbers(rest)?,
            Some(("misses", rest)) => {
                let [lines, l1, l2] = numbers(rest)?[..] else { bail!("bad line: {line}") };
                let label = label.take().context("a region has no label")?;
                let region = Region { label, blocks: &blocks, path: &path };
                visit(&region, Misses { caches, lines, l1, l2 })?;
            }
            _ => bail!("bad line: {line}"),
        }
    }
    Ok(())
}

fn numbers<T: FromStr>(text: &str) -> Result<Vec<T>> {
    text.split(' ').map(|word| word.parse().ok().context("the plug-in wrote no number")).collect()
}
