//! Dispatch.

use std::ffi::{c_char, c_int};
use std::ptr;

use lowbit::{Cpu, Tier};

use crate::arguments::named;
use crate::catalog::lowbit_tier_name;
use crate::handle::{Handle, Slot, load};
use crate::status::{guard, lowbit_status};

/// A tier (a set of instructions), with the proof that this CPU runs it. All tiers give the same bits.
#[repr(C)]
pub struct lowbit_cpu {
    opaque: [u64; 4],
}

impl Handle for lowbit_cpu {
    type Value = Cpu;
    const NAME: &str = "lowbit_cpu";
    const TAG: [u8; 8] = *b"lb.cpu..";
}

/// Finds the best tier. It can take a millisecond, so keep the answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_detect(cpu: *mut lowbit_cpu) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Slot::new(cpu)?.store(Cpu::detect()) })
}

/// Lowers `cpu` to exactly this tier; LOWBIT_ERROR_UNSUPPORTED if it does not include it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_select(
    cpu: *mut lowbit_cpu,
    tier: *const c_char,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Slot::new(cpu)?.store(load(cpu)?.with_tier(named("tier", tier)?)?) })
}

/// Lowers `cpu` to at most this tier. One above it, or of another architecture, changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_cap(
    cpu: *mut lowbit_cpu,
    tier: *const c_char,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Slot::new(cpu)?.store(load(cpu)?.capped(named("tier", tier)?)) })
}

/// Turns the matmul loops' software prefetch of weights off (0) or on, for layouts made from
/// `cpu` afterwards. The default follows the tier. Results keep their bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_set_prefetch(
    cpu: *mut lowbit_cpu,
    prefetch: c_int,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Slot::new(cpu)?.store(load(cpu)?.with_prefetch(prefetch != 0)) })
}

/// States whether the cores issue in order (not 0), as a Cortex-A53 or A55 does, for layouts made
/// from `cpu` afterwards. It is detected where the system tells. Results keep their bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_set_in_order(
    cpu: *mut lowbit_cpu,
    in_order: c_int,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Slot::new(cpu)?.store(load(cpu)?.with_in_order(in_order != 0)) })
}

/// States the size of a core's L1 data cache and a thread's share of the next level, for layouts
/// made from `cpu` afterwards. Zero means unknown. Results keep their bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_set_caches(
    cpu: *mut lowbit_cpu,
    l1_bytes: usize,
    l2_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Slot::new(cpu)?.store(load(cpu)?.with_caches(l1_bytes, l2_bytes)) })
}

/// The name of the tier that `cpu` uses, as a static string; null if `cpu` is not valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cpu_tier(cpu: *const lowbit_cpu) -> *const c_char {
    // SAFETY: the header's rules.
    let cpu = unsafe { load(cpu) }.ok();
    let index = cpu.and_then(|cpu| Tier::ALL.iter().position(|&tier| tier == cpu.tier()));
    index.map_or(ptr::null(), |index| lowbit_tier_name(index))
}
