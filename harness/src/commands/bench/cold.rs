//! `--cold`: each run reads data that the caches no longer hold.

use std::cell::Cell;
use std::hint::black_box;

use anyhow::Result;

use super::{Args, BUDGET, Report, plan};
use crate::host;
use crate::io::output;
use crate::measure::buffer::filled;
use crate::measure::machine::Machine;
use crate::measure::pool::Pool;
use crate::measure::timing;

const MIB: u64 = 1 << 20;
/// What each thread reads in one run of the bandwidth probe.
const PROBE_BYTES: usize = 2 << 20;

/// How much to stream: far more than the caches hold, if a quarter of the free memory allows. The
/// probe takes as much again.
pub fn stream_bytes(cache: Option<u64>, free: Option<u64>) -> u64 {
    let wanted = cache.map_or(256 * MIB, |cache| (8 * cache).clamp(64 * MIB, 1024 * MIB));
    wanted.min(free.map_or(u64::MAX, |free| free / 4))
}

pub(super) fn time(args: &Args, machine: &Machine, report: &mut Report) -> Result<()> {
    let (cells, cache) = (plan(args, machine)?, host::cache_bytes());
    let bytes = stream_bytes(cache, host::free_bytes());
    if bytes < 2 * cache.unwrap_or(8 * MIB) {
        report.warn(format!("only {} MiB can be streamed, so the caches still help", bytes / MIB));
    }
    let probe = &Probe::new(bytes as usize, &machine.pool)?;
    let (bar, mut bandwidths) = (output::progress("bench", 5 * cells.len()), Vec::new());
    for cell in &cells {
        let mut workload = cell.checked((bytes / cell.bytes.streamed).max(1) as usize, machine)?;
        // Bandwidth varies with the neighbours and the heat, so it takes turns with each kernel.
        let mut run = || black_box(&mut workload).run(machine);
        let mut probes =
            [Probe::read::<1, 0>, Probe::read::<8, 0>, Probe::read::<1, 128>, Probe::read::<2, 64>]
                .map(|read| move || read(probe));
        let [a, b, c, d] = &mut probes;
        let timings = timing::measure(&mut [&mut run, a, b, c, d], BUDGET / 2, &|| bar.inc(1))?;
        let probed = timings[1..].iter().map(|timing| timing.billions(probe.run_bytes() as f64));
        let (bandwidth, read) =
            (probed.fold(0.0, f64::max), timings[0].billions(cell.bytes.streamed as f64));
        let mut row = cell.row(args, workload, machine, timings[0])?;
        (row.read_gb_s, row.bandwidth_share) = (Some(read), Some(read / bandwidth));
        report.results.push(row);
        bandwidths.push(bandwidth);
    }
    report.bandwidth_gb_s = Some(timing::median(&mut bandwidths));
    Ok(())
}

/// Reading one word of a cache line fetches it all. The Cortex-A9 has the short ones.
const LINE_BYTES: usize = if cfg!(target_arch = "arm") { 32 } else { 64 };
type Line = [usize; LINE_BYTES / size_of::<usize>()];

/// Asks for a line, on the architectures that have vector kernels.
#[inline(always)]
fn prefetch(line: *const Line) {
    macro_rules! ask {
        ($arch:literal, $instruction:literal) => {
            #[cfg(target_arch = $arch)]
            // SAFETY: a prefetch changes nothing and never faults, whatever its address.
            unsafe {
                std::arch::asm!($instruction, in(reg) line, options(readonly, nostack, preserves_flags));
            }
        };
    }
    ask!("x86_64", "prefetcht0 [{}]");
    ask!("aarch64", "prfm pldl1keep, [{}]");
    ask!("arm", "pld [{}]");
    let _ = line;
}

/// Measures how fast the pool's threads can read memory when they do nothing else with it.
struct Probe<'a> {
    pool: &'a Pool,
    lines: Vec<Line>,
    next: Cell<usize>,
}

impl<'a> Probe<'a> {
    fn new(bytes: usize, pool: &'a Pool) -> Result<Self> {
        // Not zeros, which the system could map to a single page.
        let lines = filled(bytes.max(PROBE_BYTES) / size_of::<Line>(), [1; _])?;
        Ok(Self { pool, lines, next: Cell::new(0) })
    }

    fn run_bytes(&self) -> usize {
        (PROBE_BYTES * self.pool.threads())
            .min(size_of_val(self.lines.as_slice()) / PROBE_BYTES * PROBE_BYTES)
    }

    /// Some cores prefetch one stream best, some need several, and some need asking `AHEAD` lines in
    /// advance, as the kernels do. So a few ways are tried.
    fn read<const STREAMS: usize, const AHEAD: usize>(&self) -> Result<()> {
        let mut runs = self.lines.chunks_exact(self.run_bytes() / size_of::<Line>());
        let turn = self.next.replace((self.next.get() + 1) % runs.len());
        let pieces =
            runs.nth(turn).unwrap_or_default().chunks_exact(PROBE_BYTES / size_of::<Line>());
        self.pool.for_each(pieces, |piece| {
            // Streams a whole number of pages apart would contend for the same cache sets.
            let len = piece.len() / STREAMS - 5 * (STREAMS - 1);
            let streams: [&[Line]; STREAMS] =
                std::array::from_fn(|stream| &piece[stream * len..][..len]);
            let mut all = piece[STREAMS * len..].iter().fold(0, |all, line| all ^ line[0]);
            for line in 0..len {
                for stream in streams {
                    if AHEAD > 0 {
                        prefetch(stream.as_ptr().wrapping_add(line + AHEAD));
                    }
                    all ^= stream[line][0];
                }
            }
            black_box(all);
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_outgrows_the_cache_and_fits_the_device() {
        assert_eq!(stream_bytes(Some(32 * MIB), Some(8192 * MIB)), 256 * MIB);
        assert_eq!(stream_bytes(Some(MIB / 2), Some(400 * MIB)), 64 * MIB);
        assert_eq!(stream_bytes(None, Some(120 * MIB)), 30 * MIB);
    }
}
