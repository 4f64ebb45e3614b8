//! On both ARM boards, output and the exit status reach QEMU through semihosting.

use core::fmt;

pub use semihosting::process::exit;

/// QEMU's standard output.
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        semihosting::print!("{text}");
        Ok(())
    }
}

pub extern "C" fn fault() -> ! {
    panic!("the CPU took an exception")
}
