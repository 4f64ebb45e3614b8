//! Start-up for QEMU's `vexpress-a9` (Cortex-A9) and `mps2-an386` (Cortex-M4), and for Bochs's PC.
//!
//! A program defines `extern "C" fn main() -> i32`, which returns its exit status.

#![no_std]
#![cfg(feature = "firmware")]

#[cfg_attr(all(target_arch = "arm", target_has_atomic = "64"), path = "board/cortex_a.rs")]
#[cfg_attr(all(target_arch = "arm", not(target_has_atomic = "64")), path = "board/cortex_m.rs")]
#[cfg_attr(target_arch = "x86_64", path = "board/pc.rs")]
mod board;
#[cfg(target_arch = "arm")]
#[path = "board/semihosted.rs"]
mod console;

#[cfg(target_arch = "x86_64")]
use board as console;
pub use board::cpu;
pub use console::say;

// SAFETY: every program defines it so.
unsafe extern "C" {
    safe fn main() -> i32;
}

/// Where `reset` goes once there is a stack and a floating-point unit.
extern "C" fn start() -> ! {
    console::exit(main())
}
