//! Code that was compiled for Android, as a program for Linux that QEMU can run without the NDK.
//!
//! glibc stands in for Bionic. It starts `main` itself, and no call to it passes a float, which is
//! where their calling conventions differ.

use core::ffi::c_int;
use core::fmt;

use lowbit::Cpu;

// SAFETY: these are as the C standard declares them.
unsafe extern "C" {
    safe fn putchar(byte: c_int) -> c_int;
    pub safe fn exit(status: c_int) -> !;
}

/// Asks `getauxval`, as on a phone.
pub fn cpu() -> Cpu {
    Cpu::detect()
}

/// The standard output.
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().all(|byte| putchar(byte.into()) >= 0).then_some(()).ok_or(fmt::Error)
    }
}
