//! Start-up on a Cortex-A core. The `armv7` tier needs two things of it: NEON switched on, and the MMU
//! too, because without one all memory is strongly ordered and every unaligned load faults.

use core::arch::{asm, global_asm};

use lowbit::{Cpu, Tier};

global_asm!(
    ".section .vectors, \"ax\"",
    ".arm",
    ".fpu neon",
    "0: b reset",
    ".rept 7",
    "b 1f",
    ".endr",
    "1: ldr sp, =stack_top",
    "b {fault}",

    ".global reset",
    "reset:",
    "ldr sp, =stack_top",
    "adr r0, 0b",
    "mcr p15, 0, r0, c12, c0, 0", // VBAR

    "mov r0, #0xf << 20",
    "mcr p15, 0, r0, c1, c0, 2", // CPACR: full access to coprocessors 10 and 11
    "isb",
    "mov r0, #1 << 30",
    "vmsr fpexc, r0",

    // Map each of the 4,096 megabytes to itself, as normal uncached memory.
    "ldr r0, =3f",
    "movw r1, #0x1c02",
    "mov r2, r0",
    "2: str r1, [r2], #4",
    "adds r1, r1, #1 << 20",
    "bcc 2b",
    "mcr p15, 0, r0, c2, c0, 0", // TTBR0
    "mov r0, #1",
    "mcr p15, 0, r0, c3, c0, 0", // DACR: domain 0 is a client
    "mcr p15, 0, r0, c8, c7, 0", // TLBIALL
    "dsb",
    "mrc p15, 0, r0, c1, c0, 0",
    "orr r0, r0, #1",
    "mcr p15, 0, r0, c1, c0, 0", // SCTLR: the MMU is on
    "isb",
    "b {start}",
    ".ltorg",

    ".section .bss.pages, \"aw\", %nobits",
    ".balign 16384",
    "3: .space 16384",
    fault = sym crate::console::fault,
    start = sym crate::start,
);

/// There is no operating system to ask, so this asks the core and vouches for the answer.
pub fn cpu() -> Cpu {
    /// Advanced SIMD loads and stores, integers and single precision.
    const NEON: u32 = 0x1_1100;
    let mvfr1: u32;
    // SAFETY: privileged code may read this register once `reset` has granted access.
    unsafe { asm!(".fpu neon", "vmrs {}, mvfr1", out(reg) mvfr1, options(nomem, nostack)) };
    let tier = if mvfr1 & NEON == NEON { Tier::Armv7 } else { Tier::Scalar };
    // SAFETY: the core has that tier's instructions, and `reset` enabled them.
    unsafe { Cpu::assume(tier) }.expect("this target has both tiers")
}
