//! Start-up on the PC that Bochs emulates, in place of its BIOS.
//!
//! Rust's bare-metal target for x86-64 has no vector registers, so this is built for the Linux one,
//! without its C library. The kernels are then the very code that a Linux program links.
//!
//! The program is a flat image. Bochs loads it into RAM, and takes its first 64 KiB as the ROM too.

use core::arch::{asm, global_asm};
use core::fmt;

use lowbit::Cpu;

global_asm!(
    ".section .vectors, \"ax\"",
    ".code16",
    "8: lgdtl %cs:(2f - 8b)",
    "mov $0x40620, %eax",
    "mov %eax, %cr4", // OSXSAVE, OSXMMEXCPT, OSFXSR and PAE
    "mov $4f, %eax",
    "mov %eax, %cr3",
    "mov $0xc0000080, %ecx",
    "mov $1 << 8, %eax",
    "xor %edx, %edx",
    "wrmsr", // EFER: long mode
    "mov $0x80000023, %eax",
    "mov %eax, %cr0", // Paging, protection and the floating-point unit
    "ljmpl $8, $3f",

    // The descriptor table: a null entry, which holds the table's own limit and base, and 64-bit code.
    ".balign 8",
    "2: .word 15",
    ".long 2b",
    ".word 0",
    ".quad 0x00209a0000000000",

    ".code64",
    // Bochs gives out RAM in blocks as they are first touched, but loads the image as if in order.
    "3: mov $8b, %esp",
    "7: add $4096, %esp",
    "mov (%rsp), %eax",
    "cmp $stack_top, %esp",
    "jb 7b",
    "mov $stack_top, %esp",
    "mov $13, %eax",
    "xor %ecx, %ecx",
    "cpuid", // The kinds of register that this CPU has
    "and $0xe7, %eax",
    "xor %ecx, %ecx",
    "xor %edx, %edx",
    "xsetbv", // XCR0: those of x87, SSE, AVX and AVX-512
    "call {start}",

    // Three levels of page tables map the first 16 MiB to themselves.
    ".balign 4096, 0",
    "4: .quad 5f + 3",
    ".balign 4096, 0",
    "5: .quad 6f + 3",
    ".balign 4096, 0",
    "6: .irp page, 0, 1, 2, 3, 4, 5, 6, 7",
    ".quad (\\page << 21) + 0x83",
    ".endr",

    ".org 0xfff0",
    ".code16",
    ".global reset",
    "reset: ljmp $0xf000, $0", // The start of the ROM, where the page tables map it too.
    ".org 0x10000",
    ".code64",
    start = sym crate::start,
    options(att_syntax),
);

// What compiled code expects of the C library.
global_asm!(
    ".global memcpy, memmove, memset, memcmp, bcmp",
    "memmove: mov rax, rdi",
    "sub rax, rsi",
    "cmp rax, rdx",
    "jae memcpy",
    "mov rax, rdi",
    "lea rdi, [rdi + rdx - 1]",
    "lea rsi, [rsi + rdx - 1]",
    "mov rcx, rdx",
    "std",
    "rep movsb",
    "cld",
    "ret",
    "memcpy: mov rax, rdi",
    "mov rcx, rdx",
    "rep movsb",
    "ret",
    "memset: mov eax, esi",
    "mov rsi, rdi",
    "mov rcx, rdx",
    "rep stosb",
    "mov rax, rsi",
    "ret",
    "bcmp:",
    "memcmp: mov rcx, rdx",
    "xchg rdi, rsi",
    "xor eax, eax",
    "repe cmpsb",
    "seta al",
    "sbb eax, 0",
    "ret",
    ".global _Unwind_Resume",
    "_Unwind_Resume: ud2",
);

/// `cpuid` needs no operating system.
pub fn cpu() -> Cpu {
    Cpu::detect()
}

fn send(port: u16, text: &str) {
    for byte in text.bytes() {
        // SAFETY: the ports in this file touch no memory.
        unsafe { asm!("out dx, al", in("dx") port, in("al") byte, options(nomem, nostack)) };
    }
}

/// Bochs's standard output.
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        send(0xe9, text);
        Ok(())
    }
}

/// Bochs has no way to pass on a status, so this prints it.
pub fn exit(status: i32) -> ! {
    crate::say(format_args!("exit status {status}"));
    loop {
        send(0x8900, "Shutdown");
    }
}
