//! Pinning, for phones whose cores differ.

use anyhow::Result;
#[cfg(any(target_os = "linux", target_os = "android"))]
use {
    anyhow::{Context, ensure},
    rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

/// Calls `work` once for each core that this process may use, on a thread pinned to that core. A core
/// that has gone offline by its turn, as phones' do, is skipped with a warning.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub fn on_each_core(work: impl FnMut(usize) -> Result<()> + Send) -> Result<()> {
    let allowed = sched_getaffinity(None).context("cannot list the cores")?;
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    // The caller's own thread keeps its affinity, and so do the threads that it starts later.
    std::thread::scope(|scope| scope.spawn(|| visit(cores, work)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn visit(
    cores: impl IntoIterator<Item = usize>,
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    use crate::io::output::warn;

    let mut visited_any = false;
    for core in cores {
        let mut only = CpuSet::new();
        only.set(core);
        match sched_setaffinity(None, &only) {
            // This is how Linux refuses a set in which no core is online.
            Err(rustix::io::Errno::INVAL) => {
                warn(format_args!("skipped core {core}, which has gone offline"));
                continue;
            }
            moved => moved.with_context(|| format!("cannot move to core {core}"))?,
        }
        work(core)?;
        visited_any = true;
        if sched_getaffinity(None).is_ok_and(|now| now != only) {
            warn(format_args!("core {core} went offline, so others did the rest of its work"));
        }
    }
    ensure!(visited_any, "every core went offline before its turn");
    Ok(())
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub fn on_each_core(_: impl FnMut(usize) -> Result<()> + Send) -> Result<()> {
    anyhow::bail!("pinning to a core needs Linux or Android")
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_core_that_is_not_online_is_skipped_but_some_core_must_run() {
        let (here, gone) = (rustix::thread::sched_getcpu(), CpuSet::MAX_CPU - 1);
        let mut visited = Vec::new();
        let outcome = visit([here, gone, here], |core| {
            visited.push(core);
            Ok(())
        });
        assert!(outcome.is_ok() && visited == [here, here], "{outcome:?}, {visited:?}");
        assert!(visit([gone], |_| Ok(())).is_err());
    }
}
