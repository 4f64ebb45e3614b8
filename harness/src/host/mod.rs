//! What the operating system says about this machine. Anything it does not say is `None`.

mod cores;
mod features;
mod memory;

use std::path::{Path, PathBuf};

pub use cores::{CAN_PIN, allowed_cores, is_sibling, on_cores, on_each_core};
pub use features::features;
pub use memory::{cache_bytes, ensure_room, free_bytes, peak_rss_bytes, share_one_heap};

/// A short file of `/proc` or `/sys`, trimmed.
fn read(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The values of the lines `key: value` in `text`.
fn fields<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// The entries of `folder` whose names are `prefix` and a number.
fn numbered(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let is_numbered =
        |name: &str| name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(is_numbered))
        .map(|entry| entry.path())
        .collect()
}

fn core_folders() -> Vec<PathBuf> {
    numbered(Path::new("/sys/devices/system/cpu"), "cpu")
}

/// The number of every core that the machine has, online or not.
pub fn all_cores() -> std::collections::BTreeSet<u64> {
    let number = |folder: &PathBuf| folder.file_name()?.to_str()?.strip_prefix("cpu")?.parse().ok();
    core_folders().iter().filter_map(number).collect()
}

/// The distinct values, joined; `None` if there are none.
fn distinct(values: impl Iterator<Item = String>) -> Option<String> {
    let values: std::collections::BTreeSet<_> = values.collect();
    (!values.is_empty()).then(|| Vec::from_iter(values).join(", "))
}

/// The name of the CPU, or of each kind of core in it.
pub fn cpu_name() -> Option<String> {
    name_in(&read("/proc/cpuinfo")?)
}

fn name_in(cpuinfo: &str) -> Option<String> {
    // ARM kernels give a generic name or none, but always the maker's and the part's numbers.
    let parts = fields(cpuinfo, "CPU implementer").zip(fields(cpuinfo, "CPU part"));
    distinct(parts.map(|(maker, part)| arm_core_name(maker, part)))
        .or_else(|| distinct(fields(cpuinfo, "model name").map(String::from)))
}

fn arm_core_name(maker: &str, part: &str) -> String {
    const CORTEX_A: [(&str, u32); 12] = [
        ("0xc05", 5),
        ("0xc07", 7),
        ("0xc08", 8),
        ("0xc09", 9),
        ("0xc0f", 15),
        ("0xd03", 53),
        ("0xd04", 35),
        ("0xd05", 55),
        ("0xd07", 57),
        ("0xd08", 72),
        ("0xd09", 73),
        ("0xd0b", 76),
    ];
    match CORTEX_A.iter().find(|known| maker == "0x41" && known.0 == part) {
        Some((_, number)) => format!("Cortex-A{number}"),
        None => format!("ARM implementer {maker} part {part}"),
    }
}

/// The frequency governor, or all of them where the cores differ.
pub fn governor() -> Option<String> {
    distinct(core_folders().iter().filter_map(|core| read(core.join("cpufreq/scaling_governor"))))
}

/// The emulator that runs this program, if it is one that gives itself away.
pub fn emulator() -> Option<&'static str> {
    // QEMU answers for /proc/self/exe with the guest's path, but passes this spelling through.
    let program = std::fs::read_link("/proc/thread-self/exe").unwrap_or_default();
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    let is_x86 = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
    let x86_kernel =
        read("/proc/cpuinfo").is_some_and(|info| fields(&info, "cpu family").next().is_some());
    if program.starts_with("qemu-") {
        Some("QEMU")
    } else if std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload")) {
        Some("Valgrind")
    } else if x86_kernel && !is_x86 {
        Some("an emulator")
    } else {
        features::emulator()
    }
}

/// Why times taken on this machine deserve less trust.
pub fn timing_warnings(emulator: Option<&str>, governor: Option<&str>) -> Vec<String> {
    let emulated = emulator.map(|name| format!("running under {name}: the times mean nothing"));
    let scaling = governor.filter(|&governor| governor != "performance").map(|governor| {
        format!("the CPU governor is {governor}, not performance: the times may be slow and uneven")
    });
    let unoptimized =
        cfg!(debug_assertions).then(|| "this is a debug build: time a --release one".to_owned());
    [emulated, scaling, unoptimized].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_each_kind_of_core_once() {
        let core =
            |part| format!("model name\t: ARMv8\nCPU implementer\t: 0x41\nCPU part\t: {part}\n\n");
        let phone = [core("0xd05"), core("0xd05"), core("0xd0b"), core("0xfff")].concat();
        assert_eq!(
            name_in(&phone).unwrap(),
            "ARM implementer 0x41 part 0xfff, Cortex-A55, Cortex-A76"
        );
        assert_eq!(name_in("model name\t: Xeon\nmodel name\t: Xeon").unwrap(), "Xeon");
        assert_eq!(name_in(""), None);
    }

    #[test]
    fn warns_of_an_emulator_and_of_any_governor_but_performance() {
        let warns =
            |emulator, governor, word| timing_warnings(emulator, governor).concat().contains(word);
        assert!(warns(Some("QEMU"), None, "mean nothing") && !warns(None, None, "mean nothing"));
        assert!(warns(None, Some("ondemand, performance"), "governor"));
        assert!(!warns(None, Some("performance"), "governor") && !warns(None, None, "governor"));
    }
}
