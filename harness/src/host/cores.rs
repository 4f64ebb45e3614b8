//! Pinning, for phones whose cores differ.

use anyhow::Result;
#[cfg(any(target_os = "linux", target_os = "android"))]
use {
    anyhow::{Context, ensure},
    rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

/// Whether this system can keep a thread to given cores.
pub const CAN_PIN: bool = cfg!(any(target_os = "linux", target_os = "android"));

/// The cores that this process may use. Where threads cannot be pinned, only their count means anything.
pub fn allowed_cores() -> Result<Vec<usize>> {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    {
        let allowed = sched_getaffinity(None).context("cannot list the cores")?;
        Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
    }
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    Ok((0..std::thread::available_parallelism()?.get()).collect())
}

/// Runs `work` on a new thread, so that the caller's keeps its affinity, as do the threads that it starts later.
fn apart<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Calls `work` on a thread that is kept to these cores, as are the threads that it starts. Gives `None` if one of
/// them is offline. Where threads cannot be pinned, they run anywhere.
pub fn on_cores<T: Send>(cores: &[usize], work: impl FnOnce() -> T + Send) -> Option<T> {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let pin = || {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        sched_setaffinity(None, &set).is_ok() && sched_getaffinity(None) == Ok(set)
    };
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let pin = || !cores.is_empty();
    apart(|| pin().then(work))
}

/// Whether a core is the second or a later hardware thread of a physical one.
pub fn is_sibling(core: usize) -> bool {
    let list =
        super::read(format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"));
    let first = list.and_then(|list| list.split([',', '-']).next()?.parse::<usize>().ok());
    first.is_some_and(|first| first != core)
}

/// Calls `work` once for each core that this process may use, on a thread pinned to that core. A core
/// that has gone offline by its turn, as phones' do, is skipped with a warning.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub fn on_each_core(work: impl FnMut(usize) -> Result<()> + Send) -> Result<()> {
    let cores = allowed_cores()?;
    apart(|| visit(cores, work))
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

    #[test]
    fn work_is_kept_to_its_cores_unless_one_is_offline() {
        let all = allowed_cores().unwrap();
        let last = &all[all.len() - 1..];
        assert_eq!(on_cores(last, || apart(allowed_cores).unwrap()).unwrap(), last);
        assert_eq!(on_cores(&[last[0], CpuSet::MAX_CPU - 1], || ()), None);
        assert_eq!(allowed_cores().unwrap(), all);
    }
}
