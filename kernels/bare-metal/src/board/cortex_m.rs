//! Start-up on a Cortex-M core with a floating-point unit.

use core::arch::global_asm;

use lowbit::Cpu;

global_asm!(
    ".section .vectors, \"ax\"",
    ".word stack_top",
    ".word reset",
    ".rept 14",
    ".word {fault}",
    ".endr",

    ".global reset",
    ".thumb_func",
    "reset:",
    "ldr r0, =0xe000ed88", // CPACR: full access to coprocessors 10 and 11
    "ldr r1, =0xf << 20",
    "str r1, [r0]",
    "dsb",
    "isb",
    "b {start}",
    ".ltorg",
    fault = sym crate::console::fault,
    start = sym crate::start,
);

/// Always the `scalar` tier.
pub fn cpu() -> Cpu {
    Cpu::detect()
}
