//! Reads from QEMU's log which instructions a program executes between its marks.
//!
//! The program prints a `region` line, then calls `mark_begin` and `mark_end` around the work. The log
//! goes to the same stream, and lists each block of code when it is translated and each time it runs.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

/// An ARM tier, and how it is emulated and modelled.
#[derive(Clone, Copy, Debug)]
pub struct ArmTier {
    pub name: &'static str,
    pub is_64_bit: bool,
    qemu_cpu: &'static str,
    /// The cores whose best tier this is, as llvm-mca names them.
    pub cores: &'static [&'static str],
    /// The size of a cache line in those cores.
    pub line_bytes: usize,
}

const NEON: ArmTier = ArmTier {
    name: "neon",
    is_64_bit: true,
    qemu_cpu: "cortex-a53",
    cores: &["cortex-a53", "cortex-a72"],
    line_bytes: 64,
};

const TIERS: [ArmTier; 5] = [
    // llvm-mca has no model of an ARMv6 core.
    ArmTier { name: "scalar", is_64_bit: false, qemu_cpu: "arm1176", cores: &[], line_bytes: 32 },
    ArmTier {
        name: "armv7",
        is_64_bit: false,
        qemu_cpu: "cortex-a9",
        cores: &["cortex-a9"],
        line_bytes: 32,
    },
    NEON,
    ArmTier { name: "dotprod", qemu_cpu: "cortex-a76", cores: &["cortex-a55"], ..NEON },
    // With SVE, the C library would use it, at a width that neither core has.
    ArmTier {
        name: "i8mm",
        qemu_cpu: "max,sve=off,sme=off",
        cores: &["cortex-a510", "neoverse-v1"],
        ..NEON
    },
];

impl ArmTier {
    pub fn named(name: &str) -> Result<Self> {
        let found = TIERS.into_iter().find(|tier| tier.name == name);
        let known = || TIERS.map(|tier| tier.name).join(", ");
        found.with_context(|| format!("only {} can be traced, not `{name}`", known()))
    }

    /// QEMU, with a CPU whose best tier this is.
    pub fn emulator(self) -> Command {
        let mut qemu = Command::new(if self.is_64_bit { "qemu-aarch64" } else { "qemu-arm" });
        qemu.args(["-cpu", self.qemu_cpu]);
        qemu
    }

    /// Runs `program` under QEMU and hands over each region as it ends.
    pub fn trace(
        self,
        program: &Path,
        arguments: &[&str],
        visit: impl FnMut(&Region<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut child = self
            .emulator()
            .args(["-d", "in_asm,exec,nochain", "-D", "/dev/stdout"])
            .arg(program)
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;
        let outcome = read_log(
            BufReader::with_capacity(
                PIPE_BYTES,
                Unhurried(child.stdout.take().expect("it is piped")),
            ),
            visit,
        );
        if outcome.is_err() {
            child.kill()?;
        }
        let status = child.wait()?;
        let regions = outcome?;
        ensure!(status.success(), "{} failed under QEMU: {status}", program.display());
        ensure!(regions > 0, "{} marked no region; has it kept its symbols?", program.display());
        Ok(())
    }
}

/// What a pipe holds on Linux.
const PIPE_BYTES: usize = 1 << 16;

/// QEMU writes each line alone. Letting the pipe fill a little saves waking this process for each.
struct Unhurried(ChildStdout);

impl Read for Unhurried {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        if len < PIPE_BYTES / 4 {
            std::thread::sleep(Duration::from_micros(250));
        }
        Ok(len)
    }
}

/// What a `region` line says.
#[derive(Clone, Debug)]
pub struct Label {
    pub engine: String,
    pub kernel: String,
    pub rows: usize,
    pub cols: usize,
    pub batch: usize,
    pub multiply_adds: u64,
}

impl Label {
    /// Reads what follows the word `region`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        Some(Self {
            engine: words.next()?.into(),
            kernel: words.next()?.into(),
            rows: words.next()?.parse().ok()?,
            cols: words.next()?.parse().ok()?,
            batch: words.next()?.parse().ok()?,
            multiply_adds: words.next()?.parse().ok()?,
        })
    }
}

#[derive(Debug)]
pub struct Region<'a> {
    pub label: Label,
    /// The addresses of the instructions in each block seen so far. Later regions only add to it.
    pub blocks: &'a [Vec<u64>],
    /// The blocks that ran, in order, as indices. The first one starts `mark_begin`.
    pub path: &'a [usize],
}

impl Region<'_> {
    pub fn instructions(&self) -> usize {
        self.path.iter().map(|&block| self.blocks[block].len()).sum()
    }
}

/// Returns the number of regions.
fn read_log(
    mut log: impl BufRead,
    mut visit: impl FnMut(&Region<'_>) -> Result<()>,
) -> Result<usize> {
    let (mut blocks, mut starts) = (Vec::<Vec<u64>>::new(), HashMap::new());
    let (mut label, mut path, mut regions) = (None, Vec::new(), 0);
    let mut buffer = String::new();
    while {
        buffer.clear();
        log.read_line(&mut buffer)? > 0
    } {
        let line = buffer.trim_end();
        let address = |text: Option<&str>| {
            let parsed = text.and_then(|text| u64::from_str_radix(text, 16).ok());
            parsed.with_context(|| format!("cannot read this line of QEMU's log: {line}"))
        };
        // Trace 0: 0x7f01 [00000000/0000000000400500/00000001/00000000] function
        if line.starts_with("Trace") {
            if path.is_empty() && !line.ends_with("] mark_begin") {
                continue;
            }
            if line.ends_with("] mark_end") {
                let label = label.take().context("a region has no label")?;
                visit(&Region { label, blocks: &blocks, path: &path })?;
                path.clear();
                regions += 1;
            } else {
                let block = starts.get(&address(line.split('/').nth(1))?);
                path.push(*block.context("QEMU ran a block that it never listed")?);
            }
        } else if line.starts_with("IN:") {
            blocks.push(Vec::new());
        } else if let Some(rest) = line.strip_prefix("0x") {
            let (address, index) = (address(rest.split(':').next())?, blocks.len().wrapping_sub(1));
            let block = blocks.last_mut().context("QEMU listed an instruction outside a block")?;
            if block.is_empty() {
                starts.insert(address, index);
            }
            block.push(address);
        } else if line.starts_with("OBJD") {
            bail!("this QEMU was built without a disassembler");
        } else if let Some(rest) = line.strip_prefix("region ") {
            label = Some(Label::parse(rest).with_context(|| format!("bad label: {line}"))?);
        }
    }
    Ok(regions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_instructions_between_the_marks_count() {
        let run =
            |address: &str, name: &str| format!("Trace 0: 0x7f [00/{address}/01/00] {name}\n");
        let log = [
            "IN: work\n0x00000200:  d503201f  nop\n0x00000204:  d65f03c0  ret\n\n",
            &run("0200", "work"),
            "region lowbit k 2 3 4 24\nIN: mark_begin\n0x00000100:  d65f03c0  ret\n",
            &run("0100", "mark_begin"),
            &run("0200", "work").repeat(3),
            &run("0104", "mark_end"),
            &run("0200", "work"),
        ];
        let mut seen = Vec::new();
        let regions = read_log(log.concat().as_bytes(), |region| {
            seen.push((region.label.multiply_adds, region.instructions()));
            Ok(())
        });
        assert_eq!((regions.unwrap(), seen), (1, vec![(24, 7)]));
    }
}
