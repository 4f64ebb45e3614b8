//! On both ARM boards, output and the exit status reach QEMU through semihosting.

pub use semihosting::process::exit;

/// Prints a line on QEMU's standard output.
pub fn say(line: core::fmt::Arguments<'_>) {
    semihosting::println!("{line}");
}

pub extern "C" fn fault() -> ! {
    panic!("the CPU took an exception")
}
