//! How much memory is free, and how much the caches hold.

use anyhow::{Result, ensure};

use super::{core_folders, fields, numbered, read};

/// The bytes that this process can take without swapping or passing its container's limit.
pub fn free_bytes() -> Option<u64> {
    let free = free_in(&read("/proc/meminfo")?)?;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    Some(limits.iter().filter_map(|path| read(path)?.parse().ok()).fold(free, u64::min))
}

fn free_in(meminfo: &str) -> Option<u64> {
    let bytes =
        |key| Some(fields(meminfo, key).next()?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10);
    // Kernels before 3.14 have no MemAvailable. Not all of their cache can be dropped.
    bytes("MemAvailable").or_else(|| Some(bytes("MemFree")? + bytes("Cached")? / 2))
}

/// Refuses work that would have the kernel kill this process, or another.
pub fn ensure_room(what: &str, bytes: u64) -> Result<()> {
    let free = free_bytes().unwrap_or(u64::MAX).min(isize::MAX as u64);
    ensure!(
        bytes <= free,
        "{what} needs {} MB of memory, but {} MB are free",
        bytes / 1_000_000,
        free / 1_000_000
    );
    // A limit on the address space shows only when it is asked for. No page is touched.
    let mut trial = Vec::<u8>::new();
    ensure!(
        std::hint::black_box(&mut trial).try_reserve_exact(bytes as usize).is_ok(),
        "{what} needs {} MB of memory, which is more than this process may allocate",
        bytes / 1_000_000
    );
    Ok(())
}

/// Makes all threads allocate from one heap. Call it before any is started.
///
/// glibc would reserve 64 MiB of address space for each thread's own, which under `ulimit -v` or in a
/// 32-bit process is what the weights need. The threads here seldom allocate.
pub fn share_one_heap() {
    // SAFETY: it takes two integers, and only sets a limit within the allocator.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// The most memory that this process has had resident.
pub fn peak_rss_bytes() -> Option<u64> {
    let status = read("/proc/self/status")?;
    Some(fields(&status, "VmHWM").next()?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The size of the largest cache.
pub fn cache_bytes() -> Option<u64> {
    let caches = core_folders().into_iter().flat_map(|core| numbered(&core.join("cache"), "index"));
    caches
        .filter_map(|cache| {
            Some(read(cache.join("size"))?.strip_suffix('K')?.parse::<u64>().ok()? << 10)
        })
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_free_memory_on_new_and_old_kernels() {
        let old = "MemTotal: 512 kB\nMemFree:  100 kB\nCached: 40 kB\nSwapCached: 9 kB\n";
        assert_eq!(free_in(old), Some(120 << 10));
        assert_eq!(free_in(&format!("{old}MemAvailable: 130 kB")), Some(130 << 10));
    }
}
