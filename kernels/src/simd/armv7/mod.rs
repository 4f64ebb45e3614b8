//! ARMv7 NEON, which stable Rust reaches only as assembly. [`neon`] is the one way in.

pub(crate) mod chunks;
pub(crate) mod halves;

token!(Armv7: [f32; 4]);

/// `neon!([LINES], OPERANDS)`: an `asm!` block that may use NEON, every vector register and the stack.
///
/// The operands are integers and pointers, which suits soft-float targets too, and end in a comma.
/// The targets have NEON off, and then the compiler ignores a clobbered `q` register, so the `d`
/// registers are named. It also takes a macro for one instruction, so a long block needs a function
/// to itself, or a branch or a constant may land out of reach.
#[cfg(not(all(target_abi = "eabi", not(target_os = "android"))))]
macro_rules! neon {
    ([$($line:expr),+ $(,)?], $($operands:tt)*) => {
        core::arch::asm!(
            $crate::simd::armv7::fpu!("neon"),
            $($line,)+
            $crate::simd::armv7::fpu!("vfpv3-d16"),
            $($operands)*
            out("d0") _, out("d1") _, out("d2") _, out("d3") _, out("d4") _, out("d5") _,
            out("d6") _, out("d7") _, out("d8") _, out("d9") _, out("d10") _, out("d11") _,
            out("d12") _, out("d13") _, out("d14") _, out("d15") _, out("d16") _, out("d17") _,
            out("d18") _, out("d19") _, out("d20") _, out("d21") _, out("d22") _, out("d23") _,
            out("d24") _, out("d25") _, out("d26") _, out("d27") _, out("d28") _, out("d29") _,
            out("d30") _, out("d31") _,
        )
    };
}

/// For a target without a floating-point unit, the compiler refuses to clobber a vector register. The
/// program around it may use them all the same, so the block saves every one.
#[cfg(all(target_abi = "eabi", not(target_os = "android")))]
macro_rules! neon {
    ([$($line:expr),+ $(,)?], $($operands:tt)*) => {
        core::arch::asm!(
            $crate::simd::armv7::fpu!("neon"),
            "vpush {{d0-d15}}",
            "vpush {{d16-d31}}",
            $($line,)+
            "vpop {{d16-d31}}",
            "vpop {{d0-d15}}",
            $crate::simd::armv7::fpu!("vfpv3-d16"),
            $($operands)*
        )
    };
}
pub(crate) use neon;

impl Armv7 {
    /// Runs `body`, and tells whether NEON took a subnormal for zero in it, or made one zero. If it did not, its
    /// results are those of IEEE 754.
    #[inline(always)]
    pub fn flushes(self, body: impl FnOnce()) -> bool {
        let earlier = self.replace_flush_flags(0);
        body();
        self.replace_flush_flags(earlier) != 0
    }

    /// Sets FPSCR's flags for a flushed operand and a flushed result, and returns what they were.
    #[inline(never)]
    fn replace_flush_flags(self, mut flags: u32) -> u32 {
        // SAFETY: `self` proves the CPU. Only those two flags change, which no other code reads.
        unsafe {
            core::arch::asm!(
                fpu!("neon"),
                "vmrs {status}, fpscr",
                "bic {others}, {status}, #{both}",
                "orr {others}, {others}, {flags}",
                "vmsr fpscr, {others}",
                "and {flags}, {status}, #{both}",
                fpu!("vfpv3-d16"),
                both = const 1 << 7 | 1 << 3,
                flags = inout(reg) flags,
                status = out(reg) _,
                others = out(reg) _,
            );
        }
        flags
    }
}

/// Text that turns the 32 signed bytes of q0 and q1 into the floats of q8 to q15. It overwrites q0 to q3.
macro_rules! widen_bytes {
    () => {
        r"vmovl.s8 q2, d0
        vmovl.s8 q3, d1
        vmovl.s8 q0, d2
        vmovl.s8 q1, d3
        vmovl.s16 q8, d4
        vmovl.s16 q9, d5
        vmovl.s16 q10, d6
        vmovl.s16 q11, d7
        vmovl.s16 q12, d0
        vmovl.s16 q13, d1
        vmovl.s16 q14, d2
        vmovl.s16 q15, d3
        .irp four, q8, q9, q10, q11, q12, q13, q14, q15
            vcvt.f32.s32 \four, \four
        .endr"
    };
}
pub(crate) use widen_bytes;

/// Tells the assembler which instructions to accept.
#[cfg(not(any(target_vendor = "apple", windows)))]
macro_rules! fpu {
    ($unit:literal) => {
        concat!(".fpu ", $unit)
    };
}

/// These targets always have NEON, and their object formats lack the directive.
#[cfg(any(target_vendor = "apple", windows))]
macro_rules! fpu {
    ($unit:literal) => {
        ""
    };
}
pub(crate) use fpu;

/// Lets a block use ARMv7's integer instructions in a build for ARMv6. Every core with NEON has them. Unlike
/// `.arch`, this does not mark the object file as needing ARMv7, which would let the linker use them too.
#[cfg(not(any(target_vendor = "apple", windows)))]
macro_rules! armv7_integers {
    () => {
        ".cpu cortex-a8\n.fpu neon"
    };
}

/// These targets are always ARMv7.
#[cfg(any(target_vendor = "apple", windows))]
macro_rules! armv7_integers {
    () => {
        ""
    };
}
pub(crate) use armv7_integers;
