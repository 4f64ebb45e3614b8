//! Start-up for QEMU's `vexpress-a9` (Cortex-A9) and `mps2-an386` (Cortex-M4), for Bochs's PC, and
//! for Android's code without Android.
//!
//! A program defines `extern "C" fn main() -> i32`, which returns its exit status.

#![no_std]
#![cfg(feature = "firmware")]

use core::fmt::{self, Write};

#[cfg(target_os = "android")]
#[path = "board/android.rs"]
mod board;
#[cfg(all(target_os = "none", target_has_atomic = "64"))]
#[path = "board/cortex_a.rs"]
mod board;
#[cfg(all(target_os = "none", not(target_has_atomic = "64")))]
#[path = "board/cortex_m.rs"]
mod board;
#[cfg(target_os = "linux")]
#[path = "board/pc.rs"]
mod board;
#[cfg(target_os = "none")]
#[path = "board/semihosted.rs"]
mod console;

#[cfg(not(target_os = "none"))]
use board as console;
pub use board::cpu;

/// Prints a line on the emulator's standard output.
pub fn say(line: fmt::Arguments<'_>) {
    // There is nowhere to report a failure.
    let _ = writeln!(console::Console, "{line}");
}

/// Where `reset` goes once there is a stack and a floating-point unit.
#[cfg(not(target_os = "android"))]
extern "C" fn start() -> ! {
    // SAFETY: every program defines it so.
    unsafe extern "C" {
        safe fn main() -> i32;
    }
    console::exit(main())
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    say(format_args!("{info}"));
    console::exit(101)
}

/// Where the target unwinds, `core` names this. A panic here ends the program instead.
#[cfg(not(target_os = "none"))]
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
