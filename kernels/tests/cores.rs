//! The unit test of the reader of `/proc/cpuinfo`. The library has that module only on AArch64, where its unit
//! tests are not built.

#[allow(dead_code, reason = "the test reads no file")]
#[path = "../src/cpu/cores.rs"]
mod cores;
